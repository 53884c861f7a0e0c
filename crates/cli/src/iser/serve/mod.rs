//! `softrdma iser serve`.

mod disks;
mod file;
mod plan;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result};
use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;
use softrdma_iscsi::Name;
use softrdma_iser_target::{Access, Allowed, Config, Server};

use self::disks::Disks;
use self::plan::{DiskPlan, Plan, TargetPlan};
use super::format::FormatChoice;
use super::sessions;
use crate::output;
use crate::service::{self, DeviceChoice};

const EXAMPLES: &str = "Examples:
  softrdma iser serve disk.img
  softrdma iser serve disk.img --target iqn.2000-01.com.example:disk
  softrdma iser serve a.img b.img --listen 0.0.0.0 --secrets chap.txt
  softrdma iser serve --config targets.toml";

/// Export files or block devices as SCSI disks, over iSER and iSCSI/TCP
///
/// SIGHUP reloads the configuration and the secrets.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// The disks, which become LUNs 0, 1 and so on
    #[arg(required_unless_present = "config", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Take the targets and their disks from this TOML file
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["files", "target", "read_only", "block_size", "format", "secrets", "allow"])]
    config: Option<PathBuf>,
    /// Where to listen, for both iSER and TCP; may be repeated [default: loopback, port 3260]
    #[arg(long, value_name = "ADDR[:PORT]")]
    listen: Vec<String>,
    /// The target's iSCSI name [default: made from the host's name and the first file's]
    #[arg(long, value_name = "IQN")]
    target: Option<Name>,
    /// Refuse all writes
    #[arg(long)]
    read_only: bool,
    /// 512, 1024, 2048 or 4096 [default: 512, or a block device's own]
    #[arg(long, value_name = "SIZE", value_parser = plan::block_size)]
    block_size: Option<u32>,
    #[command(flatten)]
    format: FormatChoice,
    /// Require CHAP. The file has lines "initiator USER SECRET", and for mutual CHAP one line
    /// "target USER SECRET"
    #[arg(long, value_name = "FILE")]
    secrets: Option<PathBuf>,
    /// Admit only this initiator name, or only this address or network. It may be repeated; with
    /// both names and networks, an initiator must match one of each
    #[arg(long, value_name = "IQN|CIDR", value_delimiter = ',', value_parser = plan::allowed)]
    allow: Vec<Allowed>,
    /// The most sessions at once
    #[arg(long, value_name = "N", default_value_t = Config::DEFAULT_MAX_SESSIONS as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    max_sessions: u16,
    /// Negotiate ImmediateData=No and InitialR2T=Yes with every initiator
    #[arg(long)]
    no_unsolicited_data: bool,
    #[command(flatten)]
    device: DeviceChoice,
}

impl Serve {
    pub fn execute(self) -> Result<ExitCode> {
        service::start_log();
        // A session over iSER takes several descriptors.
        softrdma_os::raise_descriptor_limit()?;
        // From the start, since the signal would end the process.
        let mut hang_ups = Signals::new([SIGHUP])?;

        let plan = self.plan()?;
        let (mut disks, targets) = Disks::default().open(&plan)?;
        let (max_sessions, unsolicited_data) =
            (self.max_sessions.into(), !self.no_unsolicited_data);
        let config = Config { max_sessions, unsolicited_data, ..Config::default() };
        let server = Arc::new(Server::new(config, Some(&self.device.options().open()?)));
        self.device.export_metrics(Some(server.clone()))?;
        sessions::answer_for(server.clone())?;

        let (stopper, stops) = mpsc::channel();
        service::on_termination(move || _ = stopper.send(()))?;
        output::print(&describe(&server.serve(&plan.listen, &targets)?, &plan), false)?;
        drop(targets);
        service::tell_ready();

        // A reload may wait for a pipe or a disk, which must not delay the flush.
        let reloaded = server.clone();
        thread::spawn(move || {
            for _ in hang_ups.forever() {
                match self.reload(&reloaded, &mut disks) {
                    Ok(state) => tracing::info!("reloaded: {state}"),
                    Err(error) => {
                        tracing::error!("cannot reload, so nothing has changed: {error:#}")
                    }
                }
            }
        });
        stops.recv()?;
        server.stop().context("not all writes have reached the disks")?;
        Ok(ExitCode::SUCCESS)
    }

    fn reload(&self, server: &Server, disks: &mut Disks) -> Result<String> {
        let plan = self.plan()?;
        let (next, targets) = disks.open(&plan)?;
        let addresses = server.serve(&plan.listen, &targets)?;
        *disks = next;
        Ok(describe(&addresses, &plan))
    }

    fn plan(&self) -> Result<Plan> {
        let mut plan = match &self.config {
            Some(path) => file::read(path)?,
            None => Plan { listen: Vec::new(), targets: vec![self.only_target()?] },
        };
        if !self.listen.is_empty() {
            plan.listen =
                self.listen.iter().map(|it| plan::portal(Some(it))).collect::<Result<_>>()?;
        } else if plan.listen.is_empty() {
            plan.listen.push(plan::portal(None)?);
        }
        Ok(plan)
    }

    fn only_target(&self) -> Result<TargetPlan> {
        let disk = |path: &PathBuf| DiskPlan {
            origin: None,
            path: path.clone(),
            lun: None,
            format: self.format.get(),
            read_only: self.read_only,
            block_size: self.block_size,
            serial: None,
        };
        let secrets = self.secrets.as_deref().map(plan::secrets).transpose()?;
        Ok(TargetPlan {
            name: self.target.clone().map_or_else(|| default_name(&self.files[0]), Ok)?,
            access: Access { secrets, allowed: self.allow.clone() },
            disks: self.files.iter().map(disk).collect(),
        })
    }
}

fn describe(addresses: &[SocketAddr], plan: &Plan) -> String {
    let addresses: Vec<_> = addresses.iter().map(SocketAddr::to_string).collect();
    let names: Vec<_> = plan.targets.iter().map(|target| target.name.as_str()).collect();
    format!(
        "listening at {} for iSER and iSCSI/TCP as {}",
        addresses.join(" and "),
        names.join(", ")
    )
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
