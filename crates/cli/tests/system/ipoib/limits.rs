//! A node whose memory is capped, past its limits on connections, neighbours, peers and queues.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use softrdma::{
    Channel, ConnectOptions, DatagramAddress, DeviceOptions, ErrorKind, QueueOptions, Work,
};
use softrdma_ipoib::wire::{Discovery, LinkAddress, PrivateData, Purpose};
use softrdma_wire::Service;
use softrdma_wire::cm::Message;

use super::lan::{Lan, ipv4, start};
use crate::harness::{Network, TIMEOUT, wait_until};
use crate::limits::caller::Caller;
use crate::limits::cap_memory;

/// For 64 connections' receives, and 2,048 waiting packets, in a pool that grows by doubling.
const MEBIBYTES: usize = 512;
const PACKET: &[u8] = &[0; 65_000];

pub fn floods_are_refused_and_counted() {
    let network = Network::new(2);
    let mut lan = Lan { nodes: vec![start(&network.hosts[0], 0, "--ip 10.0.0.1/16")], network };
    cap_memory(lan.host(0), &lan.nodes[0], MEBIBYTES);
    let socket = lan.host(0).enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
    let send = |to: IpAddr| _ = socket.send_to(PACKET, (to, 9));

    let _connections = lan.host(1).enter(|| connect_and_read_nothing(&lan));
    wait_until("a connection is stalled", || {
        (0..256).for_each(|_| send(ipv4(1)));
        lan.counter(0, "dropped_stalled") > 4096
    });
    let mut absent = (2..60_000).cycle().map(|it| Ipv4Addr::from_bits(0x0a00_0000 + it).into());
    wait_until("the table of neighbours overflows", || {
        absent.by_ref().take(128).for_each(|ip| (0..2).for_each(|_| send(ip)));
        lan.counter(0, "dropped_neighbour_evicted") > 1024
    });
    assert!(lan.counter(0, "dropped_unresolved_overflow") > 0);
    assert_eq!(lan.counter(0, "dropped_no_memory"), 0);
}

pub fn peers_and_announcements_are_limited() {
    const GREETING_PORT: u16 = 4391;
    let mut lan = Lan::on(Network::new(1), |_| "--address 127.0.0.1".into());
    cap_memory(lan.host(0), &lan.nodes[0], 64);
    let node = DatagramAddress::new(Ipv4Addr::LOCALHOST, 2);
    let greeting = PrivateData { node, receive_mtu: 65_524 }.to_bytes();
    let is_answered = |number: &u16| {
        let mut stranger = Caller::new(lan.host(0), *number);
        stranger.request(Service::Rc, GREETING_PORT, &greeting);
        let data = stranger.answers().find_map(|answer| match answer {
            Message::Reject(rejection) => Some(rejection.data.0),
            _ => None,
        });
        PrivateData::parse(node.ip(), &data.unwrap()).is_some()
    };
    assert_eq!((0..300).take_while(is_answered).count(), 256);

    // All are announced at once, the second time if not the first.
    let addresses = "for n in $(seq 1100); do echo address add 2001:db8::$n dev ib0 nodad; done";
    lan.run(0, &format!("{addresses} | ip -batch -"));
    wait_until("announcements overflow", || lan.counter(0, "dropped_discovery_overflow") > 0);
}

/// Poses as one node more than may connect. The first is the neighbour `ipv4(1)`.
fn connect_and_read_nothing(lan: &Lan) -> Vec<Channel> {
    let (node, own) = (lan.place(0), lan.host(1).ipv4);
    let device = DeviceOptions::new().address(own).open().unwrap();
    let shallow = QueueOptions::new().send_depth(1).receive_depth(1);
    let datagrams = [(); 65]
        .map(|()| Channel::datagram(&device, own, &shallow.clone().datagram_key(0x0b1b)).unwrap());
    let connect = |datagrams: &Channel| {
        let terms = PrivateData { node: datagrams.datagram_address()?, receive_mtu: 65_524 };
        let channel = Channel::reliable(&device, &shallow.clone().receive_length(65_524))?;
        let options = ConnectOptions::new().private_data(terms.to_bytes());
        channel.connect(LinkAddress::service(node), &options, TIMEOUT).map(|_| channel)
    };
    let connections = datagrams[..64].iter().map(|it| connect(it).unwrap()).collect();
    assert_eq!(connect(&datagrams[64]).err().map(|it| it.kind()), Some(ErrorKind::Rejected));

    let first = &datagrams[0];
    let link =
        Some(LinkAddress { node: first.datagram_address().unwrap(), takes_connections: true });
    let question = Discovery { sender: ipv4(1), link, purpose: Purpose::Ask(ipv4(0)) };
    let work = Work::send(device.allocate_from(&question.to_frame(true)).unwrap());
    first.submit(work.to(&first.destination(node).unwrap()), TIMEOUT).unwrap();
    first.receive(TIMEOUT).unwrap();
    connections
}
