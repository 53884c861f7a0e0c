//! What a host sees in place of the machine's files: its name, its interfaces and its shared memory.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, MountPropagationFlags, mount_bind_recursive, mount_change};
use softrdma_os::VIEW_STORE;

use super::hosts::{Host, STATE};
use super::network::Shape;
use super::write;

/// Where glibc asks nscd, whatever `nsswitch.conf` says.
const NAME_CACHE: &str = "/var/run/nscd";

pub const CONTAINER_OPTIONS: &str = "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`";
/// Below [`STATE`]: a directory with `softrdma`, and `softrdma on` for launchers that take one word.
pub const PROGRAMS: &str = "bin";
pub const REMOTE_SHELL: &str = "on";
const SHARED_MEMORY: &str = "/dev/shm";

fn mount(kind: &str, place: impl AsRef<Path>, flags: MountFlags) -> Result<()> {
    let (place, flags) = (place.as_ref(), flags | MountFlags::NOSUID | MountFlags::NODEV);
    rustix::mount::mount(kind, place, kind, flags, None).with_context(|| {
        format!("cannot mount {kind} on {place:?}; a container needs {CONTAINER_OPTIONS}")
    })
}

fn bind(source: impl AsRef<Path>, place: impl AsRef<Path>) -> Result<()> {
    let place = place.as_ref();
    mount_bind_recursive(source.as_ref(), place).with_context(|| format!("cannot cover {place:?}"))
}

/// Shows `contents` in place of a file of the machine's.
fn replace(file: &str, directory: &Path, contents: &str) -> Result<()> {
    let own = directory.join(Path::new(file).file_name().unwrap_or_default());
    write(&own, contents).and_then(|()| bind(own, file))
}

/// For what all hosts have in common.
pub fn prepare_cluster(shape: Shape) -> Result<()> {
    let (state, program) = (Path::new(STATE), env::current_exe()?);
    let libraries = crate::run::unpack()?;
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    mount("proc", "/proc", MountFlags::NOEXEC)?;
    let view = libraries[0].with_file_name(VIEW_STORE);
    fs::create_dir_all(&view)?;
    mount("tmpfs", view, MountFlags::empty())?;
    mount("tmpfs", SHARED_MEMORY, MountFlags::empty())?;

    fs::create_dir_all(state.join(PROGRAMS))?;
    // This very file, even if it is replaced or hidden meanwhile.
    let program = if program.exists() { program } else { "/proc/1/exe".into() };
    symlink(program, state.join(PROGRAMS).join("softrdma"))?;
    write(
        state.join(REMOTE_SHELL),
        format!("#!/bin/sh\nexec {STATE}/{PROGRAMS}/softrdma on \"$@\"\n"),
    )?;
    fs::set_permissions(state.join(REMOTE_SHELL), Permissions::from_mode(0o755))?;

    replace("/etc/hosts", state, &host_names(shape))?;
    // Other sources of names would lead outside.
    if Path::new(NAME_CACHE).is_dir() {
        mount("tmpfs", NAME_CACHE, MountFlags::empty())?;
    }
    if let Ok(sources) = fs::read_to_string("/etc/nsswitch.conf") {
        let others = sources.lines().filter(|line| !line.trim_start().starts_with("hosts:"));
        replace(
            "/etc/nsswitch.conf",
            state,
            &others.chain(["hosts: files\n"]).collect::<Vec<_>>().join("\n"),
        )?;
    }
    Ok(())
}

fn host_names(shape: Shape) -> String {
    let line = |host: Host, nic| format!("{} {host}\n", host.address(nic));
    let lines = shape.hosts().flat_map(|host| (0..shape.nics).map(move |nic| line(host, nic)));
    "127.0.0.1 localhost\n::1 localhost ip6-localhost\n".to_owned() + &lines.collect::<String>()
}

/// Call it in the host's new namespaces.
pub fn prepare_host(host: Host) -> Result<()> {
    let (directory, memory) = (host.directory(), Path::new(SHARED_MEMORY).join(host.to_string()));
    let (sysfs, state) =
        (directory.join("sys"), memory.join(Path::new(STATE).strip_prefix(SHARED_MEMORY)?));
    [&sysfs, &state].into_iter().try_for_each(fs::create_dir_all)?;
    fs::set_permissions(&memory, Permissions::from_mode(0o1777))?;

    // Covering all of `/sys` would hide the control groups.
    mount("sysfs", &sysfs, MountFlags::NOEXEC | MountFlags::RDONLY)?;
    for part in ["class/net", "devices/virtual/net"] {
        bind(sysfs.join(part), Path::new("/sys").join(part))?;
    }
    // By this, UCX and NCCL tell whether they can skip the network.
    let id = format!("{:032x}", rand::random::<u128>());
    let id = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
    replace("/proc/sys/kernel/random/boot_id", &directory, &(id + "\n"))?;
    if Path::new("/etc/hostname").exists() {
        replace("/etc/hostname", &directory, &format!("{host}\n"))?;
    }
    bind(STATE, state)?;
    bind(memory, SHARED_MEMORY)
}
