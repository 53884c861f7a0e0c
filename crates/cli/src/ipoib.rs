//! `softrdma ipoib`.

use std::os::fd::AsFd;
use std::process::ExitCode;
use std::{io, thread};

use anyhow::Result;
use ipnet::IpNet;
use signal_hook::consts::SIGUSR1;
use signal_hook::iterator::Signals;
use softrdma_ipoib::wire::Partition;
use softrdma_ipoib::{Interface, Settings};

use crate::places::resolve;
use crate::service::{DeviceChoice, on_termination, start_log, tell_ready};

/// Make an IP interface whose packets travel over RDMA
///
/// The interface lasts until SIGINT or SIGTERM. Making it needs CAP_NET_ADMIN. SIGUSR1 prints what has
/// been carried, and what has been dropped and why.
#[derive(clap::Args)]
#[command(after_help = "Example, on two hosts:
  sudo softrdma ipoib ib0 --ip 203.0.113.1/24
  sudo softrdma ipoib ib0 --ip 203.0.113.2/24")]
pub struct Ipoib {
    /// The name of the new interface
    name: String,
    /// An IPv4 or IPv6 address for it, with the length of its prefix; may be repeated
    #[arg(long, value_name = "CIDR", required = true, value_parser = network)]
    ip: Vec<IpNet>,
    /// How unicast packets travel
    #[arg(long, value_enum, default_value_t = Mode::Connected, ignore_case = true)]
    mode: Mode,
    /// The link's partition. Nodes hear only those with the same
    #[arg(long, value_name = "PKEY", default_value_t = Partition::DEFAULT)]
    pkey: Partition,
    /// A host that gets broadcasts by unicast, where the network has no multicast; may be repeated
    #[arg(long, value_name = "HOST")]
    peer: Vec<String>,
    #[command(flatten)]
    device: DeviceChoice,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Mode {
    /// Over a reliable connection to each neighbour, with an MTU of 65,520
    Connected,
    /// As unreliable datagrams
    Datagram,
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let expected =
        "expected an address and a prefix length, as in 203.0.113.1/24 or 2001:db8::1/64";
    text.trim().parse().map_err(|_| expected)
}

impl Ipoib {
    pub fn execute(self) -> Result<ExitCode> {
        start_log();
        let peers = self.peer.iter().map(|peer| {
            let places = resolve(peer.trim(), 0)?;
            anyhow::ensure!(
                places[0].port() == 0,
                "--peer takes a host without a port, not {peer:?}"
            );
            Ok((peer.clone(), places.iter().map(|place| place.ip()).collect()))
        });
        let settings = Settings {
            name: self.name,
            networks: self.ip,
            partition: self.pkey,
            is_connected: self.mode == Mode::Connected,
            peers: peers.collect::<Result<_>>()?,
        };
        let (stop, running) = io::pipe()?;
        on_termination(|| drop(running))?;
        let mut requests = Signals::new([SIGUSR1])?;

        let interface = Interface::open(&self.device.options(), &settings)?;
        let counters = interface.counters();
        self.device.export_metrics(Some(interface.counters()))?;
        let report = move || tracing::info!("counters: {counters}");
        let on_request = report.clone();
        thread::spawn(move || requests.forever().for_each(|_| on_request()));
        tracing::info!("{interface}");
        tell_ready();
        let outcome = interface.run(stop.as_fd());
        report();
        Ok(outcome.map(|()| ExitCode::SUCCESS)?)
    }
}
