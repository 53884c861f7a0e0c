//! The options of every command that logs in to a target.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use softrdma_iser::{Disk, Initiator};

use super::url::{self, Url};
use crate::places::resolve;
use crate::quantities;
use crate::service::DeviceChoice;

#[derive(clap::Args)]
pub struct Login {
    /// The name that targets see [default: iqn.2000-01.invalid.softrdma:initiator]
    #[arg(long, value_name = "IQN", env = "SOFTRDMA_INITIATOR", hide_env_values = true)]
    initiator: Option<String>,
    /// For CHAP: a line "initiator USER SECRET", and for mutual CHAP also "target USER SECRET"
    #[arg(long, value_name = "FILE")]
    secrets: Option<PathBuf>,
    /// How long a command may take, with any reconnecting, such as 30s or 1h [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = quantities::timeout)]
    timeout: Option<Duration>,
    #[command(flatten)]
    device: DeviceChoice,
}

impl Login {
    pub fn open_device(&self) -> Result<softrdma::Device> {
        self.device.open()
    }

    pub fn initiator(&self, device: &softrdma::Device) -> Result<Initiator> {
        let mut initiator = Initiator::new(device);
        if let Some(name) = self.initiator.as_deref().map(str::trim).filter(|name| !name.is_empty())
        {
            initiator = initiator.name(name)?;
        }
        if let Some(path) = &self.secrets {
            initiator = initiator.secrets_file(path)?;
        }
        Ok(self.timeout.into_iter().fold(initiator, Initiator::timeout))
    }
}

pub fn addresses(portal: &str) -> Result<Vec<SocketAddr>> {
    resolve(url::without_group(portal), softrdma_iscsi::PORT)
}

pub fn open(initiator: &Initiator, url: &Url) -> Result<Disk> {
    Ok(initiator.open(&addresses(&url.portal)?[..], &url.target, url.lun)?)
}
