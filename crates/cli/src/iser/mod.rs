//! `softrdma iser`: block storage over RDMA.

mod serve;

use std::process::ExitCode;

use anyhow::Result;

/// Serve and use disks over iSER, which is iSCSI on RDMA
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  softrdma iser serve disk.img")]
pub enum Iser {
    Serve(serve::Serve),
}

impl Iser {
    pub fn execute(self) -> Result<ExitCode> {
        match self {
            Self::Serve(serve) => serve.execute(),
        }
    }
}
