//! What the commands of iSER, 9P and IPoIB have in common.

use std::net::SocketAddr;
use std::sync::Arc;
use std::{process, thread};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use softrdma::Device;
use softrdma_device::log;
use tracing::level_filters::LevelFilter;

use crate::metrics;
use crate::options::DeviceOptions;

/// Which device a service runs on.
#[derive(clap::Args, Clone)]
pub struct DeviceChoice {
    /// Serve the counters at http://ADDR/metrics; a port alone means loopback
    #[arg(long, value_name = "ADDR", value_parser = metrics::address)]
    prometheus: Option<SocketAddr>,
    /// One of the devices of --nic, or an adapter of the system, such as mlx5_0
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

    /// For a service that has counters of its own, and has opened the device from [`Self::options`].
    pub fn export_metrics(&self, service: Option<Arc<dyn metrics::Service>>) -> Result<()> {
        self.prometheus.map_or(Ok(()), |address| metrics::export(address, service))
    }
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

/// Tells systemd, if that has started the service. Nothing else depends on it.
pub fn tell_ready() {
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        tracing::warn!("cannot tell the service manager that the service is ready: {error}");
    }
}

/// Prints the service's `tracing` events, on standard error: from `info` up, or as `SOFTRDMA_LOG` says.
pub fn start_log() {
    // `main` has refused a bad level.
    log::start(log::level().ok().flatten().unwrap_or(LevelFilter::INFO));
}
