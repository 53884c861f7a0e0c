//! `softrdma fault`: gives fault rules to a running process.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::process::{self, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::geteuid;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use softrdma_device::Rules;
use softrdma_device::control::{Remote, Reply, Request};

/// Generous, since only a stopped process uses it up.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Make the device of a running process misbehave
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

Example:
  softrdma fault 1234 port down for 200ms
  softrdma fault 1234 drop 5%, delay 2ms")]
pub struct Fault {
    /// A process of this user that has the device open
    pid: u32,

    /// Rules, as for --fault, separated by commas
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    rule: Vec<String>,
}

impl Fault {
    pub fn execute(self) -> Result<ExitCode> {
        let (pid, text) = (self.pid, self.rule.join(" "));
        text.parse::<Rules>().map_err(|reason| anyhow!("the rule cannot be {text:?}: {reason}"))?;
        let (request, mut refusals) = (Request::Fault(text), Vec::new());
        let devices = find_devices(pid)?;
        let count = devices.len();
        for device in devices {
            let reply = device.ask(&request, TIMEOUT);
            if let Reply::Refused(reason) =
                reply.map_err(|error| anyhow!("process {pid} {error}"))?
            {
                refusals.push(reason.replace(char::is_control, " "));
            }
        }
        // Of a process's several devices, only one may have the connection that a rule names.
        ensure!(refusals.len() < count, "process {pid} refuses: {}", refusals[0]);
        Ok(ExitCode::SUCCESS)
    }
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
