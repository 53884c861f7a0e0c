//! `softrdma 9p mount`

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use rustix::io::Errno;
use softrdma_ninep_fuse::Options;

use super::background;
use super::connect::{Connect, Remote, printable};
use crate::service;

/// Mount a 9P server's files through FUSE, until they are unmounted or this is interrupted
#[derive(clap::Args)]
#[command(after_help = "Example:\n  softrdma 9p mount 127.0.0.1 ~/remote")]
pub struct Mount {
    /// Where the server listens
    #[arg(value_name = "HOST[:PORT]")]
    server: String,
    /// An existing directory
    mountpoint: PathBuf,
    /// Refuse every change
    #[arg(long)]
    read_only: bool,
    /// Let no program in the mount be run
    #[arg(long)]
    no_exec: bool,
    /// Let other users in, as far as the files' modes do. Unless you are root, /etc/fuse.conf needs user_allow_other
    #[arg(long)]
    allow_other: bool,
    /// Show owners by the server's numbers, and not its user's files as yours
    #[arg(long)]
    raw_owners: bool,
    /// Return once the files are mounted, and go on in the background without a log
    #[arg(long)]
    background: bool,
    #[command(flatten)]
    connect: Connect,
}

impl Mount {
    pub fn execute(self) -> Result<ExitCode> {
        let Remote { server, path } = Remote::parse(self.server.as_ref())?;
        ensure!(path == Path::new("/"), "a mount takes no path after the server: use --aname");
        let place = printable(&self.mountpoint);
        let cannot_mount = || format!("cannot mount on {place}");
        check_vacant(&self.mountpoint).with_context(cannot_mount)?;
        if self.background && !background::is_child() {
            return background::start_child();
        }
        service::start_log();
        let dial = self.connect.dialer(&server)?;
        let root = dial()?;
        let msize = root.session().msize();
        let options = Options {
            source: self.server,
            is_read_only: self.read_only,
            forbids_programs: self.no_exec,
            allows_others: self.allow_other,
            has_raw_owners: self.raw_owners,
        };
        let redial = move || dial().map_err(|error| io::Error::other(format!("{error:#}")));
        let mount = softrdma_ninep_fuse::Mount::new(
            root,
            redial,
            &self.mountpoint.canonicalize()?,
            &options,
        )
        .with_context(cannot_mount)?;
        service::on_termination(mount.stopper())?;
        service::tell_ready();
        match self.background {
            true => background::release_parent()?,
            false => tracing::info!("mounted {server} on {place}, with msize {msize}"),
        }
        mount.serve()?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Unmounting goes by path, so of two mounts in one place, the lower's command would end the upper.
fn check_vacant(place: &Path) -> Result<()> {
    let file_system = match rustix::fs::statfs(place) {
        Err(error @ (Errno::NOTCONN | Errno::IO)) => {
            bail!("{error}; if a dead mount is still there, remove it with fusermount3 -u")
        }
        outcome => outcome?,
    };
    let own = place.metadata()?;
    ensure!(own.is_dir(), "it is not a directory");
    let is_taken = file_system.f_type == libc::FUSE_SUPER_MAGIC
        && place.join("..").metadata()?.dev() != own.dev();
    ensure!(!is_taken, "something is already mounted there");
    Ok(())
}
