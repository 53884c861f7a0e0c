//! What the kernel may refuse this user.

use std::os::unix::process::parent_id;
use std::process::{self, Command, ExitCode};
use std::{fs, io};

use fuser::{Filesystem, Session};
use softrdma_device::Config;

use super::Finding;

static BAIT: u8 = 0;

/// A child reads its parent. Yama treats that as it does two unrelated processes, and the other way
/// round would pass.
pub fn single_copy(config: &Config) -> Finding {
    if config.no_single_copy {
        return Finding::good("not tried, since --no-single-copy does without it");
    }
    let address = (&raw const BAIT).addr().to_string();
    let child = Command::new("/proc/self/exe").args(["doctor", "--read-parent", &address]).status();
    let cause = match child.map(|status| status.code().ok_or(status)) {
        Ok(Ok(0)) => return Finding::good("one process read another's memory"),
        Ok(Ok(errno)) => io::Error::from_raw_os_error(errno).to_string(),
        Ok(Err(status)) => {
            return Finding::failure(
                format_args!("process_vm_readv ends its caller, with {status}"),
                "Give programs `--no-single-copy`, or allow that call in the seccomp filter.",
            );
        }
        Err(error) => format!("cannot start a second process: {error}"),
    };
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    let cure = match yama.is_ok_and(|scope| scope.trim() != "0") {
        true => {
            "`sudo sysctl -w kernel.yama.ptrace_scope=0` allows it, and lets this user's processes trace each other."
        }
        false => {
            "A container needs `--cap-add SYS_PTRACE`, or a seccomp filter that allows the call."
        }
    };
    Finding::warning(
        format_args!("process_vm_readv is refused: {cause}"),
        format_args!("Everything works, but reads and writes on one host take two copies.\n{cure}"),
    )
}

/// The status is an `errno` value.
pub fn read_parent(address: usize) -> ExitCode {
    let mut byte = 0u8;
    let local = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), iov_len: 1 };
    // SAFETY: the local range is `byte`, and the kernel checks the remote one.
    match unsafe { libc::process_vm_readv(parent_id().cast_signed(), &local, 1, &remote, 1, 0) } {
        1 => ExitCode::SUCCESS,
        _ => (io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO) as u8).into(),
    }
}

struct Empty;

impl Filesystem for Empty {}

pub fn fuse() -> Finding {
    let place = match tempfile::tempdir() {
        Ok(place) => place,
        Err(error) => {
            return Finding::warning(
                format_args!("unknown, for want of a mount point: {error}"),
                "Set TMPDIR to a directory of your own.",
            );
        }
    };
    let mount = || Session::new(Empty, place.path(), &fuser::Config::default())?.unmount();
    match mount() {
        Ok(()) => Finding::good("a file system was mounted and unmounted"),
        Err(error) => Finding::warning(
            format_args!(
                "cannot mount, so `softrdma 9p mount` will not work: {}",
                error.to_string().trim()
            ),
            "Install fuse3 and let this user open /dev/fuse.\n\
             A container needs `--device /dev/fuse --cap-add SYS_ADMIN`.",
        ),
    }
}

pub fn tun() -> Finding {
    match softrdma_ipoib::try_tun(&format!("srdma{}", process::id())) {
        Ok(()) => Finding::good("an interface was made and removed"),
        Err(error) => Finding::warning("`softrdma ipoib` will not work:", error),
    }
}
