//! The initiator's end of a connection.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use softrdma::{Channel, ConnectOptions, QueueOptions};
use softrdma_iscsi::iser::{self, Message, PrivateData};
use softrdma_iscsi::pdu::{self, Lengths, Response};

use crate::rig::{self, Rig, TIMEOUT};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Iser,
    IserWithoutInvalidation,
}

pub const BOTH: [Transport; 2] = [Transport::Tcp, Transport::Iser];

pub enum Wire {
    Tcp(TcpStream),
    Iser(Channel),
}

pub struct Received {
    pub pdu: Response,
    pub data: Vec<u8>,
    pub invalidated: Option<u32>,
}

impl Wire {
    /// A send that finds no receive at the target is not repeated, and so ends the connection.
    pub fn connect(rig: &Rig, transport: Transport) -> Self {
        if transport == Transport::Tcp {
            let stream = TcpStream::connect(rig.address).unwrap();
            stream.set_read_timeout(Some(TIMEOUT)).and(stream.set_nodelay(true)).unwrap();
            return Self::Tcp(stream);
        }
        let queues = QueueOptions::new().receive_length(9000).receive_depth(256).descriptors(4096);
        let channel = Channel::reliable(&rig::device().open().unwrap(), &queues).unwrap();
        let terms = PrivateData { invalidation: transport == Transport::Iser }.encode();
        let options = ConnectOptions::new().private_data(terms).receiver_retries(0);
        channel.connect(rig.address, &options, TIMEOUT).unwrap();
        Self::Iser(channel)
    }

    pub fn send(&mut self, steering: iser::Header, header: pdu::Header, data: &[u8]) {
        let segment = [data, &[0; 3][..pdu::padding(data.len())]].concat();
        match self {
            Self::Tcp(_) => self.send_bytes(&[&header[..], &segment].concat()),
            Self::Iser(_) => self.send_bytes(&[&steering.before(&header)[..], &segment].concat()),
        }
    }

    /// If the target has hung up, `receive` says so.
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        match self {
            Self::Tcp(stream) => _ = stream.write_all(bytes),
            Self::Iser(channel) => {
                _ = channel.send(channel.device().allocate_from(bytes).unwrap(), TIMEOUT);
            }
        }
    }

    /// `None` once the connection has ended.
    pub fn receive(&mut self) -> Option<Received> {
        let (header, data, invalidated) = match self {
            Self::Tcp(stream) => {
                let mut header = [0; pdu::HEADER_LENGTH];
                let outcome = stream.read_exact(&mut header);
                outcome
                    .inspect_err(|error| assert_ne!(error.kind(), ErrorKind::WouldBlock))
                    .ok()?;
                let length = Lengths::of(&header).data;
                let mut data = vec![0; length + pdu::padding(length)];
                stream.read_exact(&mut data).unwrap();
                data.truncate(length);
                (header, data, None)
            }
            Self::Iser(channel) => {
                let timed_out = softrdma::ErrorKind::TimedOut;
                let outcome = channel.receive(TIMEOUT);
                let message =
                    outcome.inspect_err(|error| assert_ne!(error.kind(), timed_out)).ok()?;
                let Message { basic, data, .. } = Message::parse(&message.data).unwrap();
                (*basic, data.to_vec(), message.arrival.invalidated)
            }
        };
        Some(Received { pdu: Response::parse(&header).unwrap(), data, invalidated })
    }
}
