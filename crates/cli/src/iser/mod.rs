//! `softrdma iser`: a storage target, and the initiator's commands.

mod copy;
mod list;
mod login;
mod nbd;
mod url;

use std::process::ExitCode;

/// Serves and uses disks over iSER
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  softrdma iser list 127.0.0.1")]
pub enum Iser {
    List(list::List),
    Copy(copy::Copy),
    Nbd(nbd::Nbd),
}

impl Iser {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::List(list) => list.execute(),
            Self::Copy(copy) => copy.execute(),
            Self::Nbd(nbd) => nbd.execute(),
        }
    }
}
