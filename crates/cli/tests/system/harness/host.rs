//! A host: network, mount and host name namespaces, and the processes in them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tempfile::TempDir;

use super::{CHECK_VARIABLE, Process, WEAK_ORDER_VARIABLE, is_valgrind_wanted, stage};

const AS_NOBODY: &str = "--reuid 65534 --regid 65534 --clear-groups";
const IN_USER_NAMESPACE: &str = "unshare --user --map-current-user --keep-caps";
const WITHOUT_CAPABILITIES: &str = "--ambient-caps -all --inh-caps -all";
const VALGRIND: &str = "valgrind -q --fair-sched=yes --error-exitcode=9 --leak-check=full \
                        --show-leak-kinds=definite --errors-for-leak-kinds=definite";

/// How to tell that a server is ready for its client.
#[derive(Clone, Copy, Debug)]
pub enum Listener {
    Tcp(u16),
    /// The connection manager's port.
    Cm(u16),
}

/// Dropping it kills every process on it.
///
/// Commands are split into words as a shell would, and nothing in them is expanded.
pub struct Host {
    /// Keeps the namespaces alive, and ends with this process at the latest.
    anchor: Child,
    directory: TempDir,
    pub ipv4: Ipv4Addr,
    pub ipv6: Ipv6Addr,
    /// Device options for every [`Self::verbs`] program.
    pub options: String,
    /// For those of them that the tests have compiled.
    pub uses_valgrind: bool,
}

impl Host {
    /// Whether this process can make hosts. Where a user namespace is all that it lacks, the test
    /// program starts again inside one, and this does not return.
    pub fn become_possible() -> bool {
        let works = |prefix| {
            let probe =
                format!("{prefix} unshare --net --mount --uts sh -ec '{}'", set_up("probe"));
            command(&probe).output().is_ok_and(|output| output.status.success())
        };
        if works("") {
            return true;
        }
        if !geteuid().is_root() && works(IN_USER_NAMESPACE) {
            let mut again = command(IN_USER_NAMESPACE);
            again
                .arg(env::current_exe().unwrap())
                .args(env::args_os().skip(1))
                .envs(env::vars_os());
            panic!("cannot start the tests again: {}", again.exec());
        }
        false
    }

