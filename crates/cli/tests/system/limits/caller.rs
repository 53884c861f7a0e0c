//! Another host's connection manager, played with single packets on loopback.

use std::iter;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use softrdma_wire::cm::{
    CommId, IpHeader, Mad, Message, PrivateData, Request, ServiceId, TransactionId,
};
use softrdma_wire::{Flow, Headers, Icrc, Packet, PathMtu, Qpn, ROCE_PORT, Service};

use crate::harness::{Host, TIMEOUT};

const SERVER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub struct Caller {
    socket: UdpSocket,
    address: IpAddr,
    requests: u32,
}

impl Caller {
    /// Each number has an address of its own.
    pub fn new(host: &Host, number: u16) -> Self {
        let address = Ipv4Addr::from_bits(0x7f01_0001 + u32::from(number)).into();
        let socket = host.enter(|| UdpSocket::bind((address, ROCE_PORT))).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self { socket, address, requests: 0 }
    }

    pub fn request(&mut self, transport: Service, port: u16, data: &[u8]) -> CommId {
        self.requests += 1;
        let header = IpHeader { source: (self.address, 1).into(), destination: SERVER };
        let request = Request {
            sender: CommId(self.requests),
            service: ServiceId(0x0106_0000).with_port(port),
            qpn: Qpn::new(self.requests),
            mtu_code: PathMtu::Bytes256.code(),
            data: PrivateData::new(&[&header.to_bytes(), data].concat()).unwrap(),
            ..Request::for_transport(transport).unwrap()
        };
        let payload = &Mad::new(TransactionId(self.requests.into()), request).to_bytes();
        let mut packet = Packet { headers: Headers::management(), payload }.to_bytes();
        let (source, destination) = (self.address.into(), SERVER.into());
        let flow = Flow { source, destination, source_port: ROCE_PORT };
        Icrc::new(&flow, packet.len() as u16).write_icrc(&mut packet, 0);
        self.socket.send_to(&packet, (SERVER, ROCE_PORT)).unwrap();
        CommId(self.requests)
    }

    /// Waits for each, and passes over other packets.
    pub fn answers(&self) -> impl Iterator<Item = Message> {
        let receive = || {
            let mut packet = [0; 512];
            let length = self.socket.recv(&mut packet).unwrap();
            Some(Mad::parse(Packet::parse(&packet[..length]).unwrap().payload).ok()?.message)
        };
        iter::repeat_with(receive).flatten()
    }
}
