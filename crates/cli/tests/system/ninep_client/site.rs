//! A server with an export, and a host for its clients.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Signal, geteuid};

use crate::harness::{Host, HostPair, Listener, Process, Setting};

/// What a mount needs, with `more`.
pub fn needs<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&["/dev/fuse", "fusermount3"], more].concat()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Server {
    Rdma(Setting),
    Tcp,
    Diod,
}

impl Server {
    pub const LOCAL: Self = Self::Rdma(Setting::Local);

    pub fn name(self) -> String {
        match self {
            Self::Rdma(setting) => setting.name(),
            Self::Tcp => "tcp".into(),
            Self::Diod => "diod".into(),
        }
    }
}

pub struct Site {
    pub server: Process,
    pub server_command: String,
    pair: HostPair,
    pub address: String,
    /// For every client command.
    pub options: String,
    pub export: PathBuf,
}

impl Site {
    pub fn new(kind: Server) -> Self {
        Self::with_options(kind, "")
    }

    /// `options` are for the devices of both ends.
    pub fn with_options(kind: Server, options: &str) -> Self {
        let setting = if let Server::Rdma(setting) = kind { setting } else { Setting::Local };
        let pair = HostPair::new(setting).with_options(options);
        let (host, export) = (pair.server(), pair.server().directory().join("export"));
        shell(host, "mkdir export").finish();
        // diod drops a client whose address has no name.
        let ip = if kind == Server::Diod { [127, 0, 0, 1].into() } else { pair.gid_address() };
        let place = export.display();
        let serve = format!("softrdma 9p serve {place} --listen {ip} {}", host.options);
        let (command, port, options) = match kind {
            Server::Rdma(_) => (serve, 5640, pair.client().options.clone()),
            // No device has this name, so a client fails if it opens one.
            Server::Tcp => (format!("{serve} --tcp {ip}:7564"), 7564, "--tcp --device none".into()),
            Server::Diod => (
                // As under systemd. Otherwise a client that is killed, or waits in vain, ends diod.
                format!(
                    "env --ignore-signal=PIPE diod -f -n -N -c /dev/null -L stderr -l {ip}:7564 -e {place}"
                ),
                7564,
                format!("--tcp --aname {place}"),
            ),
        };
        let mut server = start(host, &command);
        match kind {
            Server::Diod => server.wait_until("listens", |_| host.has(Listener::Tcp(port))),
            _ => server.wait_for_output("listening"),
        }
        let address = std::net::SocketAddr::new(ip, port).to_string();
        Self { server, server_command: command, pair, address, options, export }
    }

    pub fn kill_server(&mut self) {
        self.server.signal(Signal::KILL);
        self.server.wait();
    }

    /// Starts our own server again.
    pub fn start_server(&mut self) {
        self.server = start(self.server_host(), &self.server_command);
        self.server.wait_for_output("listening");
    }

    pub fn host(&self) -> &Host {
        self.pair.client()
    }

    pub fn server_host(&self) -> &Host {
        self.pair.server()
    }

    pub fn mount(&self, place: &str) -> Process {
        mount(self.host(), &format!("{} {}", self.address, self.options), place)
    }

    /// Runs a script on the client's host. `$url`, `$options` and `$export` describe the server.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let (Self { address, options, .. }, export) = (self, self.export.display());
        let settings = format!("url=9p://{address} options='{options}' export={export}");
        shell(self.host(), &format!("{settings}\n{script}")).finish()
    }
}

/// As a user without privileges. In a user namespace, fusermount3 could not give any back.
pub fn start(host: &Host, command: &str) -> Process {
    if geteuid().is_root() { host.user(command) } else { host.root(command) }
}

pub fn shell(host: &Host, script: &str) -> Process {
    start(host, &format!("bash -eo pipefail -c {}", shlex::try_quote(script).unwrap()))
}

pub fn root_shell(host: &Host, script: &str) -> Process {
    host.root(&format!("bash -ec {}", shlex::try_quote(script).unwrap()))
}

pub fn mount(host: &Host, arguments: &str, place: &str) -> Process {
    host.open_to_users("/dev/fuse");
    shell(host, &format!("mkdir -p {place}")).finish();
    let mut mount = start(host, &format!("softrdma 9p mount {arguments} {place}"));
    mount.wait_for_output("mounted");
    mount
}

pub fn is_mounted(host: &Host) -> bool {
    fs::read_to_string(format!("/proc/{}/mounts", host.id())).unwrap().contains("/mnt fuse")
}
