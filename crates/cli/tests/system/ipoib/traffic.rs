//! What ordinary programs send, with the kernel as the judge of fragments and checksums.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6, TcpListener, TcpStream, UdpSocket};
use std::thread;

use rand::RngCore;

use super::lan::{Lan, PAIRS, ipv4, ipv6};
use crate::harness::{TIMEOUT, wait_until};

/// What the links are like.
#[derive(Clone, Copy)]
pub struct Conditions {
    /// The longest packet in one datagram.
    pub datagram_mtu: usize,
    pub is_lossy: bool,
}

pub fn carry_everything(lan: &mut Lan, conditions: Conditions) {
    // First, as the kernel splits IPv4 by itself once it has learnt the path's MTU.
    ping_every_boundary(lan, ipv4, conditions);
    assert!(lan.counter(1, "packets_fragmented") >= 10);
    for (from, to) in PAIRS.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]) {
        lan.reach(from, format!("-s 5000 {}", ipv6(to)));
    }
    ping_every_boundary(lan, ipv6, conditions);
    // Each round has a port of its own, as messages of the last may still be on their way.
    let mut ports = 5000..;
    for group in ["198.51.100.255", "239.1.2.3", "ff02::1234"] {
        for from in [0, 2] {
            send_to_all(lan, from, SocketAddr::new(group.parse().unwrap(), ports.next().unwrap()));
        }
    }
    for (from, to) in PAIRS {
        [ipv4(to), ipv6(to)].into_iter().for_each(|address| transfer(lan, from, to, address));
    }
    assert_eq!([0, 1, 2].map(|node| lan.counter(node, "sent_connected") > 0), [true, true, false]);
    assert_eq!([0, 1, 2].map(|node| lan.counter(node, "dropped_malformed")), [0; 3]);
}

fn ping_every_boundary(lan: &Lan, ip: fn(usize) -> IpAddr, conditions: Conditions) {
    let (header, fragment_header) = if ip(0).is_ipv4() { (20, 20) } else { (40, 48) };
    let mtu = conditions.datagram_mtu;
    let two_fragments = header + 2 * ((mtu - fragment_header) & !7);
    let boundaries = [mtu, 1280, two_fragments, 30 << 10, 65_520].map(|length| length - header - 8);
    let sizes = boundaries.into_iter().flat_map(|size| size - 1..=size + 1);
    let sizes: Vec<_> = sizes.chain([0, 65_492, 65_507]).map(|size| size.to_string()).collect();
    // Without loss, the first request must be answered.
    let timeout = if conditions.is_lossy { "-w 80 -i 0.005" } else { "-W 80" };
    for (from, to) in PAIRS {
        let ping = format!("ping -n -c 1 {timeout} -M dont -p 0123456789abcd {}", ip(to));
        let mut script = format!("for size in {}; do {ping} -s $size; done", sizes.join(" "));
        if ip(to).is_ipv4() {
            script += &format!("; {ping} -R -s 30000; {ping} -T tsonly -s 65000");
        }
        let output = lan.run(from, &script);
        assert!(!output.contains("wrong data") && !output.contains("DUP"), "{output}");
    }
}

/// A socket of `node` that has joined `group` on `ib0`, and the group's address there.
pub fn member(lan: &Lan, node: usize, group: SocketAddr) -> (UdpSocket, SocketAddr) {
    let index = format!("/proc/{}/root/sys/class/net/ib0/ifindex", lan.host(node).id());
    let index = fs::read_to_string(index).unwrap().trim().parse().unwrap();
    let bind = |address| lan.host(node).enter(|| UdpSocket::bind(address).unwrap());
    let port = group.port();
    match (group.ip(), ipv4(node)) {
        (IpAddr::V4(group), IpAddr::V4(own)) => {
            let socket = bind(SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)));
            socket.set_broadcast(true).unwrap();
            if group.is_multicast() {
                socket.join_multicast_v4(&group, &own).unwrap();
                rustix::net::sockopt::set_ip_multicast_if(&socket, &own).unwrap();
            }
            (socket, (group, port).into())
        }
        (IpAddr::V6(group), _) => {
            let address = SocketAddrV6::new(group, port, 0, index).into();
            let socket = bind(address);
            socket.join_multicast_v6(&group, index).unwrap();
            (socket, address)
        }
        _ => unreachable!(),
    }
}

/// Sends numbered messages until each node has heard some, and none twice.
fn send_to_all(lan: &Lan, from: usize, group: SocketAddr) {
    let members = [0, 1, 2].map(|node| member(lan, node, group));
    members.iter().for_each(|(socket, _)| socket.set_nonblocking(true).unwrap());
    let message = |number: u16| number.to_be_bytes().repeat(4500);
    let (mut heard, mut numbers) = ([0, 1, 2].map(|_| HashSet::new()), 0..);
    wait_until(&format!("all hear {group}"), || {
        let (sender, address) = &members[from];
        sender.send_to(&message(numbers.next().unwrap()), address).unwrap();
        for ((socket, _), heard) in members.iter().zip(&mut heard) {
            let mut buffer = [0; 10_000];
            while let Ok(length) = socket.recv(&mut buffer) {
                let number = u16::from_be_bytes([buffer[0], buffer[1]]);
                assert!(buffer[..length] == message(number) && heard.insert(number));
            }
        }
        heard.iter().all(|heard| heard.len() >= 3)
    });
}

pub fn transfer(lan: &Lan, from: usize, to: usize, address: IpAddr) {
    let mut data = vec![0; if from == 2 || to == 2 { 1 << 20 } else { 8 << 20 }];
    rand::rng().fill_bytes(&mut data);
    let listener = lan.host(to).enter(|| TcpListener::bind((address, 0)).unwrap());
    let place = listener.local_addr().unwrap();
    let mut sender = lan.host(from).enter(|| TcpStream::connect_timeout(&place, TIMEOUT).unwrap());
    sender.set_write_timeout(Some(TIMEOUT)).unwrap();
    let (data, mut received) = (&data, Vec::new());
    thread::scope(|scope| {
        scope.spawn(move || sender.write_all(data).unwrap());
        let (mut receiver, _) = listener.accept().unwrap();
        receiver.set_read_timeout(Some(TIMEOUT)).unwrap();
        receiver.read_to_end(&mut received).unwrap();
    });
    assert!(received == *data, "what {address} received differs");
}

/// The kernel leaves the checksum to a node in datagram mode.
pub fn a_checksum_of_zero_arrives() {
    let lan = Lan::new();
    lan.reach(2, ipv6(0));
    let [sender, receiver] =
        [2, 0].map(|node| lan.host(node).enter(|| UdpSocket::bind((ipv6(node), 7000))).unwrap());
    // Each address's words, the protocol, both lengths and both ports.
    let sum: u16 = 2 * (0x2001 + 0xdb8 + 2) + 3 + 1 + 17 + 2 * 10 + 2 * 7000;
    let data = (!sum).to_be_bytes();
    sender.send_to(&data, (ipv6(0), 7000)).unwrap();
    receiver.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut received = [0; 2];
    receiver.recv(&mut received).unwrap();
    assert_eq!(received, data);
}
