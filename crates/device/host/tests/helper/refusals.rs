use std::net::UdpSocket;
use std::thread;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType};
use softrdma_host::{HelperProgram, HostError, Membership, addresses};

use crate::world::*;

fn helper_name() -> SocketAddrUnix {
    SocketAddrUnix::new_abstract_name(b"softrdma/0/helper").unwrap()
}

fn unix_socket() -> std::os::fd::OwnedFd {
    net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap()
}

#[test]
fn a_taken_port_is_named_with_its_cure() {
    isolated(|| {
        // On the wildcard address, as the kernel's rxe has it.
        let holder = UdpSocket::bind("0.0.0.0:4791").unwrap();
        let mut membership = join();
        let error = membership.socket(&address(ADDRESS)).unwrap_err();
        assert_eq!(error.errno(), libc::EADDRINUSE);
        let message = error.to_string();
        assert!(message.contains("4791 of 127.0.0.1 is taken") && message.contains("--address"));
        drop(holder);
        let socket = membership.socket(&address(ADDRESS)).unwrap();
        Sender::to(ADDRESS).reaches([&Member { socket, membership }]);
    });
}

#[test]
fn a_helper_of_another_version_is_reported() {
    isolated(|| {
        let listener = unix_socket();
        net::bind(&listener, &helper_name()).unwrap();
        net::listen(&listener, 1).unwrap();
        thread::spawn(move || net::send(net::accept(listener)?, &[99], SendFlags::empty()));
        let error = Membership::join(HelperProgram::CurrentExe).unwrap_err();
        assert!(matches!(error, HostError::Version(99)), "{error}");
    });
}

#[test]
fn a_program_that_cannot_be_the_helper_is_named() {
    isolated(|| {
        let error = Membership::join(HelperProgram::Path("/bin/false".into())).unwrap_err();
        let message = error.to_string();
        assert!(message.contains("/bin/false") && message.contains("exit status: 1"), "{message}");
        // As after `chroot`. A copy of this process serves instead.
        assert_eq!(
            Membership::join(HelperProgram::Path("/missing".into())).unwrap().slot().get(),
            1
        );
    });
}

#[test]
fn a_client_that_talks_nonsense_loses_only_its_own_connection() {
    isolated(|| {
        let member = Member::on(ADDRESS);
        // Not a request; joining as the helper's slot; joining as one that does not exist.
        for nonsense in [&[0xff; 2000][..], &[0, 0], &[0, 0xff, 0x7f]] {
            let client = unix_socket();
            net::connect(&client, &helper_name()).unwrap();
            let receive = || net::recv(&client, &mut [0; 16], RecvFlags::empty()).unwrap().0;
            assert_eq!(receive(), 1, "the greeting");
            net::send(&client, nonsense, SendFlags::empty()).unwrap();
            assert_eq!(receive(), 0);
        }
        assert_eq!(host_status().processes, 1);
        Sender::to(ADDRESS).reaches([&member]);
    });
}

#[test]
fn a_host_without_addresses_is_told_what_to_do() {
    isolated(|| {
        ip("link set lo down");
        assert!(addresses(None).unwrap_err().to_string().contains("ip link set lo up"));
    });
}
