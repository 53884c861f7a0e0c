//! `SOFTRDMA_LOG`.

use super::{RPING, RPING_PORT};
use crate::harness::{Host, Suite};

pub fn register(suite: &mut Suite) {
    suite.add("log::c_program", RPING, c_program);
    suite.add("log::service", &["/dev/net/tun"], service);
    suite.add("log::rust_program", &[], rust_program);
}

fn c_program() {
    let host = Host::loopback_only();
    let server = host.serve("env SOFTRDMA_LOG=1 rping -s -P -a 127.0.0.1 -S 20000", RPING_PORT);
    let client = |level: &str| {
        let run = "softrdma run --fault 'drop 2nd packet'";
        host.user(&format!("env SOFTRDMA_LOG={level} {run} -- rping -c -a 127.0.0.1 -S 20000 -C 2"))
    };
    let is_ours = |line: &str| line.contains(" DEBUG ") || line.contains(" TRACE ");
    assert!(!client("").finish().lines().any(is_ours));
    let log = client("Debug").finish();
    for event in ["RTR -> RTS", "over UDP", "127.0.0.1:7174: Accepted", "a packet fault"] {
        assert!(log.contains(event), "no {event:?} in {log}");
    }
    assert!(!log.contains(" TRACE "));
    assert!(server.output().contains("id at 127.0.0.1:7174: Requested by QP"));
    assert!(client("trace").finish().contains("sends 16 bytes at PSN"));

    let mut refused = client("loud");
    assert!(!refused.wait().success());
    assert!(refused.output().contains("SOFTRDMA_LOG cannot be \"loud\""));
}

fn service() {
    let host = Host::loopback_only();
    let mut node = host.root("env SOFTRDMA_LOG=debug softrdma ipoib ib0 --ip 198.51.100.1/24");
    node.wait_for_output("ib0 is up");
    assert!(node.output().contains("RTR -> RTS"));
}

/// `softrdma bench` sets up no log of its own.
fn rust_program() {
    let host = Host::loopback_only();
    let mut bench = host.user("env SOFTRDMA_LOG=1 softrdma bench --drop 2%");
    for event in ["sends a NAK for PSN", "receives a NAK for PSN", "retries from PSN"] {
        bench.wait_for_output(event);
    }
}
