//! The hosts of the cluster that this process is in, and the way to each.

use std::ffi::OsString;
use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{env, fmt, fs, thread};

use anyhow::{Context, Result, bail};
use rustix::fs::{Mode, OFlags};
use rustix::thread::move_into_link_name_space;
use softrdma_device::{HOST_RULES_VARIABLE, Rules};

/// The cluster's own files, with a directory for each host. Every host has them here.
pub const STATE: &str = "/dev/shm/.softrdma-cluster";
/// A host's directory has a link to each. Joining the last changes what paths mean.
pub const NAMESPACES: [&str; 4] = ["net", "uts", "ipc", "mnt"];

/// Numbered from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host(pub(super) u8);

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "host{}", self.0)
    }
}

impl Host {
    /// None outside a cluster.
    pub fn all() -> impl Iterator<Item = Self> {
        (1..u8::MAX).map(Self).take_while(|host| host.directory().exists())
    }

    /// By its name or one of its addresses.
    pub fn find(name: &str) -> Result<Self> {
        let all: Vec<_> = Self::all().collect();
        let Some(last) = all.last() else {
            bail!("this is not inside `softrdma cluster`, so there is no host {name:?}")
        };
        let found =
            softrdma_os::look_up(name, 0).ok().and_then(|found| found.first().map(|it| it.ip()));
        let own = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let is_it = |host: &&Self| match found {
            Some(ip) if ip.is_loopback() => host.to_string() == own(),
            Some(std::net::IpAddr::V4(ip)) => host.address(ip.octets()[2]) == ip,
            _ => false,
        };
        all.iter()
            .find(is_it)
            .copied()
            .with_context(|| format!("there is no host {name:?}, only host1 to {last}"))
    }

    /// In the range that is set aside for tests (RFC 2544).
    pub(super) fn address(self, nic: u8) -> Ipv4Addr {
        Ipv4Addr::new(198, 18, nic, self.0)
    }

    pub(super) fn mac(self, nic: u8) -> Vec<u8> {
        [[2, 0].as_slice(), &self.address(nic).octets()].concat()
    }

    pub(super) fn directory(self) -> PathBuf {
        Path::new(STATE).join(self.to_string())
    }

    /// What its programs must have in their environment.
    pub(super) fn variable(self) -> (&'static str, OsString) {
        (HOST_RULES_VARIABLE, self.rules().into())
    }

    fn rules(self) -> PathBuf {
        self.directory().join("rules")
    }

    /// Gives the programs that start later those of the rules that last.
    pub fn keep_rules(self, text: &str) -> Result<()> {
        let turn = File::open(self.directory())?;
        turn.lock()?;
        let earlier = fs::read_to_string(self.rules()).unwrap_or_default();
        let (lasting, draft) = (Rules::lasting(&earlier, text), self.directory().join("draft"));
        super::write(&draft, &lasting)?;
        Ok(fs::rename(draft, self.rules())?)
    }

    /// Moves this process there. It must have one thread.
    pub(super) fn enter(self, directory: &WorkingDirectory) -> Result<()> {
        NAMESPACES.into_iter().try_for_each(|kind| self.join(kind))?;
        directory.restore();
        Ok(())
    }

    /// Does `work` in its network. A socket that is opened meanwhile stays there.
    pub fn visit<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let outcome =
            thread::scope(|scope| scope.spawn(|| self.join("net").and_then(|()| work())).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    pub(super) fn join(self, kind: &str) -> Result<()> {
        let join = |namespace: File| Ok(move_into_link_name_space(namespace.as_fd(), None)?);
        File::open(self.directory().join(kind)).and_then(join).with_context(|| {
            format!("cannot enter {self}, which takes the capabilities that the cluster gave to its command")
        })
    }
}

/// Joining a mount namespace loses it.
pub struct WorkingDirectory {
    path: Option<PathBuf>,
    /// For one that the host hides, or that the user could not walk to.
    handle: Option<OwnedFd>,
}

impl WorkingDirectory {
    pub fn current() -> Self {
        let handle = rustix::fs::open(".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
        Self { path: env::current_dir().ok(), handle }
    }

    fn restore(&self) {
        let identity = |found: rustix::fs::Stat| (found.st_dev, found.st_ino);
        let Some(handle) = &self.handle else { return };
        let is_there = self.path.as_ref().is_some_and(|path| env::set_current_dir(path).is_ok());
        if !is_there
            || rustix::fs::stat(".").map(identity) != rustix::fs::fstat(handle).map(identity)
        {
            let _ = rustix::process::fchdir(handle);
        }
    }
}
