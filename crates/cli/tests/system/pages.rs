//! `--share-pages`. Other files run their suites with it too, as [`Setting::Pages`].

use crate::harness::{HostPair, Process, ROOT, Setting, Suite, c_program};
use crate::tools::{SIDE_CHANNEL, run_both};
use crate::verifiers::verify;

/// The device shows that the kernel has `userfaultfd`, and is new enough.
const NEEDS: [&str; 3] = ["cc", "/usr/include/rdma/rdma_cma.h", "/dev/userfaultfd"];

pub fn register(suite: &mut Suite) {
    suite.add("pages::rules", &NEEDS, || verify(&HostPair::new(Setting::Pages), "pages", ""));
    suite.add("pages::move_under_threads", &[&NEEDS[..], &[ROOT]].concat(), move_under_threads);
    suite.add("pages::of_perftest_are_shared", &["ib_write_lat", NEEDS[2]], of_perftest);
}

/// Root's `userfaultfd` holds system calls too.
fn move_under_threads() {
    let pair = HostPair::new(Setting::Pages);
    let (host, program) = (pair.server(), c_program("pages"));
    let start =
        |role| host.root(&format!("softrdma run --share-pages -- {program} {role} race_ stacks_"));
    let mut server = start("");
    server.wait_until("listens", |_| host.has(SIDE_CHANNEL));
    Process::finish_both(server, start("-s 127.0.0.1"));
}

fn of_perftest() {
    let pair = HostPair::new(Setting::Pages);
    for tool in ["ib_write_lat", "ib_write_bw", "ib_read_lat", "ib_read_bw"] {
        for side in run_both(&pair, &format!("env SOFTRDMA_LOG=debug {tool} -F -n 200")) {
            assert!(side.output().contains(" are shared"), "{tool} shares nothing");
        }
    }
}
