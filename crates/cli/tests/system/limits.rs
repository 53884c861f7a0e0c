//! Crowds past the services' limits, while each server's memory is capped.

pub mod caller;
mod deadlines;
mod host;
mod initiator;
pub mod metrics;
mod ninep;
mod storage;
mod verbs;

use std::io::{Read, Write};
use std::iter;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;

use rustix::process::geteuid;
use softrdma_iscsi::pdu::{LoginRequest, Stage};

use crate::commands::assert_fails;
use crate::harness::{Host, Process, Suite, TIMEOUT, wait_until};
use crate::iser_target::{self, TARGET};

const CROWD: usize = 500;

pub fn register(suite: &mut Suite) {
    host::register(suite);
    verbs::register(suite);
    suite.add("limits::iser_sessions_and_connections", &["prlimit"], iser);
    storage::register(suite);
    deadlines::register(suite);
    suite.add("limits::ninep_clients", &["prlimit"], ninep);
    ninep::register(suite);
    metrics::register(suite);
}

/// The kernel refuses more private memory, with the threads' stacks. That leaves out registered
/// buffers, which are shared, so the resident size is checked too, when `process` is dropped.
/// It must still run then.
pub fn cap_memory(host: &Host, process: &Process, mebibytes: usize) {
    // The cap would count Valgrind's own memory.
    if !process.is_under_valgrind() {
        cap_private_memory(host, process.id(), mebibytes);
        process.bound_memory_growth(mebibytes << 20);
    }
}

fn cap_private_memory(host: &Host, id: u32, mebibytes: usize) {
    let is_ours = std::fs::metadata(format!("/proc/{id}")).unwrap().uid() == geteuid().as_raw();
    let as_its_owner = if is_ours { Host::root } else { Host::user };
    as_its_owner(host, &format!("prlimit --pid {id} --data={}", mebibytes << 20)).finish();
}

fn connect(host: &Host, port: u16) -> TcpStream {
    let stream = host.enter(|| TcpStream::connect(("127.0.0.1", port))).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

fn has_ended(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    !stream.peek(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

fn still_open(crowd: &[TcpStream]) -> usize {
    crowd.iter().filter(|stream| !has_ended(stream)).count()
}

/// The connection, and the login's status class and detail.
pub fn log_in(host: &Host, number: u8) -> (TcpStream, [u8; 2]) {
    log_in_with(host, number, &format!("InitiatorName=a\0TargetName={TARGET}\0"))
}

fn log_in_with(host: &Host, number: u8, keys: &str) -> (TcpStream, [u8; 2]) {
    let mut keys = keys.as_bytes().to_vec();
    keys.resize(keys.len().next_multiple_of(4), 0);
    let (stage, next_stage, isid) = (Stage::OPERATIONAL, Stage::FULL_FEATURE, [number; 6]);
    let login = LoginRequest { transits: true, stage, next_stage, isid, ..Default::default() };
    let (mut stream, mut response) = (connect(host, 3260), [0; 48]);
    stream.write_all(&[&login.encode(keys.len())[..], &keys].concat()).unwrap();
    stream.read_exact(&mut response).unwrap();
    let length = softrdma_iscsi::pdu::Lengths::of(&response).data;
    stream.read_exact(&mut vec![0; length.next_multiple_of(4)]).unwrap();
    (stream, [response[36], response[37]])
}

fn iser() {
    const OUT_OF_RESOURCES: [u8; 2] = [3, 2];
    let host = Host::loopback_only();
    host.user("truncate -s 1M disk").finish();
    let target = iser_target::serve(&host, "disk --max-sessions 2");
    // The crowd's stacks alone would take twice as much.
    cap_memory(&host, &target, 512);

    let [first, second, third] = [1, 2, 3].map(|number| log_in(&host, number));
    assert_eq!([first.1, second.1, third.1], [[0, 0], [0, 0], OUT_OF_RESOURCES]);
    let copy = format!("softrdma iser copy iser://127.0.0.1/{TARGET}/0 copy");
    assert_fails(host.user(&copy), "out of resources");

    let silent: Vec<_> = iter::repeat_with(|| connect(&host, 3260)).take(CROWD).collect();
    wait_until("all but the spare connections are closed", || still_open(&silent) <= 64);
    drop(first);
    wait_until("the crowd keeps nobody out", || host.user(&copy).wait().success());
}

fn ninep() {
    let host = Host::loopback_only();
    let mut server = host.user("softrdma 9p serve . --tcp 127.0.0.1:5641 --max-clients 4");
    server.wait_for_output("listening on");
    cap_memory(&host, &server, 128);

    let silent: Vec<_> = iter::repeat_with(|| connect(&host, 5641)).take(CROWD).collect();
    wait_until("all but four are refused", || still_open(&silent) == 4);
    assert_fails(host.user("softrdma 9p ls 9p://127.0.0.1/"), "rejected");
    drop(silent);
    let list = || host.user("softrdma 9p ls 9p://127.0.0.1/").wait().success();
    wait_until("there is room again", list);
}
