//! `softrdma iser`: block storage over RDMA.

mod copy;
mod format;
mod list;
mod login;
mod nbd;
mod serve;
mod sessions;
mod url;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use signal_hook::consts::SIGXFSZ;

/// Serve and use disks over iSER, which is iSCSI on RDMA
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  softrdma iser serve disk.img")]
pub enum Iser {
    Serve(serve::Serve),
    Sessions(sessions::Sessions),
    List(list::List),
    Copy(copy::Copy),
    Nbd(nbd::Nbd),
}

impl Iser {
    pub fn execute(self) -> Result<ExitCode> {
        // A write past `ulimit -f` then fails by itself, and does not end the process.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        match self {
            Self::Serve(serve) => serve.execute(),
            Self::Sessions(sessions) => sessions.execute(),
            Self::List(list) => list.execute(),
            Self::Copy(copy) => copy.execute(),
            Self::Nbd(nbd) => nbd.execute(),
        }
    }
}
