//! The reasons for retries and drops that need a peer who takes nothing.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::report::{count, entry_of};
use crate::harness::{COMPILER, Host, Process, Suite, compile};

pub fn register(suite: &mut Suite) {
    suite.add("top::receiver_not_ready_and_then_gone", COMPILER, not_ready_and_then_gone);
    suite.add("top::datagrams_refused_and_then_stalled", COMPILER, refused_and_then_stalled);
    suite.add("top::packets_that_the_kernel_will_not_send", COMPILER, not_sent);
}

/// See `tests/c/pester.c`.
struct Pestering {
    sender: Process,
    receiver: u32,
    host: Host,
}

impl Pestering {
    fn start(kind: &str, options: &str) -> Self {
        let command = format!("cc -DTYPE=IBV_QPT_{kind} pester.c mistakes/rig.c -libverbs");
        let (host, program) = (Host::loopback_only(), compile(&format!("pester-{kind}"), &command));
        let mut sender = host.verbs_with(options, &program);
        sender.wait_for_output("\n");
        let receiver = sender.output().trim().strip_prefix("receiver ").unwrap().parse().unwrap();
        Self { sender, receiver, host }
    }

    #[track_caller]
    fn counts(&self, pid: u32, path: &str) -> Value {
        entry_of(&self.host, pid, |it| count(it, path) > 0)
    }

    fn signal_receiver(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.receiver.cast_signed()).unwrap(), signal).unwrap();
    }
}

/// The reasons under `path` whose count is not zero.
fn reasons<'a>(entry: &'a Value, path: &str) -> Vec<&'a str> {
    let counts = entry["counters"][path].as_object().unwrap();
    counts.iter().filter(|(_, count)| **count != 0).map(|(reason, _)| reason.as_str()).collect()
}

fn not_ready_and_then_gone() {
    let run = Pestering::start("RC", "");
    let sender = run.counts(run.sender.id(), "retries/receiver_not_ready");
    assert_eq!(reasons(&sender["queue_pairs"][0], "naks_received"), ["receiver_not_ready"]);
    assert!(reasons(&sender, "drops").is_empty());
    run.counts(run.receiver, "naks_sent/receiver_not_ready");

    run.signal_receiver(Signal::KILL);
    assert_eq!(reasons(&run.counts(run.sender.id(), "drops/peer_gone"), "drops"), ["peer_gone"]);
}

fn refused_and_then_stalled() {
    let run = Pestering::start("UD", "");
    let receiver = run.counts(run.receiver, "drops/no_receive");
    assert_eq!(count(&receiver["queue_pairs"][0], "drops/refused"), 1);

    crate::limits::cap_memory(&run.host, &run.sender, 64);
    run.signal_receiver(Signal::STOP);
    let sender = run.counts(run.sender.id(), "drops/peer_stalled");
    assert_eq!(reasons(&sender, "drops"), ["peer_stalled"]);
}

fn not_sent() {
    let run = Pestering::start("UD", "--link udp");
    assert!(reasons(&run.counts(run.sender.id(), "sent/packets"), "drops").is_empty());
    run.host.root("ip link set lo mtu 1500").finish();
    assert_eq!(
        reasons(&run.counts(run.sender.id(), "drops/send_failed"), "drops"),
        ["send_failed"]
    );
}
