//! A private host for each test, and the things that tests do in it.

use std::io::{BufRead, BufReader, Read};
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::RecvFlags;
use rustix::process::{Pid, Signal, kill_process};
use softrdma_host::{HelperProgram, HostStatus, Membership, Slot, addresses, status};
use softrdma_os::PrivateFd;
use softrdma_wire::{Body, Flow, Headers, Icrc, Packet, Psn, Qpn, ROCE_PORT, Service};

pub const ADDRESS: &str = "127.0.0.1";
const ROLE: &str = "HOST_TEST_ROLE";
const TIMEOUT: Duration = Duration::from_secs(30);

/// Runs `test` in user, network and PID namespaces of its own, which end with it.
pub fn isolated(test: impl FnOnce()) {
    match env::var(ROLE).as_deref() {
        Ok("test") => test(),
        Ok(_) => be_a_member(),
        Err(_) => {
            // The shell stays as process 1, to reap orphans.
            let init = ["sh", "-ec", r#"ip link set lo up; "$@"; exit"#, "init"];
            let unshare = ["-Urnpf", "--mount-proc", "--kill-child"];
            let output = this_test("test", &[&unshare[..], &init].concat()).output().unwrap();
            let text =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(output.status.success() && text.contains("1 passed"), "{text}");
        }
    }
}

fn this_test(role: &str, unshare: &[&str]) -> Command {
    let mut command = Command::new("unshare");
    command.args(unshare).arg(env::current_exe().unwrap()).env(ROLE, role);
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    command
}

fn be_a_member() {
    let member = Member::on(ADDRESS);
    eprintln!("{}", member.slot());
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

/// Another process that has a socket on [`ADDRESS`] and never reads it, and its slot's number.
pub fn member_process(unshare: &[&str]) -> (Child, u16) {
    let mut command = this_test("member", unshare);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let line = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    (child, line.parse().expect(&line))
}

pub struct Member {
    pub socket: PrivateFd,
    pub membership: Membership,
}

impl Member {
    pub fn on(ip: &str) -> Self {
        let mut membership = join();
        let is_taken = |error: &softrdma_host::HostError| {
            matches!(error, softrdma_host::HostError::PortTaken(_))
        };
        let socket =
            softrdma_host::until_port_is_free(is_taken, || membership.socket(&address(ip)));
        Self { socket: socket.unwrap(), membership }
    }

    pub fn slot(&self) -> Slot {
        self.membership.slot()
    }

    pub fn receive(&self) -> Vec<u8> {
        assert!(readable(&self.socket, TIMEOUT), "nothing came to slot {}", self.slot());
        let mut buffer = vec![0; 1 << 16];
        let (length, _) = rustix::net::recv(&self.socket, &mut buffer, RecvFlags::empty()).unwrap();
        buffer.truncate(length);
        buffer
    }

    pub fn await_helpers_death(&self) {
        assert!(readable(&self.membership, TIMEOUT));
    }
}

pub fn join() -> Membership {
    Membership::join(HelperProgram::CurrentExe).unwrap()
}

pub fn address(ip: &str) -> softrdma_host::HostAddress {
    addresses(Some(ip.parse().unwrap())).unwrap().remove(0)
}

pub fn readable(descriptor: impl AsFd, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).unwrap();
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&timeout)).unwrap() == 1
}

pub struct Sender {
    pub socket: UdpSocket,
    ip: IpAddr,
}

impl Sender {
    pub fn to(ip: &str) -> Self {
        let host = address(ip);
        let mut local = std::net::SocketAddr::new(host.ip, 0);
        if let std::net::SocketAddr::V6(local) = &mut local {
            local.set_scope_id(host.interface_index);
        }
        let socket = UdpSocket::bind(local).unwrap();
        local.set_port(ROCE_PORT);
        socket.connect(local).unwrap();
        Self { socket, ip: host.ip }
    }

    pub fn packet(&self, destination: Qpn) -> Vec<u8> {
        let body = Body::Send(Default::default());
        let headers = Headers::new(Service::Rc, destination, Psn::new(7), body);
        let mut bytes = Packet { headers, payload: b"some payload" }.to_bytes();
        let source_port = self.socket.local_addr().unwrap().port();
        let flow = Flow { source: self.ip.into(), destination: self.ip.into(), source_port };
        Icrc::new(&flow, bytes.len() as u16).write_icrc(&mut bytes, 0);
        bytes
    }

    pub fn send(&self, bytes: &[u8]) {
        self.socket.send(bytes).unwrap();
    }

    /// Checks that each member is the one to get the packets for its first and last queue pair.
    pub fn reaches<'a>(&self, members: impl IntoIterator<Item = &'a Member>) {
        for member in members {
            for index in [0, Slot::QPS as u16 - 1] {
                let packet = self.packet(member.slot().qpn(index));
                self.send(&packet);
                assert_eq!(member.receive(), packet);
            }
        }
    }
}

/// The running helpers. This PID namespace holds only what the test started.
pub fn helpers() -> Vec<Pid> {
    let helper = |entry: std::io::Result<fs::DirEntry>| {
        let stat = fs::read_to_string(entry.ok()?.path().join("stat")).ok()?;
        let (id, rest) = stat.split_once(" (softrdma-helper) ")?;
        Pid::from_raw(id.parse().ok()?).filter(|_| !rest.starts_with('Z'))
    };
    fs::read_dir("/proc").unwrap().filter_map(helper).collect()
}

pub fn the_helper() -> Pid {
    let [helper] = helpers()[..] else { panic!("helpers: {:?}", helpers()) };
    helper
}

pub fn kill_helper() {
    kill_process(the_helper(), Signal::KILL).unwrap();
    eventually(helpers, vec![]);
}

pub fn host_status() -> HostStatus {
    status().unwrap().expect("a helper")
}

#[track_caller]
pub fn eventually<T: PartialEq + std::fmt::Debug>(look: impl Fn() -> T, expected: T) {
    let deadline = Instant::now() + TIMEOUT;
    while look() != expected && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(2));
    }
    assert_eq!(look(), expected);
}

pub fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success());
}
