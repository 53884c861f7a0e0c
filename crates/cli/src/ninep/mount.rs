//! `softrdma 9p mount`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::connect::{Connect, Remote, printable};
use crate::service;

/// Mount a 9P server's files through FUSE, until they are unmounted or this is interrupted
#[derive(clap::Args)]
#[command(after_help = "Example:\n  softrdma 9p mount 127.0.0.1 ~/remote")]
pub struct Mount {
    #[arg(value_name = "HOST[:PORT]")]
    server: String,
    /// An existing directory
    mountpoint: PathBuf,
    /// Refuse every change
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    connect: Connect,
}

impl Mount {
    pub fn execute(self) -> Result<ExitCode> {
        let Remote { server, path } = Remote::parse(self.server.as_ref())?;
        ensure!(path == Path::new("/"), "a mount takes no path after the server: use --aname");
        let place = printable(&self.mountpoint);
        let cannot_mount = || format!("cannot mount on {place}");
        let kind = self.mountpoint.metadata().with_context(cannot_mount)?;
        ensure!(kind.is_dir(), "{}: it is not a directory", cannot_mount());
        service::start_log();
        let client = self.connect.to(&server)?;
        let (msize, root) = (client.msize(), client.into_root());
        let mount =
            softrdma_ninep_fuse::Mount::new(root, &server, &self.mountpoint, self.read_only)
                .with_context(cannot_mount)?;
        service::on_termination(mount.stopper())?;
        tracing::info!("mounted {server} on {place}, with msize {msize}");
        mount.serve()?;
        Ok(ExitCode::SUCCESS)
    }
}
