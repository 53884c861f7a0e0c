//! `softrdma doctor`: tries each thing that softrdma can use, and says what to change.

mod network;
mod permissions;
mod sockets;

use std::fmt::Display;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use softrdma_device::Port;
use softrdma_host::HostAddress;

use crate::options::DeviceOptions;
use crate::places::{has_port, resolve};

/// Find out what works on this host, and what to change
///
/// The exit status is 1 if anything is marked FAIL. A warning costs only speed, or one command.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  softrdma doctor\n  softrdma doctor 203.0.113.2")]
pub struct Doctor {
    /// Also ask whether softrdma answers on this other host
    host: Option<String>,
    /// Only read this address of the parent's memory
    #[arg(long, hide = true)]
    read_parent: Option<usize>,
    #[command(flatten)]
    device: DeviceOptions,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Grade {
    Good,
    Warning,
    Failure,
}

struct Finding {
    grade: Grade,
    /// What was seen, and on later lines what to change.
    text: String,
}

impl Finding {
    fn good(seen: impl Display) -> Self {
        Self { grade: Grade::Good, text: seen.to_string() }
    }

    fn warning(seen: impl Display, cure: impl Display) -> Self {
        Self { grade: Grade::Warning, text: format!("{seen}\n{cure}") }
    }

    fn failure(seen: impl Display, cure: impl Display) -> Self {
        Self { grade: Grade::Failure, ..Self::warning(seen, cure) }
    }
}

#[derive(Default)]
struct Report {
    has_failure: bool,
}

impl Report {
    /// Prints at once, since some checks take seconds.
    fn add(&mut self, subject: &str, Finding { grade, text }: Finding) {
        self.has_failure |= grade == Grade::Failure;
        let mark = match grade {
            Grade::Good => "ok",
            Grade::Warning => "warn",
            Grade::Failure => "FAIL",
        };
        let mut head = format!("{mark:<5} {subject:<15}");
        for line in text.lines() {
            // A reader that has left must not keep a check from cleaning up.
            let _ = writeln!(io::stdout(), "{head} {}", line.replace(char::is_control, " "));
            head = " ".repeat(head.len());
        }
    }
}

/// The addresses of a host that can be asked.
fn one_host(name: &str) -> Result<Vec<SocketAddr>> {
    ensure!(!has_port(name), "give a host without a port, not {name:?}");
    let mut places = resolve(name.trim(), 0)?;
    places.iter_mut().for_each(|place| place.set_ip(place.ip().to_canonical()));
    places.retain(|place| {
        let ip = place.ip();
        !(ip.is_unspecified() || ip.is_multicast() || ip == Ipv4Addr::BROADCAST)
    });
    ensure!(!places.is_empty(), "{name:?} is not the address of one host");
    Ok(places)
}

/// Port 0 of one of this host's addresses, with the interface that a link-local one needs.
fn place_of(own: &HostAddress) -> SocketAddr {
    match own.ip {
        IpAddr::V6(ip) if ip.is_unicast_link_local() => {
            SocketAddrV6::new(ip, 0, 0, own.interface_index).into()
        }
        ip => (ip, 0).into(),
    }
}

impl Doctor {
    pub fn execute(self) -> Result<ExitCode> {
        if let Some(address) = self.read_parent {
            return Ok(permissions::read_parent(address));
        }
        let config = self.device.config()?;
        let (host, mut report) =
            (self.host.as_deref().map(one_host).transpose()?, Report::default());

        match Port::discover(&config) {
            Ok(port) => {
                let (own, device) = (
                    port.main(),
                    self.device.for_api().name(config.name()).link(softrdma::Link::Udp).open(),
                );
                report.add("port 4791", network::own_port(&device, own, &config));
                network::adapter(own)
                    .into_iter()
                    .for_each(|finding| report.add("adapter", finding));
                report.add("offloads", sockets::offloads(own));
                report.add("socket buffers", sockets::buffers(&config));
                report.add("MTU", network::mtu(&port));
                if let Some(places) = host {
                    let is_like_own = |place: &&SocketAddr| place.is_ipv4() == own.ip.is_ipv4();
                    let place = *places.iter().find(is_like_own).unwrap_or(&places[0]);
                    report.add("host", network::other_host(&device, &port, place));
                    report.add("path MTU", network::path_mtu(&port, place));
                }
            }
            Err(error) => {
                let cure = "The network's checks need an address, and are left out.";
                report.add("port 4791", Finding::failure(error, cure));
            }
        }
        report.add("single copy", permissions::single_copy(&config));
        report.add("FUSE", permissions::fuse());
        report.add("TUN", permissions::tun());
        Ok(if report.has_failure { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}
