//! The limits of the device and of connections that `tests/c/library` cannot reach alone.

use softrdma_wire::Service;
use softrdma_wire::cm::Message;

use super::caller::Caller;
use super::{cap_memory, cap_private_memory};
use crate::harness::{COMPILER, Host, Process, Suite, c_program, wait_until};

/// Where `tests/c/hoard.c` listens.
const PORT: u16 = 7471;
/// So few requests that no socket on the way overflows.
const BATCH: usize = 64;

pub fn register(suite: &mut Suite) {
    let needs = [COMPILER, &["prlimit"]].concat();
    suite.add("limits::backlog_and_connections", &needs, connections);
    suite.add("limits::requests_before_their_listener", &needs, early_requests);
    suite.add("limits::gids", &["ibv_devinfo"], gids);
}

fn start_hoard() -> (Host, Process) {
    let host = Host::loopback_only();
    let mut server = host.verbs(&c_program("hoard"));
    server.wait_for_output("listening");
    cap_memory(&host, &server, 256);
    (host, server)
}

/// Those that come before the rejection of one more request, which the server cannot take.
fn prompt_answers(caller: &mut Caller) -> Vec<Message> {
    let last = caller.request(Service::Uc, PORT, &[]);
    caller.answers().take_while(|answer| answer.recipient() != last).collect()
}

/// Makes requests, and says how many were not told to wait.
fn admitted_of(crowd: &mut Caller, requests: usize) -> usize {
    let batch = |_| {
        (0..BATCH).for_each(|_| _ = crowd.request(Service::Rc, PORT, &[]));
        let waits = prompt_answers(crowd);
        assert!(waits.iter().all(|answer| matches!(answer, Message::Receipt(_))));
        BATCH - waits.len()
    };
    (0..requests / BATCH).map(batch).sum()
}

fn connections() {
    const BACKLOG: usize = 1 << 10;
    const CONNECTIONS: usize = 1 << 16;
    let (host, mut server) = start_hoard();
    let mut crowd = Caller::new(&host, 0);
    assert_eq!(admitted_of(&mut crowd, 4 * BACKLOG), BACKLOG);

    server.close_input();
    let mut admitted = BACKLOG;
    server.wait_until("is full", |server| {
        admitted += admitted_of(&mut crowd, 2 * BACKLOG);
        server.output().contains("full")
    });
    assert_eq!(admitted + admitted_of(&mut crowd, BACKLOG), CONNECTIONS);
    assert!(!server.has_ended());
}

fn early_requests() {
    const ROOM: usize = 1 << 10;
    const UNUSED_PORT: u16 = 9;
    let (host, _server) = start_hoard();
    let helper = host.helper().unwrap();
    cap_private_memory(&host, helper.as_raw_pid().cast_unsigned(), 16);
    let [mut crowd, mut witness] = [0, 1].map(|number| Caller::new(&host, number));
    // On a busy machine the first may have left before the last has come.
    wait_until("one request too many is rejected before those that wait", || {
        for count in 1..ROOM {
            crowd.request(Service::Rc, UNUSED_PORT, &[]);
            if count % BATCH == 0 {
                prompt_answers(&mut witness);
            }
        }
        let [last, excess] = [(); 2].map(|()| witness.request(Service::Rc, UNUSED_PORT, &[]));
        let mut answers = prompt_answers(&mut witness);
        let prompt: Vec<_> = answers.iter().map(Message::recipient).collect();
        answers.extend(witness.answers().take(2 - prompt.len()));
        assert!(answers.iter().all(|answer| matches!(answer, Message::Reject(_))));
        assert!(answers.iter().any(|answer| answer.recipient() == last));
        prompt == [excess]
    });
    assert_eq!(host.helper(), Some(helper));
}

fn gids() {
    let host = Host::loopback_only();
    let addresses = "for n in $(seq 300); do echo address add 2001:db8::$n dev lo nodad; done";
    host.root(&format!("sh -ec '{addresses} | ip -batch -'")).finish();
    assert_eq!(host.verbs("ibv_devinfo -v").finish().matches("GID[").count(), 120 + 4);
}
