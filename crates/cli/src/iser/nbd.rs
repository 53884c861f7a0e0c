//! `softrdma iser nbd`.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;

use super::login::{self, Login};
use super::url::Url;
use crate::service;

/// Hand a target's disk to QEMU and other NBD clients
#[derive(clap::Args)]
#[command(after_help = "Example:
  softrdma iser nbd iser://127.0.0.1/iqn.2000-01.com.example:disk/0 --socket disk.sock &
  qemu-img info 'nbd+unix:///?socket=disk.sock'")]
pub struct Nbd {
    /// The disk, as iser://HOST[:PORT]/IQN/LUN
    url: String,
    /// The Unix socket to make. Whoever may write to it has the disk
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// Refuse all writes
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    login: Login,
}

impl Nbd {
    pub fn execute(self) -> Result<ExitCode> {
        let (url, path): (Url, _) = (self.url.parse()?, &self.socket);
        service::start_log();
        let mut disk = login::open(&self.login.initiator(&self.login.open_device()?)?, &url)?;
        let stop = softrdma_service::Stopper::new()?;
        let stopper = stop.clone();
        service::on_termination(move || stopper.stop())?;
        let listener = listen(path).with_context(|| format!("cannot listen on {path:?}"))?;
        tracing::info!(
            "listening on {path:?} for NBD clients of {url} ({})",
            HumanBytes(disk.info().size())
        );

        service::tell_ready();
        let served = softrdma_nbd::serve(&mut disk, self.read_only, &listener, &stop);
        // Somebody may have removed it already.
        let _ = fs::remove_file(path);
        let flushed = if disk.is_flushed() { Ok(()) } else { disk.flush() };
        if let Err(error) = disk.close() {
            tracing::warn!("cannot log out: {error}");
        }
        served.context("cannot serve")?;
        flushed.context("the last writes may be lost")?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Replaces only a socket that a dead server has left.
fn listen(path: &Path) -> Result<UnixListener> {
    if let Ok(existing) = fs::symlink_metadata(path) {
        ensure!(existing.file_type().is_socket(), "it exists, and is not a socket");
        let is_dead =
            UnixStream::connect(path).is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused);
        ensure!(is_dead, "another server uses it");
        fs::remove_file(path)?;
    }
    Ok(UnixListener::bind(path)?)
}
