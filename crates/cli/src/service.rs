//! What the commands of iSER, 9P and IPoIB have in common.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::{process, thread};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use softrdma::Device;
use softrdma_device::log;
use softrdma_ipoib::Counters;
use tracing::level_filters::LevelFilter;

use crate::metrics;
use crate::options::DeviceOptions;

/// Which device a service runs on.
#[derive(clap::Args, Clone)]
pub struct DeviceChoice {
    /// Serve the counters at http://ADDR/metrics; a port alone means loopback
    #[arg(long, value_name = "ADDR", value_parser = metrics::address)]
    prometheus: Option<SocketAddr>,
    /// An adapter of the system, such as mlx5_0, in place of the built-in device
    #[arg(long, value_name = "NAME", env = "SOFTRDMA_DEVICE", hide_env_values = true)]
    #[arg(help_heading = "Device options")]
    device: Option<String>,
    #[command(flatten)]
    options: DeviceOptions,
}

impl DeviceChoice {
    pub fn options(&self) -> softrdma::DeviceOptions {
        self.device.iter().fold(self.options.for_api(), |options, name| options.name(name))
    }

    pub fn open(&self) -> Result<Device> {
        let device = self.options().open()?;
        self.export_metrics(None).map(|()| device)
    }

    /// For a service that has opened the device by itself, from [`Self::options`].
    pub fn export_metrics(&self, ipoib: Option<Arc<Counters>>) -> Result<()> {
        self.prometheus.map_or(Ok(()), |address| metrics::export(address, ipoib))
    }
}

/// The addresses of `HOST`, `HOST:PORT`, `IPV6` or `[IPV6]:PORT`. There is at least one.
pub fn resolve(place: &str, default_port: u16) -> Result<Vec<SocketAddr>> {
    // The C library would read 564 as the address 0.0.2.52, and 0 as every address.
    anyhow::ensure!(
        place.parse::<u32>().is_err(),
        "{place} needs an address before it, as in 127.0.0.1:{place}"
    );
    let bare = place.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(place);
    let found = match bare.parse::<IpAddr>().is_ok() || !bare.contains(':') {
        true => (bare, default_port).to_socket_addrs(),
        false => place.to_socket_addrs(),
    };
    let addresses: Vec<_> = found.with_context(|| format!("cannot resolve {place:?}"))?.collect();
    anyhow::ensure!(!addresses.is_empty(), "{place:?} has no address");
    Ok(addresses)
}

/// Calls `stop` on another thread at the first SIGINT or SIGTERM. A second one ends the process.
pub fn on_termination(stop: impl FnOnce() + Send + 'static) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        thread::spawn(stop);
        process::exit(128 + signals.next().unwrap_or(SIGTERM));
    })?;
    Ok(())
}

/// Prints the service's `tracing` events, on standard error: from `info` up, or as `SOFTRDMA_LOG` says.
pub fn start_log() {
    // `main` has refused a bad level.
    log::start(log::level().ok().flatten().unwrap_or(LevelFilter::INFO));
}

/// Lets the process open as many descriptors as it may ask for.
pub fn raise_descriptor_limit() -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}

#[cfg(test)]
mod tests {
    use super::resolve;

    #[test]
    fn a_place_may_leave_out_its_port() {
        for (place, expected) in [
            ("127.0.0.1", "127.0.0.1:9"),
            ("127.0.0.1:7", "127.0.0.1:7"),
            ("::1", "[::1]:9"),
            ("[::1]", "[::1]:9"),
            ("[::1]:7", "[::1]:7"),
            ("LocalHost:7", "127.0.0.1:7"),
        ] {
            assert!(resolve(place, 9).unwrap().contains(&expected.parse().unwrap()), "{place}");
        }
        assert!(resolve("127.0.0.1:70000", 9).is_err());
    }
}
