//! Linux's Soft-RoCE, in a virtual machine that all tests share (see `tests/linux-peer`).

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

use super::{Host, Listener, Process, project_file};

static WAS_STARTED: AtomicBool = AtomicBool::new(false);

/// The guest, and a host on its network.
pub struct Linux {
    pub host: Host,
    /// The index of the guest's GID that matches the host's GID 0.
    pub gid: u8,
}

impl Linux {
    pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

    /// The file that a test of Linux needs. `linux-peer prepare` makes it.
    pub fn image() -> String {
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"));
        cache.join("linux-peer/image-6.12/vmlinuz").display().to_string()
    }

    /// Boots the guest, unless it is up.
    pub fn up() -> Self {
        WAS_STARTED.store(true, Ordering::Relaxed);
        linux_peer(&["up", "a"]).finish();
        let (ipv4, ipv6) =
            (Ipv4Addr::new(192, 0, 2, 1), Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));
        let host =
            Host::new(&format!("nsenter --net=/run/netns/{}", namespace()), "host", ipv4, ipv6);
        Self { host, gid: 1 }
    }

    pub fn over_ipv6(mut self) -> Self {
        self.host.options = format!("--address {}", self.host.ipv6);
        self.gid = 2;
        self
    }

    pub fn start(&self, script: &str) -> Process {
        linux_peer(&["guest", "a", "--", script])
    }

    /// Runs one of `tests/linux-peer/recipes`, with its arguments.
    pub fn recipe(&self, words: &[&str]) -> Process {
        rig_script(&format!("recipes/{}", words[0]), &words[1..])
    }

    #[track_caller]
    pub fn serve(&self, script: &str, listener: Listener) -> Process {
        let (list, port) = match listener {
            Listener::Tcp(port) => ("ss -Hltn", port),
            Listener::Cm(port) => ("rdma resource show cm_id state listen", port),
        };
        let mut server = self.start(script);
        server.wait_until("listens", |_| self.start(list).finish().contains(&format!(":{port} ")));
        server
    }

    pub(super) fn shut_down() {
        if WAS_STARTED.swap(false, Ordering::Relaxed) {
            linux_peer(&["down"]).wait();
        }
    }
}

impl Drop for Linux {
    fn drop(&mut self) {
        // A failed test may leave the guest in any state.
        if thread::panicking() {
            Self::shut_down();
        }
    }
}

fn namespace() -> String {
    env::var("LINUX_PEER_NS").unwrap_or_else(|_| format!("softrdma-tests-{}", process::id()))
}

fn linux_peer(arguments: &[&str]) -> Process {
    rig_script("linux-peer", arguments)
}

fn rig_script(name: &str, arguments: &[&str]) -> Process {
    let mut command = Command::new(project_file("tests/linux-peer").join(name));
    command.args(arguments).env("LINUX_PEER_NS", namespace());
    Process::start(&format!("{name} {}", arguments.join(" ")), command)
}
