//! The soak's processes: on one host two servers of each kind, and on both hosts their clients.
//!
//! Every client connects to every server. A connection between two processes that are spared is a
//! *bystander*, and shares its device with connections whose other ends stop and die.

use std::collections::VecDeque;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs, thread};

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::stores::{DISK_BYTES, MOUNT_FILES, Service, TARGET};
use super::worker::{self, Progress, Role};
use crate::harness::{Host, Network, Process, c_program, compile, publish, wait_until};
use crate::ipoib::lan::ipv4;
use crate::ninep_client::site;
use crate::steady::UNMAPPING;
use crate::tools::SIDE_CHANNEL;

const SERVERS_HOST: usize = 0;
/// Its programs always lose packets.
const FAR_HOST: usize = 1;
const FAR_FAULTS: &str = "drop 0.5%, duplicate 0.5%, reorder 0.5%, corrupt 0.5%";
/// The system back end on our own libraries, so that the C interface is soaked too.
const THROUGH_C: &str = "softrdma run -- env SOFTRDMA_DEVICE=system:soft0";
const NOTES_KEPT: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    Spared,
    Struck,
}

pub struct Member {
    pub name: String,
    pub fate: Fate,
    pub process: Process,
    host: usize,
    command: String,
    part: Part,
}

#[derive(PartialEq)]
enum Part {
    Server(Service),
    /// With where it reports.
    Client(PathBuf),
    /// One end of the IPoIB link between the hosts.
    Interface,
}

impl Member {
    /// Rules that undo any others.
    pub fn usual_faults(&self) -> &'static str {
        if self.host == FAR_HOST { FAR_FAULTS } else { "clear" }
    }

    pub fn serves(&self, service: Service) -> bool {
        self.part == Part::Server(service)
    }

    fn report(&self) -> Option<&Path> {
        if let Part::Client(report) = &self.part { Some(report) } else { None }
    }

    fn progress(&self) -> Vec<Progress> {
        self.report().map_or(Vec::new(), worker::read_report)
    }
}

pub struct Cast {
    pub members: Vec<Member>,
    /// What clients had verified before they were restarted.
    earlier_bytes: u64,
    /// The latest blows, for when something fails.
    notes: VecDeque<String>,
    network: Network,
}

impl Cast {
    pub fn start() -> Self {
        let network = Network::new(2);
        for host in &network.hosts {
            host.user("mkdir data").finish();
            host.open_to_users("/dev/net/tun");
        }
        let mut cast =
            Self { members: Vec::new(), earlier_bytes: 0, notes: VecDeque::new(), network };
        let program = publish(env::current_exe().unwrap().to_str().unwrap());
        for fate in [Fate::Spared, Fate::Struck] {
            cast.add_servers(&program, fate);
        }
        for (host, fate) in [(SERVERS_HOST, Fate::Spared), (FAR_HOST, Fate::Struck)] {
            let faults = if host == FAR_HOST { FAR_FAULTS } else { "" };
            let command =
                format!("env SOFTRDMA_FAULT='{faults}' softrdma ipoib ib0 --ip {}/24", ipv4(host));
            cast.add(format!("{fate:?} IPoIB node"), fate, host, command, Part::Interface);
        }
        let clients = [
            ("local", Fate::Spared, SERVERS_HOST, ""),
            ("far-c", Fate::Spared, FAR_HOST, THROUGH_C),
            ("local", Fate::Struck, SERVERS_HOST, ""),
            ("local-c", Fate::Struck, SERVERS_HOST, THROUGH_C),
            ("far", Fate::Struck, FAR_HOST, ""),
        ];
        for (number, (name, fate, host, launcher)) in clients.into_iter().enumerate() {
            let report = cast.network.hosts[host].directory().join(format!("data/{number}.json"));
            let servers = cast.servers_host().ipv4;
            let is_local = host == SERVERS_HOST;
            let role = Role::Client { number, fate, servers, is_local, report: report.clone() };
            let faults = if host == FAR_HOST { FAR_FAULTS } else { "" };
            let command =
                format!("env SOFTRDMA_FAULT='{faults}' {launcher} {program} {}", role.arguments());
            cast.add(format!("{fate:?} {name} client"), fate, host, command, Part::Client(report));
        }
        cast
    }

