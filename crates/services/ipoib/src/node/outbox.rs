//! Packets that wait, in order, for a descriptor. Each is made to fit its path when its turn comes.

use std::collections::VecDeque;
use std::net::IpAddr;

use softrdma::DatagramAddress;

use super::context::{Context, Pool};
use crate::Counter;
use crate::ip::icmp::Problem;
use crate::ip::{Fragmenter, Packet};
use crate::wire::{HEADER_LENGTH, header_for};

/// With so many packets in an outbox, the host has to wait.
pub const MAX_WAITING: usize = 64;

/// One message to send.
#[derive(Debug)]
pub struct Frame<B> {
    /// A fragment's own headers. Its body is a piece of the packet's buffer, which therefore returns
    /// to the pool when the last fragment has completed.
    pub head: Option<B>,
    pub body: B,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Recipient {
    /// With the IP address by which it was found.
    Node(DatagramAddress, IpAddr),
    Group(IpAddr),
}

struct Splitting<B> {
    to: Recipient,
    encapsulation: [u8; HEADER_LENGTH],
    fragmenter: Fragmenter,
    data: B,
}

pub(super) struct Outbox<P: Pool> {
    waiting: VecDeque<(Recipient, P::Buffer)>,
    splitting: Option<Splitting<P::Buffer>>,
    headers: Vec<u8>,
}

impl<P: Pool> Outbox<P> {
    pub fn new() -> Self {
        Self { waiting: VecDeque::new(), splitting: None, headers: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.splitting.is_none()
    }

    pub fn packets(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING
    }

    pub fn push(&mut self, to: Recipient, frame: P::Buffer) {
        self.waiting.push_back((to, frame));
    }

    /// The next frame that holds at most `mtu` bytes behind its encapsulation.
    pub fn pop(
        &mut self,
        mtu: usize,
        cx: &mut Context<P>,
    ) -> Option<(Recipient, Frame<P::Buffer>)> {
        loop {
            if let Some(fragment) = self.next_fragment(cx) {
                return Some(fragment);
            }
            let (to, frame) = self.waiting.pop_front()?;
            if frame.len() - HEADER_LENGTH <= mtu {
                return Some((to, Frame { head: None, body: frame }));
            }
            self.splitting = Self::start_splitting(to, frame, mtu, cx);
        }
    }

    /// The packets of which nothing has been sent.
    pub fn abandon(self, cx: &Context<P>) -> impl Iterator<Item = (Recipient, P::Buffer)> + use<P> {
        cx.counters.add(Counter::Unacknowledged, self.splitting.is_some().into());
        self.waiting.into_iter()
    }

    fn start_splitting(
        to: Recipient,
        mut frame: P::Buffer,
        mtu: usize,
        cx: &mut Context<P>,
    ) -> Option<Splitting<P::Buffer>> {
        let packet = Packet::parse(&frame[HEADER_LENGTH..]).expect("only packets are this long");
        // A sender learns no MTU for a group, so its packets are split whatever they say.
        if let (Recipient::Node(..), Some(mtu)) = (to, packet.mtu_to_report(mtu)) {
            cx.refuse(&frame, Counter::TooBig, Problem::TooBig { mtu });
            return None;
        }
        cx.identification = cx.identification.wrapping_add(1);
        let fragmenter = Fragmenter::new(&packet, mtu, cx.identification);
        cx.counters.count(if fragmenter.is_some() { Counter::Fragmented } else { Counter::TooBig });
        let (fragmenter, encapsulation) = (fragmenter?, header_for(packet.source));
        let data_start = HEADER_LENGTH + packet.bytes.len() - fragmenter.remaining();
        P::split(&mut frame, data_start);
        Some(Splitting { to, encapsulation, fragmenter, data: frame })
    }

    fn next_fragment(&mut self, cx: &Context<P>) -> Option<(Recipient, Frame<P::Buffer>)> {
        let splitting = self.splitting.as_mut()?;
        self.headers.clear();
        let body = P::split(&mut splitting.data, splitting.fragmenter.next(&mut self.headers));
        let (to, head) = (splitting.to, cx.join(&[&splitting.encapsulation, &self.headers]));
        if head.is_none() || splitting.fragmenter.remaining() == 0 {
            self.splitting = None;
        }
        Some((to, Frame { head: Some(head?), body }))
    }
}
