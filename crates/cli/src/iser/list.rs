//! `softrdma iser list`.

use std::fmt;
use std::net::Ipv6Addr;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use serde::Serialize;
use softrdma_iser::DiskInfo;

use super::login::{self, Login};
use super::url::{self, Url};
use crate::output;

/// List a host's targets and their disks
#[derive(clap::Args)]
#[command(after_help = "Example:\n  softrdma iser list 127.0.0.1")]
pub struct List {
    /// Where the target listens; the default port is 3260
    #[arg(value_name = "HOST[:PORT]")]
    host: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    login: Login,
}

#[derive(Serialize)]
struct Listing {
    targets: Vec<Target>,
}

#[derive(Serialize)]
struct Target {
    name: String,
    disks: Vec<Disk>,
    /// Why its disks are not known.
    error: Option<String>,
}

#[derive(Serialize)]
struct Disk {
    url: String,
    lun: u16,
    size: u64,
    block_size: u32,
    read_only: bool,
    vendor: String,
    product: String,
}

impl List {
    pub fn execute(self) -> Result<ExitCode> {
        let portal = self.portal()?;
        let addresses = login::addresses(&portal)?;
        let initiator = self.login.initiator(&self.login.open_device()?)?;
        let describe = |name: String| {
            let found = initiator.disks(&addresses[..], &name);
            let disks =
                found.iter().flatten().map(|info| Disk::new(&portal, &name, info)).collect();
            Target { name, disks, error: found.err().map(|error| error.to_string()) }
        };
        let targets: Vec<_> =
            initiator.targets(&addresses[..])?.into_iter().map(describe).collect();
        let is_complete = targets.iter().all(|target| target.error.is_none());
        let code = output::print(&Listing { targets }, self.json)?;
        Ok(if is_complete { code } else { ExitCode::FAILURE })
    }

    /// As it goes in a URL.
    fn portal(&self) -> Result<String> {
        if self.host.parse::<Ipv6Addr>().is_ok() {
            return Ok(format!("[{}]", self.host));
        }
        if !self.host.contains("://") {
            return Ok(url::without_group(self.host.trim()).into());
        }
        let (portal, path) = url::split(&self.host)?;
        ensure!(path.is_empty(), "give only the host, as in: softrdma iser list {portal}");
        Ok(portal)
    }
}

impl Disk {
    fn new(portal: &str, target: &str, info: &DiskInfo) -> Self {
        Self {
            url: Url { portal: portal.into(), target: target.into(), lun: info.lun() }.to_string(),
            lun: info.lun(),
            size: info.size(),
            block_size: info.block_size(),
            read_only: info.is_read_only(),
            vendor: info.vendor().into(),
            product: info.product().into(),
        }
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let targets: Vec<_> = self.targets.iter().map(Target::to_string).collect();
        match targets.is_empty() {
            true => f.write_str("The host shows no target to this initiator."),
            false => f.write_str(&targets.join("\n")),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        for Disk { url, size, block_size, read_only, vendor, product, .. } in &self.disks {
            let (size, access) = (HumanBytes(*size), if *read_only { ", read-only" } else { "" });
            write!(f, "\n  {url}  {size}, {block_size}-byte blocks{access}  {vendor} {product}")?;
        }
        if self.disks.is_empty() {
            write!(f, "\n  {}", self.error.as_deref().unwrap_or("no disks"))?;
        }
        Ok(())
    }
}