    fn add_servers(&mut self, program: &str, fate: Fate) {
        let data = format!("data/{fate:?}");
        let host = self.servers_host();
        let (mount_point, ip) = (Service::Mount.path(fate), host.ipv4);
        let directories = format!("mkdir -p {data}/{MOUNT_FILES} {mount_point}");
        host.user(&format!(
            "sh -ec '{directories}; truncate -s {DISK_BYTES} {data}.img {data}.stable'"
        ))
        .finish();
        host.open_to_users("/dev/fuse");
        let library = compile("stable_copy.so", "cc -shared -fPIC stable_copy.c");
        let volatile = match fate {
            Fate::Spared => String::new(),
            Fate::Struck => format!("env LD_PRELOAD={library} STABLE_COPY={data}.stable"),
        };
        for service in Service::ALL {
            let at = service.address(ip, fate);
            let command = match service {
                Service::Verbs => format!("{program} {}", Role::Server(at).arguments()),
                Service::Iser => {
                    format!(
                        "{volatile} softrdma iser serve {data}.img --listen {at} --target {TARGET}"
                    )
                }
                Service::NineP => format!("softrdma 9p serve {data} --listen {at}"),
                Service::Nbd => {
                    let (target, socket) = (Service::Iser.address(ip, fate), service.path(fate));
                    format!("softrdma iser nbd iser://{target}/{TARGET}/0 --socket {socket}")
                }
                Service::Mount => {
                    format!("softrdma 9p mount {} {mount_point}", Service::NineP.address(ip, fate))
                }
            };
            self.add(
                format!("{fate:?} {service:?} server"),
                fate,
                SERVERS_HOST,
                command,
                Part::Server(service),
            );
        }
    }

    fn add(&mut self, name: String, fate: Fate, host: usize, command: String, part: Part) {
        let process = launch(&self.network.hosts[host], &command, &part);
        self.members.push(Member { name, fate, process, host, command, part });
    }

    pub fn servers_host(&self) -> &Host {
        &self.network.hosts[SERVERS_HOST]
    }

    pub fn note(&mut self, blow: String) {
        self.notes.push_front(blow);
        self.notes.truncate(NOTES_KEPT);
    }

    /// The processes that last from start to end.
    pub fn spared(&self) -> impl Iterator<Item = (&str, u32)> {
        let members = self.members.iter().filter(|member| member.fate == Fate::Spared);
        let helper = self.network.hosts[FAR_HOST].helper().expect("the far helper has died");
        (members.map(|member| (&*member.name, member.process.id())))
            .chain([("Far helper", helper.as_raw_pid().cast_unsigned())])
    }

    /// Has `victim`, or if that is a server one of its clients, work without pauses for a moment.
    pub fn sprint(&self, victim: usize, random: &mut StdRng) {
        let is_client = |member: &&Member| member.report().is_some();
        let any = self.members.iter().filter(is_client).choose(random);
        let client = Some(&self.members[victim]).filter(is_client).or(any).unwrap();
        client.process.signal(Signal::USR1);
    }

    pub fn fault(&self, victim: usize, rules: &str) {
        let Member { host, process, .. } = &self.members[victim];
        let command = format!("softrdma fault {} {rules}", process.id());
        self.network.hosts[*host].user(&command).finish();
    }

    pub fn restart(&mut self, victim: usize, signal: Signal) {
        end(&mut self.members[victim], signal);
        self.start_again(victim);
    }

    /// The target comes back without the writes that it had not flushed.
    pub fn cut_power(&mut self, target: usize) {
        end(&mut self.members[target], Signal::KILL);
        let file = |suffix| self.servers_host().directory().join(format!("data/Struck.{suffix}"));
        fs::copy(file("stable"), file("img")).unwrap();
        self.start_again(target);
    }

    pub fn unmap_registered_memory(&self) {
        let (host, program) = (self.servers_host(), c_program("steady"));
        let server = host.serve(&format!("{program} {UNMAPPING}"), SIDE_CHANNEL);
        Process::finish_both(
            server,
            self.network.hosts[FAR_HOST].verbs(&format!("{program} -s {} {UNMAPPING}", host.ipv4)),
        );
    }

    pub fn struck(&self, service: Service) -> usize {
        self.members.iter().position(|it| it.fate == Fate::Struck && it.serves(service)).unwrap()
    }

