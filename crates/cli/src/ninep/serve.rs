//! `softrdma 9p serve`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use softrdma_ninep_protocol::{RDMA_PORT, TCP_PORT};
use softrdma_ninep_server::{AllowList, IpNet, Options, Policy, Server};

use crate::places::{network, to_listen_at};
use crate::service::{DeviceChoice, on_termination, start_log, tell_ready};

const EXAMPLES: &str = "\
Examples:
  softrdma 9p serve ~/shared
  softrdma 9p serve /srv/data --read-only --listen 0.0.0.0 --tcp 0.0.0.0:564 --allow 10.0.0.0/24";

/// Export a directory with 9P2000.L
///
/// Every client acts as the user who runs this, unless you give --act-as-client. Nothing is authenticated or encrypted.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// The directory to export
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Where to listen for RDMA clients; the port is 5640 unless given [default: loopback]
    #[arg(long, value_name = "ADDR[:PORT]")]
    listen: Option<String>,
    /// Also listen for TCP clients; the port is 564 unless given
    #[arg(long, value_name = "ADDR[:PORT]")]
    tcp: Option<String>,
    /// Refuse every change
    #[arg(long)]
    read_only: bool,
    /// Serve only clients in this network, or at this address; may be repeated
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = network)]
    allow: Vec<IpNet>,
    /// Refuse further clients while so many are connected
    #[arg(long, value_name = "N", default_value_t = Options::default().max_clients)]
    max_clients: NonZeroUsize,
    /// As root, let clients make and open device nodes
    #[arg(long)]
    allow_devices: bool,
    /// As root, let clients make set-id files, and set security.* and trusted.* attributes
    #[arg(long)]
    allow_set_id: bool,
    /// As root, act as the user that each client attaches as, and as nobody for root
    #[arg(long)]
    act_as_client: bool,
    #[command(flatten)]
    device: DeviceChoice,
}

impl Serve {
    pub fn execute(self) -> Result<ExitCode> {
        start_log();
        let rdma = to_listen_at(self.listen.as_deref(), RDMA_PORT)?;
        let tcp =
            self.tcp.as_deref().map(|place| to_listen_at(Some(place), TCP_PORT)).transpose()?;
        // The server clears the umask, which the device's own files should still get.
        let device = self.device.options().open()?;

        let directory = &self.directory;
        let server = Server::new(directory, self.options());
        let mut server = server.with_context(|| format!("cannot export {directory:?}"))?;
        self.device.export_metrics(Some(server.counters()))?;
        let mut places = format!("{} (RDMA)", server.listeners.listen_rdma(&device, rdma)?);
        if let Some(tcp) = tcp {
            let bound = server.listeners.listen_tcp(tcp)?;
            places += &format!(" and {bound} (TCP)");
        }
        let stopper = server.stopper();
        on_termination(move || stopper.stop())?;
        println!("Serving {directory:?}, listening on {places}");
        tell_ready();
        server.run();
        Ok(ExitCode::SUCCESS)
    }

    fn options(&self) -> Options {
        let usual = Policy::default();
        let policy = Policy {
            read_only: self.read_only,
            devices: usual.devices || self.allow_devices,
            set_id: usual.set_id || self.allow_set_id,
            acts_as_client: self.act_as_client,
        };
        Options { policy, allowed: AllowList(self.allow.clone()), max_clients: self.max_clients }
    }
}
