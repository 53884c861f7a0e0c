//! librdmacm's example programs.

use crate::harness::{HostPair, Linux, Listener, Process, Setting, Suite};
use crate::linux::{self, Server};

/// A program with a server and a client, which both say when all went well.
#[derive(Clone, Copy)]
struct Tool {
    name: &'static str,
    listener: Listener,
    /// The server's address follows each of these.
    server: &'static str,
    client: &'static str,
    success: &'static str,
    times: usize,
}

/// It exits with 0 after an early disconnect too, so its lines are counted.
const RPING: Tool = Tool {
    name: "rping",
    listener: Listener::Cm(7174),
    server: "rping -C 20 -S 3000 -v -V -s -a",
    client: "rping -C 20 -S 3000 -v -V -c -a",
    success: "ping data: rdma-ping-",
    times: 20,
};

const UCMATOSE: Tool = Tool {
    name: "ucmatose",
    listener: Listener::Cm(7471),
    server: "ucmatose -c 4 -C 10 -S 3000 -b",
    client: "ucmatose -c 4 -C 10 -S 3000 -s",
    success: "return status 0",
    times: 1,
};

const UDADDY: Tool = Tool {
    name: "udaddy",
    listener: Listener::Cm(7174),
    server: "udaddy -c 2 -C 10 -S 1000 -b",
    client: "udaddy -c 2 -C 10 -S 1000 -s",
    success: "return status 0",
    times: 1,
};

const RDMA_SERVER: Tool = Tool {
    name: "rdma_server",
    listener: Listener::Cm(7471),
    server: "rdma_server -s",
    client: "rdma_client -s",
    success: ": end 0",
    times: 1,
};

impl Tool {
    /// The server's and the client's.
    fn commands(&self, address: impl std::fmt::Display) -> [String; 2] {
        [self.server, self.client].map(|command| format!("{command} {address}"))
    }

    #[track_caller]
    fn check(&self, sides: &[Process; 2]) {
        for side in sides {
            assert_eq!(side.output().matches(self.success).count(), self.times);
        }
    }
}

pub fn register(suite: &mut Suite) {
    for tool in [RPING, UCMATOSE, UDADDY, RDMA_SERVER] {
        suite.add_each(tool.name, Setting::ALL, &[tool.name], move |setting| {
            let pair = HostPair::new(setting);
            let [server, client] = tool.commands(pair.gid_address());
            tool.check(&pair.run(&server, tool.listener, &client));
        });
    }
    suite.add_each("mckey", Setting::MAIN, &["mckey"], mckey);
    for tool in [RPING, UCMATOSE, UDADDY] {
        linux::add_both_roles(suite, tool.name, &[tool.name], move |server| {
            against_linux(tool, server)
        });
    }
}

fn mckey(setting: Setting) {
    let pair = HostPair::new(setting);
    let mckey = "stdbuf -oL mckey -m 239.1.1.1 -C 10 -S 1000 -b";
    let mut receiver = pair.server().verbs(&format!("{mckey} {}", pair.address()));
    receiver.wait_for_output("joined dgid");
    let sender = pair.client().verbs(&format!("{mckey} {} -s", pair.client().ipv4));
    for side in &Process::finish_both(receiver, sender) {
        assert!(side.output().contains("data transfers complete"));
    }
}

fn against_linux(tool: Tool, server: Server) {
    let linux = Linux::up();
    let [serve, connect] = tool.commands(match server {
        Server::Linux => Linux::ADDRESS,
        Server::Softrdma => linux.host.ipv4,
    });
    let command = |_, address: Option<_>| if address.is_some() { &connect } else { &serve }.clone();
    tool.check(&linux::run_both(&linux, server, tool.listener, command));
}
