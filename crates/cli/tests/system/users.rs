//! Two users on one host. The second is root, as whom these tests run.

use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, RecvFlags, SocketAddrUnix, SocketType};

use crate::commands::assert_fails;
use crate::harness::{Host, Listener, Process, ROOT, Suite};
use crate::tools::check_pingpong;

pub fn register(suite: &mut Suite) {
    // A user namespace has only one user.
    let needs = &[ROOT, "ibv_rc_pingpong"];
    suite.add("users::an_address_belongs_to_one", needs, an_address_belongs_to_one);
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

/// Each has slot 1, which must not be taken for the other's.
fn talk_over_udp() {
    for tool in ["ibv_rc_pingpong -g 0 -c", "ibv_ud_pingpong -g 0 -c"] {
        let host = Host::loopback_only();
        let server = host.serve(tool, Listener::Tcp(18515));
        let client = host.root(&format!("softrdma run --address 127.0.0.2 -- {tool} 127.0.0.1"));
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
