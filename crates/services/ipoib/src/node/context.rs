//! What all parts of a node use: buffers, counters and the outputs that are not frames.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::ops::DerefMut;
use std::sync::Arc;

use softrdma::DatagramAddress;

use crate::ip::{Packet, icmp};
use crate::wire::HEADER_LENGTH;
use crate::{Counter, Counters};

/// Where frames live.
pub trait Pool {
    type Buffer: DerefMut<Target = [u8]>;

    /// A buffer with any contents.
    fn allocate(&self, length: usize) -> Option<Self::Buffer>;

    /// Takes the first `length` bytes off `buffer`. Its memory is free when all its pieces are.
    fn split(buffer: &mut Self::Buffer, length: usize) -> Self::Buffer;
}

/// What a node wants done.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Connect(DatagramAddress),
    Disconnect(DatagramAddress),
    /// Tell this host our address, and ask for its own.
    Greet(IpAddr),
    /// Give the host this packet, which is an ICMP error.
    Deliver(Vec<u8>),
}

pub(super) struct Context<P> {
    pub pool: P,
    pub counters: Arc<Counters>,
    pub actions: VecDeque<Action>,
    /// For the next packet that is split.
    pub identification: u32,
}

impl<P: Pool> Context<P> {
    /// A buffer with the parts, one after the other. A failure is counted.
    pub fn join(&self, parts: &[&[u8]]) -> Option<P::Buffer> {
        let Some(mut buffer) = self.pool.allocate(parts.iter().map(|part| part.len()).sum()) else {
            self.counters.count(Counter::NoMemory);
            return None;
        };
        parts.iter().fold(&mut buffer[..], |room, part| {
            let (place, rest) = room.split_at_mut(part.len());
            place.copy_from_slice(part);
            rest
        });
        Some(buffer)
    }

    /// Drops a unicast frame, and tells its sender.
    pub fn refuse(&mut self, frame: &[u8], reason: Counter, problem: icmp::Problem) {
        self.counters.count(reason);
        let error = Packet::parse(&frame[HEADER_LENGTH..]).and_then(|it| icmp::error(&it, problem));
        self.actions.extend(error.map(Action::Deliver));
    }
}
