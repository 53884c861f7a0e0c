use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use softrdma_host::{Drops, HelperProgram, HostError, Membership, addresses};
use softrdma_wire::Qpn;

use crate::world::*;

fn set_udp_option(socket: impl AsFd, name: i32, value: i32) {
    let (socket, value) = (socket.as_fd().as_raw_fd(), (&raw const value).cast());
    // SAFETY: `value` points at four bytes.
    assert_eq!(unsafe { libc::setsockopt(socket, libc::SOL_UDP, name, value, 4) }, 0);
}

#[test]
fn packets_reach_the_owner_of_their_queue_pair_on_every_kind_of_address() {
    isolated(|| {
        ip("link add near type veth peer name far");
        ip("address add fe80::7/64 dev near nodad");
        ip("link set near up");
        ip("link set far up");
        for address in [ADDRESS, "127.3.2.1", "::1", "fe80::7"] {
            let members: Vec<_> = (0..20).map(|_| Member::on(address)).collect();
            Sender::to(address).reaches(&members);
        }
    });
}

#[test]
fn the_gid_table_follows_the_interfaces_and_the_default_route() {
    isolated(|| {
        let table = || {
            let ipv4 = addresses(None).unwrap().into_iter().filter(|address| address.ip.is_ipv4());
            ipv4.map(|a| format!("{} {} {}", a.ip, a.interface_name, a.mtu)).collect::<Vec<_>>()
        };
        ip("link add one index 5 mtu 9000 address 02:00:00:00:00:05 type veth peer two index 6");
        ip("address add 10.1.0.1/24 dev one");
        ip("address add 10.2.0.1/24 dev two");
        assert_eq!(table(), ["127.0.0.1 lo 65536"]);
        ip("link set one up");
        ip("link set two mtu 1400 up");
        assert_eq!(table(), ["10.1.0.1 one 9000", "10.2.0.1 two 1400", "127.0.0.1 lo 65536"]);
        assert_eq!(address("10.1.0.1").mac, [2, 0, 0, 0, 0, 5]);
        ip("route add default via 10.2.0.2");
        eventually(|| table().remove(0), "10.2.0.1 two 1400".into());
    });
}

#[test]
fn a_train_reaches_its_owner_whole_or_in_segments() {
    isolated(|| {
        let (whole, segmented) = (Member::on(ADDRESS), Member::on(ADDRESS));
        set_udp_option(&whole.socket, libc::UDP_GRO, 1);
        let sender = Sender::to(ADDRESS);
        let packets = [&whole, &segmented].map(|member| sender.packet(member.slot().qpn(3)));
        set_udp_option(&sender.socket, libc::UDP_SEGMENT, packets[0].len() as i32);
        packets.iter().for_each(|packet| sender.send(&packet.repeat(5)));
        assert_eq!(whole.receive(), packets[0].repeat(5));
        (0..5).for_each(|_| assert_eq!(segmented.receive(), packets[1]));

        let slot = whole.slot();
        drop(whole);
        eventually(|| host_status().processes, 1);
        sender.send(&sender.packet(slot.qpn(3)).repeat(5));
        eventually(|| host_status().drops, Drops { no_such_qp: 5, ..Drops::default() });
    });
}

#[test]
fn what_belongs_to_nobody_is_counted_and_reaches_no_member() {
    isolated(|| {
        let mut member = Member::on(ADDRESS);
        let sender = Sender::to(ADDRESS);
        let for_member = sender.packet(member.slot().qpn(0));
        for garbage in [&[][..], b"x", &for_member[..15], &[0xff; 64], &[0; 9000]] {
            sender.send(garbage);
        }
        let mut damaged = sender.packet(Qpn::new(2));
        damaged[14] ^= 1;
        sender.send(&damaged);
        // The helper's slot, an unowned one, the first past the group's end, and far beyond.
        for slot in [0, 2, 4, 700, 1023] {
            sender.send(&sender.packet(Qpn::new(slot << 14 | 9)));
        }
        member.membership.report_drops(&Drops { bad_crc: 10, not_admitted: 3, ..Drops::default() });
        let expected = Drops { malformed: 5, bad_crc: 11, no_such_qp: 5, not_admitted: 3 };
        eventually(|| host_status().drops, expected);
        assert!(!readable(&member.socket, Duration::ZERO));
    });
}

#[test]
fn every_slot_works_and_survives_the_helper_and_one_more_is_refused() {
    isolated(|| {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        let mut early: Vec<_> = (1..1022).map(|_| join()).collect();
        let mut last = Member::on(ADDRESS);
        assert_eq!(last.slot().get(), 1022);
        let refused = Membership::join(HelperProgram::CurrentExe).unwrap_err();
        assert!(matches!(refused, HostError::NoFreeSlot), "{refused}");

        kill_helper();
        last.membership.rejoin().unwrap();
        let sender = Sender::to(ADDRESS);
        for mut membership in early.drain(..) {
            let socket = membership.socket(&address(ADDRESS)).unwrap();
            sender.reaches([&Member { socket, membership }]);
        }
        sender.reaches([&last]);
    });
}