    fn start_again(&mut self, victim: usize) {
        let member = &mut self.members[victim];
        self.earlier_bytes += member.progress().iter().map(|it| it.bytes).sum::<u64>();
        let host = &self.network.hosts[member.host];
        if member.serves(Service::Mount) {
            // It fails if the mount has ended in good order.
            site::start(host, &format!("fusermount3 -uz {}", Service::Mount.path(member.fate)))
                .wait();
        }
        member.process = launch(host, &member.command, &member.part);
    }

    pub fn wait_until_all_advance(&mut self) {
        self.wait_for_rounds(|_| true);
        let ping =
            format!("ping -n -c 3 -w 5 -i 0.01 -s 30000 -p 0123456789abcd {}", ipv4(FAR_HOST));
        wait_until("IPoIB carries packets", || {
            let mut ping = self.servers_host().root(&ping);
            let is_answered = ping.wait().success();
            assert!(!ping.output().contains("wrong data"), "{}", ping.output());
            is_answered
        });
    }

    pub fn wait_until_bystanders_advance(&mut self) {
        self.wait_for_rounds(|connection| connection.is_bystander);
    }

    /// Two, because the first may have ended before the blow.
    fn wait_for_rounds(&mut self, is_chosen: impl Fn(&Progress) -> bool) {
        let before: Vec<_> = self.members.iter().map(Member::progress).collect();
        for (member, before) in self.members.iter_mut().zip(before) {
            let Part::Client(report) = &member.part else { continue };
            for (index, before) in before.iter().enumerate().filter(|(_, it)| is_chosen(it)) {
                member.process.wait_until(&format!("advances on {}", before.name), |_| {
                    worker::read_report(report)[index].rounds >= before.rounds + 2
                });
            }
        }
    }

    /// Ends everything in good order, after which nothing may be left.
    pub fn finish(&mut self) {
        for member in self.members.iter_mut().rev() {
            end(member, Signal::TERM);
        }
        for host in &self.network.hosts {
            wait_until("no process is left", || host.processes().is_empty());
            let names = |place: &str| host.root(&format!("ls -A {place}")).finish();
            assert_eq!(names("/dev/shm"), "", "left in shared memory");
            // `softrdma run` keeps its libraries there, once for each user.
            let temporary = names(".");
            let others = temporary.lines().filter(|name| *name != "data").collect::<Vec<_>>();
            let is_cache = |name: &str| {
                name.strip_prefix("softrdma-").is_some_and(|user| user.parse::<u32>().is_ok())
            };
            assert!(matches!(others[..], [name] if is_cache(name)), "left in TMPDIR: {others:?}");
            assert_eq!(host.root("ss -Hanxu").finish(), "", "sockets are left");
        }
    }
}

impl fmt::Display for Cast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = self.earlier_bytes;
        for member in &self.members {
            for Progress { name, rounds, connections, slowest, bytes: own, .. } in member.progress()
            {
                bytes += own;
                if member.fate == Fate::Spared {
                    let figures = format!("{rounds} rounds, {connections} connections");
                    writeln!(f, "{} to {name}: {figures}, slowest {slowest:.2?}", member.name)?;
                }
            }
        }
        writeln!(f, "{} MiB were read back and compared", bytes >> 20)
    }
}

impl Drop for Cast {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the last blows, latest first: {:#?}", self.notes);
        }
    }
}

fn launch(host: &Host, command: &str, part: &Part) -> Process {
    let (mut process, greeting) = match part {
        Part::Client(_) => (host.user(command), worker::STARTED),
        Part::Interface => (host.network_administrator(command), "ib0 is up"),
        Part::Server(Service::Mount) => (site::start(host, command), "mounted"),
        Part::Server(_) => (host.user(command), "listening"),
    };
    process.wait_for_output(greeting);
    process
}

/// Fails if it had ended by itself, or a thread of it has.
fn end(member: &mut Member, signal: Signal) {
    member.process.signal(signal);
    let status = member.process.wait();
    let is_service = !matches!(member.part, Part::Client(_) | Part::Server(Service::Verbs));
    match is_service && signal == Signal::TERM {
        true => assert!(status.success(), "{} ended with {status}", member.name),
        false => assert_eq!(status.signal(), Some(signal.as_raw()), "{}", member.name),
    }
    assert!(!member.process.output().contains("panicked"), "{} panicked", member.name);
}
