//! Short names for packets and requests. The path MTU in these tests is 256.

use softrdma_transport::Operation;
use softrdma_wire::*;

use crate::support::Frame;

pub const SEND: Operation = Operation::Send(Trailer::None);
pub const READ: Operation = Operation::Read { from: FAR };
pub const WRITE: Operation = Operation::Write { to: FAR, immediate: None };
pub const ADD: AtomicOperation = AtomicOperation::FetchAdd { add: 5 };
pub const ATOMIC: Operation = Operation::Atomic { at: FAR, operation: ADD };
pub const IMMEDIATE: Immediate = Immediate(*b"note");

/// Somewhere in the peer's memory.
pub const FAR: RemoteAddress = RemoteAddress { address: 0x7000, key: Key(0xfa12) };

/// What a script's memory holds at first.
pub fn original(address: u64, length: u32) -> Vec<u8> {
    (address..address + u64::from(length)).map(|address| (address % 251) as u8).collect()
}

/// Bytes that no script's memory holds at first.
pub fn fresh(length: usize) -> Vec<u8> {
    (0..length).map(|index| 251 + (index % 5) as u8).collect()
}

pub fn frame(psn: u32, body: Body, payload: Vec<u8>) -> Frame {
    let mut headers = Headers::new(Service::Rc, Qpn::default(), Psn::new(psn), body);
    headers.ack_request = true;
    Frame { headers, payload }
}

impl Frame {
    pub fn at(mut self, position: Position) -> Self {
        self.headers.position = position;
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Headers)) -> Self {
        change(&mut self.headers);
        self
    }
}

pub fn send(psn: u32, payload: Vec<u8>) -> Frame {
    frame(psn, Body::Send(Trailer::None), payload)
}

/// The packet of a posted send of eight bytes.
pub fn small(psn: u32) -> Frame {
    send(psn, original(0, 8))
}

pub fn write(psn: u32, start: RemoteAddress, length: u32, payload: Vec<u8>) -> Frame {
    frame(psn, Body::Write { target: Reth { start, length }, immediate: None }, payload)
}

pub fn write_with_immediate(psn: u32, start: RemoteAddress, payload: Vec<u8>) -> Frame {
    let target = Reth { start, length: payload.len() as u32 };
    frame(psn, Body::Write { target, immediate: Some(IMMEDIATE) }, payload)
}

pub fn read(psn: u32, start: RemoteAddress, length: u32) -> Frame {
    frame(psn, Body::ReadRequest(Reth { start, length }), Vec::new())
}

pub fn atomic(psn: u32, target: RemoteAddress) -> Frame {
    frame(psn, Body::Atomic { target, operation: ADD }, Vec::new())
}

pub fn atomic_write(psn: u32, start: RemoteAddress, payload: Vec<u8>) -> Frame {
    frame(psn, Body::AtomicWrite(Reth { start, length: 8 }), payload)
}

pub fn response(psn: u32, payload: Vec<u8>) -> Frame {
    frame(psn, Body::ReadResponse(Aeth::default()), payload)
}

pub fn atomic_ack(psn: u32, original: u64) -> Frame {
    frame(psn, Body::AtomicAcknowledge { aeth: Aeth::default(), original }, Vec::new())
}

fn acknowledge(psn: u32, syndrome: Syndrome) -> Frame {
    frame(psn, Body::Acknowledge(Aeth { syndrome, msn: Msn::default() }), Vec::new())
}

pub fn ack(psn: u32) -> Frame {
    acknowledge(psn, Syndrome::ACK)
}

pub fn nak(psn: u32, nak: Nak) -> Frame {
    acknowledge(psn, Syndrome::Nak(nak))
}

pub fn not_ready(psn: u32, timer: RnrTimer) -> Frame {
    acknowledge(psn, Syndrome::ReceiverNotReady(timer))
}
