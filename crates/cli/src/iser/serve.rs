//! `softrdma iser serve`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use softrdma_iscsi::secrets::Secrets;
use softrdma_iscsi::{Name, PORT};
use softrdma_iser_target::{Allowed, Config, Server};
use softrdma_scsi::{Image, Storage};

use super::format::FormatChoice;
use crate::service::{self, DeviceChoice};
use crate::{output, places};

const EXAMPLES: &str = "Examples:
  softrdma iser serve disk.img
  softrdma iser serve disk.img --target iqn.2000-01.com.example:disk
  softrdma iser serve a.img b.img --listen 0.0.0.0 --secrets chap.txt";

/// Export files or block devices as SCSI disks, over iSER and iSCSI/TCP
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// The disks, which become LUNs 0, 1 and so on
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to listen, for both iSER and TCP [default: loopback, port 3260]
    #[arg(long, value_name = "ADDR[:PORT]")]
    listen: Option<String>,
    /// The target's iSCSI name [default: made from the host's name and the first file's]
    #[arg(long, value_name = "IQN")]
    target: Option<Name>,
    /// Refuse all writes
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    format: FormatChoice,
    /// Require CHAP. The file has lines "initiator USER SECRET", and for mutual CHAP one line
    /// "target USER SECRET"
    #[arg(long, value_name = "FILE")]
    secrets: Option<PathBuf>,
    /// Admit only this initiator name, or only this address or network. It may be repeated; with
    /// both names and networks, an initiator must match one of each
    #[arg(long, value_name = "IQN|CIDR", value_delimiter = ',', value_parser = allowed)]
    allow: Vec<Allowed>,
    /// The most sessions at once
    #[arg(long, value_name = "N", default_value_t = Config::DEFAULT_MAX_SESSIONS as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    max_sessions: u16,
    /// Negotiate ImmediateData=No and InitialR2T=Yes, which libiscsi 1.19 needs to write over iSER
    #[arg(long)]
    no_unsolicited_data: bool,
    #[command(flatten)]
    device: DeviceChoice,
}

fn allowed(text: &str) -> Result<Allowed, String> {
    places::network(text).map(Allowed::Network).or_else(|_| {
        let name = text.trim().parse().map(Allowed::Name);
        name.map_err(|error| format!("it is no address or network, and {error}"))
    })
}

impl Serve {
    pub fn execute(self) -> Result<ExitCode> {
        service::start_log();
        // A session over iSER takes several descriptors.
        softrdma_os::raise_descriptor_limit()?;

        let address = places::to_listen_at(self.listen.as_deref(), PORT)?;
        let open = |path: &PathBuf| {
            Ok(Box::new(Image::open(path, self.read_only, self.format.get())?) as Box<dyn Storage>)
        };
        let disks = self.files.iter().map(open).collect::<Result<_>>()?;
        let name = self.target.map_or_else(|| default_name(&self.files[0]), Ok)?;
        let load = |path: PathBuf| {
            Secrets::load(&path).with_context(|| format!("cannot use the secrets in {path:?}"))
        };
        let mut config = Config::new(name.clone(), disks)?;
        config.secrets = self.secrets.map(load).transpose()?;
        config.allowed = self.allow;
        config.max_sessions = self.max_sessions.into();
        config.unsolicited_data = !self.no_unsolicited_data;

        let server = Server::bind(config, Some(&self.device.open()?), address)?;
        let stopper = server.stopper();
        service::on_termination(move || stopper.stop())?;
        let ready = format!("listening at {} for iSER and iSCSI/TCP as {name}", server.address());
        output::print(&ready, false)?;
        server.run().context("not all writes have reached the disks")?;
        Ok(ExitCode::SUCCESS)
    }
}

/// It differs from host to host, and stays the same from run to run.
fn default_name(file: &Path) -> Result<Name> {
    let host = fs::read_to_string("/proc/sys/kernel/hostname")
        .context("cannot read the host's name: give --target")?;
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let [host, stem] = [host.trim(), &stem].map(|text| {
        let plain = text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
        plain.take(64).collect::<String>()
    });
    Ok(format!("iqn.2000-01.invalid.softrdma:{host}.{stem}").parse()?)
}
