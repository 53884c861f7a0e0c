//! Makes the cluster's namespaces, and ends what lives in them.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, getegid, geteuid, getpid, kill_process, pidfd_open,
    set_parent_process_death_signal, wait,
};
use rustix::thread::{
    CapabilitySet, CapabilitySets, UnshareFlags, configure_capability_in_ambient_set,
    move_into_link_name_space, set_capabilities,
};
use softrdma_host::CAPTURE_WRITER_NAME;

use super::files;
use super::hosts::NAMESPACES;
use super::network::{Shape, Switch};

/// Programs keep these, which hold only within the cluster: to enter another host, and to change its network.
const KEPT: CapabilitySet = CapabilitySet::SYS_ADMIN
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::NET_ADMIN)
    .union(CapabilitySet::NET_RAW);
/// How long a capture may take to be written out.
const TIME_TO_END: Duration = Duration::from_secs(10);

/// Each setting that refuses user namespaces: its name, that value, and one that allows them.
const SWITCHES: [(&str, &str, &str); 3] = [
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "10000"),
];

fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: the table of descriptors is not among what is unshared.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Gives the child's id, or `None` in the child, which dies with this process. There must be no other thread.
pub fn fork_first_process() -> Result<Option<Pid>> {
    let own = UnshareFlags::NEWPID | UnshareFlags::NEWNS | UnshareFlags::NEWNET;
    unshare(own)
        .or_else(|_| become_owner().and_then(|()| unshare(own)))
        .map_err(|error| refusal(&error))?;
    let parent = pidfd_open(getpid(), PidfdFlags::empty())?;
    // SAFETY: the process has one thread, so no lock is held.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()).context("cannot start the cluster's first process"),
        0 => {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            ensure!(
                !softrdma_os::sleep_on([parent.as_fd()], Some(Duration::ZERO)),
                "the command has ended"
            );
            Ok(None)
        }
        child => Ok(Pid::from_raw(child)),
    }
}

/// Enters a user namespace in which the user and the group keep their numbers.
fn become_owner() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(UnshareFlags::NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

fn refusal(error: &io::Error) -> anyhow::Error {
    let is_set = |(name, value, _): &&(&str, &str, &str)| {
        fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")))
            .is_ok_and(|it| it.trim() == *value)
    };
    let (name, _, value) = SWITCHES.iter().find(is_set).unwrap_or(&SWITCHES[0]);
    anyhow!(
        "a cluster needs user namespaces, which are refused here: {error}. Allow them with `sudo sysctl \
         {name}={value}`, or start a container with {}",
        files::CONTAINER_OPTIONS
    )
}

/// The hosts last as long as the result.
pub fn build(shape: Shape) -> Result<Vec<File>> {
    files::prepare_cluster(shape)?;
    let open = |kind: &str| File::open(format!("/proc/self/ns/{kind}"));
    let (common_mounts, switch_network) = (open("mnt")?, open("net")?);
    let mut switch =
        Switch::new(shape).context("cannot make a bridge; the kernel needs its module `bridge`")?;
    let mut held = Vec::new();
    for host in shape.hosts() {
        move_into_link_name_space(common_mounts.as_fd(), None)?;
        unshare(
            UnshareFlags::NEWNET
                | UnshareFlags::NEWUTS
                | UnshareFlags::NEWIPC
                | UnshareFlags::NEWNS,
        )
        .with_context(|| format!("cannot make the namespaces of {host}; see `sysctl user`"))?;
        rustix::system::sethostname(host.to_string().as_bytes())?;
        files::prepare_host(host)?;
        for kind in NAMESPACES {
            let namespace = open(kind)?;
            symlink(format!("/proc/1/fd/{}", namespace.as_raw_fd()), host.directory().join(kind))?;
            held.push(namespace);
        }
        switch.attach(host, &open("net")?).with_context(|| {
            format!("cannot connect {host}; the kernel needs its module `veth`")
        })?;
    }
    move_into_link_name_space(switch_network.as_fd(), None)?;
    switch.await_carriers()?;
    if !geteuid().is_root() {
        set_capabilities(
            None,
            CapabilitySets { effective: KEPT, permitted: KEPT, inheritable: KEPT },
        )?;
        KEPT.iter()
            .try_for_each(|capability| configure_capability_in_ambient_set(capability, true))?;
    }
    held.push(switch_network);
    Ok(held)
}

/// A capture's writer is left to end by itself, which it does after its programs.
pub fn end_other_processes() {
    let deadline = Instant::now() + TIME_TO_END;
    while Instant::now() < deadline {
        let ids = fs::read_dir("/proc").into_iter().flatten().flatten();
        for id in
            ids.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|id| *id > 1)
        {
            let name = fs::read(format!("/proc/{id}/comm")).unwrap_or_default();
            if name.trim_ascii_end() != CAPTURE_WRITER_NAME.to_bytes() {
                let _ = Pid::from_raw(id).map(|id| kill_process(id, Signal::KILL));
            }
        }
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => {}
                Ok(None) => break std::thread::sleep(Duration::from_millis(2)),
                Err(_) => return,
            }
        }
    }
}
