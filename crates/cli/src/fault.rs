//! `softrdma fault`: gives fault rules to a running process, or to a host of a cluster.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::process::{self, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::geteuid;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use softrdma_device::control::{ControlError, Remote, Reply, Request};
use softrdma_device::{Config, Rules};

use crate::cluster::Host;

/// Generous, since only a stopped process uses it up.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Make the devices of a running process, or of a cluster's host, misbehave
#[derive(clap::Args)]
#[command(after_help = "Rules:
  fail [NTH] VERB [with ERRNO]            fail 3rd ibv_reg_mr with ENOMEM
  complete [NTH] REQUEST [with STATUS]    complete 5th send with RETRY_EXC_ERR
  drop [NTH] PACKET                       drop every 10th ack
  port down [for TIME], port up
  disconnect [NTH | qp NUMBER]
  fatal
  drop P, burst N, duplicate P, reorder P, corrupt P, delay TIME, rate RATE, seed N
  clear

  NTH is 3rd, 3rd-5th, 3rd+, every or every 3rd. A rule may end in `after TIME` or `at NTH VERB`.
  `on DEVICE` keeps a rule to one device, and `to HOST` keeps a loss, delay or disconnect to one peer.

Example:
  softrdma fault 1234 port down for 200ms
  softrdma fault 1234 drop 5%, delay 2ms
  softrdma fault host1 drop 100% to host3")]
pub struct Fault {
    /// A process of this user that has a device open, or in a cluster, a host
    #[arg(value_name = "PID|HOST")]
    target: String,

    /// Rules, as for --fault, separated by commas
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    rule: Vec<String>,
}

impl Fault {
    pub fn execute(self) -> Result<ExitCode> {
        let given = self.rule.join(" ");
        let refuse = |reason| anyhow!("the rule cannot be {given:?}: {reason}");
        let text = Rules::resolve_peers(&given).map_err(refuse)?;
        let rules: Rules = text.parse().map_err(refuse)?;
        if let Ok(pid) = self.target.parse() {
            return tell(&format!("process {pid}"), find_devices(pid)?, &text)
                .map(|()| ExitCode::SUCCESS);
        }
        let host = Host::find(&self.target).context("expected a process id")?;
        Config::from_env()?.check_devices(&rules).map_err(refuse)?;
        // First, so that a program that is just starting gets the rules one way or the other.
        host.keep_rules(&text)?;
        let devices = host.visit(|| {
            Remote::all().collect::<Result<Vec<_>, _>>().context("cannot look for processes")
        })?;
        match tell(&host.to_string(), devices, &text) {
            Err(error) if error.is::<Untaken>() && rules.all_last() => Ok(ExitCode::SUCCESS),
            outcome => outcome.map(|()| ExitCode::SUCCESS),
        }
    }
}

/// No device that the rules are for is open.
#[derive(Debug, thiserror::Error)]
#[error("{0} has no device open that the rule is for")]
struct Untaken(String);

/// One device that takes the rules is enough, since only one may have the connection that they name.
fn tell(owner: &str, devices: Vec<Remote>, text: &str) -> Result<()> {
    let (request, mut outcome) = (Request::Fault(text.into()), Err(Untaken(owner.into()).into()));
    let mut silence = Ok(());
    for device in devices {
        let process = device.pid.map_or(owner.into(), |pid| format!("process {pid}"));
        match device.ask(&request, TIMEOUT) {
            Ok(Reply::NotConcerned) | Err(ControlError::Gone) => {}
            Ok(Reply::Refused(reason)) => {
                outcome = outcome.map_err(|_| {
                    anyhow!("{owner} refuses: {}", reason.replace(char::is_control, " "))
                });
            }
            Ok(_) => outcome = Ok(()),
            Err(error) => silence = Err(anyhow!("{process} {error}")),
        }
    }
    silence.and(outcome)
}

/// There is at least one.
fn find_devices(pid: u32) -> Result<Vec<Remote>> {
    let mut devices = devices_of(|owner| owner == pid)?;
    if devices.is_empty() && enter_network_of(pid)? {
        devices = devices_of(|owner| owner == pid)?;
    }
    if !devices.is_empty() {
        return Ok(devices);
    }
    let below = devices_of(|owner| ancestors(owner).any(|ancestor| ancestor == pid))?;
    let Some(child) = below.first().and_then(|device| device.pid) else {
        bail!("process {pid} does not have softrdma's device open");
    };
    // `softrdma run --check` stays as its program's parent.
    ensure!(
        status(pid, "Name:") == status(process::id(), "Name:"),
        "process {pid} does not have softrdma's device open, but process {child} below it has"
    );
    Ok(below)
}

fn devices_of(is_wanted: impl Fn(u32) -> bool) -> Result<Vec<Remote>> {
    let is_other = |device: &Remote| !device.pid.is_some_and(&is_wanted);
    let wanted = Remote::all().filter(|device| !device.as_ref().is_ok_and(is_other));
    wanted.collect::<Result<_, _>>().context("cannot look for processes")
}

fn ancestors(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(pid), |pid| status(*pid, "PPid:")?.parse().ok())
}

/// The first word of a field of `/proc/PID/status`.
fn status(pid: u32, field: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    Some(text.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?.into())
}

/// Says whether the process was on another host, which this one has now joined.
fn enter_network_of(pid: u32) -> Result<bool> {
    let Ok(process) = fs::metadata(format!("/proc/{pid}")) else {
        bail!("there is no process {pid}")
    };
    let (owner, user) = (process.uid(), geteuid().as_raw());
    ensure!(owner == user, "process {pid} belongs to user {owner}; run this as that user");
    let Ok(network) = File::open(format!("/proc/{pid}/ns/net")) else { return Ok(false) };
    if network.metadata()?.ino() == fs::metadata("/proc/self/ns/net")?.ino() {
        return Ok(false);
    }
    move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).with_context(
        || format!("process {pid} is in another network namespace; run this there"),
    )?;
    Ok(true)
}
