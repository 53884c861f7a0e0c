//! Asks every open device for its statistics, all at once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{fs, mem};

use anyhow::{Context, Result};
use softrdma_device::Slot;
use softrdma_device::control::{ControlError, Remote, Reply, Request, Statistics};

use crate::cluster::Host;

/// A process that has not answered for this long counts as silent.
pub const TIMEOUT: Duration = Duration::from_secs(2);

/// An open device. A process may have several.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    /// In a cluster.
    pub host: Option<Host>,
    pub pid: Option<u32>,
    pub slot: Slot,
}

pub enum Answer {
    Given(Box<Statistics>),
    /// It may yet come.
    Late,
    Silent,
    /// It runs another version.
    Unreadable,
}

pub struct Sample {
    pub identity: Identity,
    /// Safe to print.
    pub name: Option<String>,
    pub answer: Answer,
}

#[derive(Default)]
pub struct Sampler {
    /// A stopped process is asked only once, or its backlog of callers would fill.
    asked: BTreeMap<(Option<Host>, Slot), (Remote, Instant)>,
}

impl Sampler {
    /// Waits at most `wait` for all answers together.
    pub fn sample(&mut self, wait: Duration) -> Result<Vec<Sample>> {
        match Host::all().next() {
            None => self.ask(None)?,
            Some(_) => Host::all().try_for_each(|host| host.visit(|| self.ask(Some(host))))?,
        }
        let mut samples = Vec::new();
        for ((host, slot), (remote, asked_at)) in mem::take(&mut self.asked) {
            let answer = match remote.reply(wait.saturating_sub(asked_at.elapsed())) {
                Ok(Reply::Statistics(statistics)) => Answer::Given(statistics),
                Err(ControlError::Gone) => continue,
                Err(ControlError::Silent) if asked_at.elapsed() < TIMEOUT => Answer::Late,
                Err(ControlError::Silent) => Answer::Silent,
                Ok(_) | Err(_) => Answer::Unreadable,
            };
            let identity = Identity { host, pid: remote.pid, slot };
            if let Answer::Late | Answer::Silent = answer {
                self.asked.insert((host, slot), (remote, asked_at));
            }
            samples.push(Sample { identity, name: identity.pid.and_then(name), answer });
        }
        Ok(samples)
    }

    /// Asks the devices in the calling thread's network.
    fn ask(&mut self, host: Option<Host>) -> Result<()> {
        for slot in Slot::all() {
            if !self.asked.contains_key(&(host, slot))
                && let Some(remote) = Remote::connect(slot).context("cannot look for processes")?
                && remote.send(&Request::Statistics).is_ok()
            {
                self.asked.insert((host, slot), (remote, Instant::now()));
            }
        }
        Ok(())
    }
}

fn name(pid: u32) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(bytes.strip_suffix(b"\n")?).escape_debug().to_string())
}
