//! The limits of what a host's processes share.

use std::io::Read;
use std::iter;

use rustix::process::{Signal, geteuid};

use super::CROWD;
use crate::harness::{Host, Suite, wait_until};
use crate::rules::call;

pub fn register(suite: &mut Suite) {
    suite.add("limits::silent_control_callers", &["prlimit", "ibv_asyncwatch"], control_callers);
    suite.add("limits::file_size", &["prlimit", "ibv_devinfo"], file_size);
}

fn control_callers() {
    let host = Host::loopback_only();
    let mut watcher =
        host.root(&format!("softrdma run -- prlimit --data={} ibv_asyncwatch", 64 << 20));
    watcher.wait_for_output("async event FD");
    let silent: Vec<_> =
        iter::repeat_with(|| call(&host, geteuid().as_raw())).take(CROWD).collect();
    silent.iter().for_each(|caller| caller.set_nonblocking(true).unwrap());
    wait_until("only the latest 16 callers are left", || {
        let open = (0..CROWD).filter(|index| (&silent[*index]).read(&mut [0]).is_err());
        open.eq(CROWD - 16..CROWD)
    });
    assert!(!watcher.has_ended());
}

fn file_size() {
    let host = Host::loopback_only();
    let mut program = host.verbs("prlimit --fsize=100000 ibv_devinfo");
    assert!(
        program.wait().code().is_some_and(|code| ![0, 128 + Signal::XFSZ.as_raw()].contains(&code))
    );
    assert!(program.output().contains("`ulimit -f`"), "{}", program.output());
}