    /// `network` is a command that runs its arguments in the host's network namespace.
    pub(super) fn new(network: &str, name: &str, ipv4: Ipv4Addr, ipv6: Ipv6Addr) -> Self {
        let script = format!("{}; echo ready; exec cat", set_up(name));
        let mut anchor = command(&format!("{network} unshare --mount --uts sh -ec '{script}'"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let ready = BufReader::new(anchor.stdout.take().unwrap()).lines().next();
        assert!(ready.is_some(), "cannot make the namespaces of {name}");
        Self {
            anchor,
            directory: stage::scratch(),
            ipv4,
            ipv6,
            options: String::new(),
            uses_valgrind: is_valgrind_wanted(),
        }
    }

    /// Starts a program under `softrdma run`.
    pub fn verbs(&self, program: &str) -> Process {
        self.verbs_with("", program)
    }

    pub fn verbs_with(&self, options: &str, program: &str) -> Process {
        let options = format!("{} {options}", self.options);
        // Valgrind has no `userfaultfd`, and cannot share a process with AddressSanitizer.
        let is_possible = !options.contains("--share-pages") && !program.contains("sanitized");
        let is_wrapped = self.uses_valgrind && is_possible && stage::is_compiled(program);
        let wrapper = if is_wrapped { VALGRIND } else { "" };
        self.user(&format!("softrdma run {options} -- {wrapper} {program}"))
    }

    /// Starts a program as a user who has no privileges and no home.
    pub fn user(&self, program: &str) -> Process {
        let privileges = if geteuid().is_root() { AS_NOBODY } else { WITHOUT_CAPABILITIES };
        Process::start(program, self.command(privileges, program))
    }

    /// As the same user, with the right to make interfaces.
    pub fn network_administrator(&self, program: &str) -> Process {
        if !geteuid().is_root() {
            return self.root(program);
        }
        let privileges = format!("{AS_NOBODY} --inh-caps +net_admin --ambient-caps +net_admin");
        Process::start(program, self.command(&privileges, program))
    }

    /// Some machines keep a device from users. This changes only the host's own view.
    pub fn open_to_users(&self, device: &str) {
        if geteuid().is_root() {
            let script = format!(
                "[ $(stat -c %a {device}) = 666 ] && exit; cp -a {device} /dev/shm/node
                 chmod 666 /dev/shm/node; mount --bind /dev/shm/node {device}; rm /dev/shm/node"
            );
            self.root(&format!("sh -ec '{script}'")).finish();
        }
    }

    pub fn root(&self, program: &str) -> Process {
        Process::start(program, self.command("", program))
    }

    /// The working and temporary directory of the host's programs.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Starts a server under `softrdma run`, and waits until it listens.
    #[track_caller]
    pub fn serve(&self, program: &str, listener: Listener) -> Process {
        let mut server = self.verbs(program);
        server.wait_until("listens", |_| self.has(listener));
        server
    }

    pub fn has(&self, listener: Listener) -> bool {
        match listener {
            Listener::Tcp(port) => {
                !self.root(&format!("ss -Hltn sport {port}")).finish().is_empty()
            }
            Listener::Cm(port) => {
                let device = self.device();
                device["listeners"].as_array().unwrap().iter().any(|entry| entry["port"] == port)
            }
        }
    }

    /// What `softrdma devices --json` says of the device.
    pub fn device(&self) -> serde_json::Value {
        let listing = self.user("softrdma devices --json").finish();
        listing.parse::<serde_json::Value>().unwrap()["devices"][0].take()
    }

    /// Runs `action` in the host's network. A socket that it opens stays there.
    pub fn enter<T: Send>(&self, action: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(format!("/proc/{}/ns/net", self.id())).unwrap();
        let inside = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            action()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    /// Every process that was started on this host, and their descendants.
    pub fn processes(&self) -> Vec<Pid> {
        // The host name's namespace, because a host may share its network with Linux guests.
        let namespace_of = |id: u32| fs::read_link(format!("/proc/{id}/ns/uts")).ok();
        let Some(ours) = namespace_of(self.id()) else { return Vec::new() };
        (fs::read_dir("/proc").unwrap())
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter(|&id| id != self.id() && namespace_of(id).as_ref() == Some(&ours))
            .filter_map(|id| Pid::from_raw(id.cast_signed()))
            .collect()
    }

    pub fn helper(&self) -> Option<Pid> {
        let name = |process: &Pid| fs::read(format!("/proc/{process}/comm"));
        self.processes().into_iter().find(|it| name(it).is_ok_and(|it| it == b"softrdma-helper\n"))
    }

    /// A process id that `ip` and `nsenter` take for this host.
    pub fn id(&self) -> u32 {
        self.anchor.id()
    }

    fn command(&self, privileges: &str, program: &str) -> Command {
        let (id, directory) = (self.id(), self.directory().display());
        let mut command = command(&format!(
            "nsenter --target {id} --net --mount --uts env --chdir {directory} \
             setpriv {privileges} --pdeathsig KILL -- {program}"
        ));
        command.env("PATH", stage::search_path());
        command.env("HOME", "/nonexistent").env("TMPDIR", self.directory());
        command.envs(
            env::vars_os()
                .filter(|(name, _)| name == CHECK_VARIABLE || name == WEAK_ORDER_VARIABLE),
        );
        command
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        for process in self.processes() {
            kill_process(process, Signal::KILL).ok();
        }
        // Waiting closes the anchor's input, which ends it.
        self.anchor.wait().ok();
    }
}

fn set_up(name: &str) -> String {
    format!(
        "mount -t sysfs sysfs /sys; mount -t tmpfs tmpfs /dev/shm; hostname {name}; ip link set lo up"
    )
}

fn command(line: &str) -> Command {
    let words = shlex::split(line).unwrap_or_else(|| panic!("bad quotes in {line}"));
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env_clear().env("PATH", stage::SYSTEM_PATH);
    command
}
