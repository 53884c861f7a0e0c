//! `softrdma 9p`: a file server and its clients.

mod background;
mod connect;
mod cp;
pub mod fstab;
mod ls;
mod mount;
mod serve;

use std::process::ExitCode;
use std::sync::Arc;

use signal_hook::consts::SIGXFSZ;

/// Serve and use files with 9P, over RDMA or TCP
#[derive(clap::Args)]
#[command(after_help = "Example:\n  softrdma 9p serve ~/shared")]
pub struct NineP {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Serve(serve::Serve),
    Mount(mount::Mount),
    Ls(ls::Ls),
    Cp(cp::Cp),
}

impl NineP {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        // A write past `ulimit -f` must fail, and not end a server or leave half a copy behind.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        match self.action {
            Action::Serve(serve) => serve.execute(),
            Action::Mount(mount) => mount.execute(),
            Action::Ls(ls) => ls.execute(),
            Action::Cp(cp) => cp.execute(),
        }
    }
}
