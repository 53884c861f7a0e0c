//! Two users on one host. The second is root, as whom these tests run.

use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, RecvFlags, SocketAddrUnix, SocketType};

use crate::commands::assert_fails;
use crate::harness::{
    COMPILER, Host, HostPair, Listener, Process, ROOT, Setting, Suite, c_program,
};
use crate::tools::{SIDE_CHANNEL, check_pingpong};

pub fn register(suite: &mut Suite) {
    // A user namespace has only one user.
    let needs = &[ROOT, "ibv_rc_pingpong"];
    suite.add("users::an_address_belongs_to_one", needs, an_address_belongs_to_one);
    suite.add("users::talk_locally", &[COMPILER, &[ROOT]].concat(), talk_locally);
    suite.add(
        "users::only_the_first_is_reached_from_afar",
        &[ROOT, "rping"],
        only_the_first_is_reached_from_afar,
    );
    suite.add("users::talk_over_udp", needs, talk_over_udp);
    suite.add("users::a_helper_serves_only_its_own", needs, a_helper_serves_only_its_own);
    suite.add("users::anothers_helper_is_refused", needs, anothers_helper_is_refused);
}

fn socket_in(host: &Host) -> OwnedFd {
    host.enter(|| net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None)).unwrap()
}

fn helper_of_nobody() -> SocketAddrUnix {
    SocketAddrUnix::new_abstract_name(b"softrdma/65534/helper").unwrap()
}

fn an_address_belongs_to_one() {
    let host = Host::loopback_only();
    // This one has its socket from the start, since its peer could be anywhere.
    let _server = host.serve("ibv_ud_pingpong -g 0", Listener::Tcp(18515));
    assert_fails(host.root("softrdma bench --link udp"), "port 4791 of 127.0.0.1 is taken");
    host.root("softrdma bench --link udp --address 127.0.0.2").finish();
}

/// With default settings, whoever comes first. The third is the root of a rootless container.
fn talk_locally() {
    type Start = fn(&Host, &str) -> Process;
    let root: Start = |host, program| host.root(&format!("softrdma run -- {program}"));
    let contained: Start =
        |host, program| host.user(&format!("unshare --map-root-user softrdma run -- {program}"));
    let pairs: [(Start, Start); 4] = [
        (root, Host::verbs),
        (Host::verbs, root),
        (contained, Host::verbs),
        (Host::verbs, contained),
    ];
    for (serve, call) in pairs {
        let pair = HostPair::new(Setting::Local);
        let (host, address) = (pair.server(), pair.address());
        for (name, cases) in [
            ("transfers", "rc_every_length rc_atomics ud_reply"),
            ("connections", "linux_terms linux_a_lookup linux_disconnecting"),
        ] {
            let program = c_program(name);
            let mut server = serve(host, &format!("{program} {cases}"));
            server.wait_until("listens", |_| host.has(SIDE_CHANNEL));
            Process::finish_both(server, call(host, &format!("{program} -s {address} {cases}")));
        }
    }
}

fn only_the_first_is_reached_from_afar() {
    let pair = HostPair::new(Setting::Veth);
    let (host, address) = (pair.server(), pair.address());
    let first = host.serve("rping -s -C 1", Listener::Cm(7174));
    let mut second = host.root("softrdma run -- rping -s -C 1 -p 7175");
    second.wait_for_output(&format!("another user's softrdma has UDP port 4791 of {address}"));
    // A port is one user's at a time.
    for rping in ["rping -s", "rping -s -a 127.0.0.1"] {
        assert_fails_with(host.root(&format!("softrdma run -- {rping}")), "Address already in use");
    }
    let [second, _] =
        Process::finish_both(second, host.verbs(&format!("rping -c -C 1 -p 7175 -a {address}")));
    assert_eq!(second.output().matches("softrdma:").count(), 1);
    Process::finish_both(first, pair.client().verbs(&format!("rping -c -C 1 -a {address}")));
}

#[track_caller]
fn assert_fails_with(mut program: Process, words: &str) {
    assert!(!program.wait().success() && program.output().contains(words));
}

fn talk_over_udp() {
    for tool in ["ibv_rc_pingpong -g 0 -c", "ibv_ud_pingpong -g 0 -c"] {
        let host = Host::loopback_only();
        let server = host.serve(tool, Listener::Tcp(18515));
        let client =
            host.root(&format!("softrdma run --link udp --address 127.0.0.2 -- {tool} 127.0.0.1"));
        check_pingpong(&Process::finish_both(server, client), 1000);
    }
}

fn a_helper_serves_only_its_own() {
    let host = Host::loopback_only();
    let _server = host.serve("ibv_rc_pingpong", Listener::Tcp(18515));
    let client = socket_in(&host);
    net::connect(&client, &helper_of_nobody()).unwrap();
    assert_eq!(net::recv(&client, &mut [0; 16], RecvFlags::empty()), Ok((0, 0)), "no greeting");
}

fn anothers_helper_is_refused() {
    let host = Host::loopback_only();
    let listener = socket_in(&host);
    net::bind(&listener, &helper_of_nobody()).unwrap();
    net::listen(&listener, 1).unwrap();
    assert_fails(host.user("softrdma bench"), "user 0 holds the name");
}
