//! All that leaves by the datagram queue pair.

use std::collections::VecDeque;

use softrdma::DatagramAddress;

use super::context::{Context, Pool};
use super::outbox::{Frame, Outbox, Recipient};
use super::peers::Peers;
use crate::Counter;
use crate::wire::{Discovery, Partition, groups};

const MAX_DISCOVERY: usize = 1024;

pub(super) struct Datagrams<P: Pool> {
    own: DatagramAddress,
    partition: Partition,
    mtu: usize,
    /// These go first, so that a stream of packets cannot make neighbours time out.
    discovery: VecDeque<(Discovery, Option<DatagramAddress>)>,
    pub packets: Outbox<P>,
    /// The peers' copies of the last frame for a group.
    copies: Vec<(DatagramAddress, Frame<P::Buffer>)>,
}

impl<P: Pool> Datagrams<P> {
    pub fn new(own: DatagramAddress, partition: Partition, mtu: usize) -> Self {
        Self {
            own,
            partition,
            mtu,
            discovery: VecDeque::new(),
            packets: Outbox::new(),
            copies: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.discovery.is_empty() && self.packets.is_empty() && self.copies.is_empty()
    }

    /// Sends `message` to one node, or else to all whom it concerns.
    pub fn tell(&mut self, to: Option<DatagramAddress>, message: Discovery, cx: &Context<P>) {
        match self.discovery.len() {
            ..MAX_DISCOVERY => self.discovery.push_back((message, to)),
            _ => cx.counters.count(Counter::DiscoveryOverflow),
        }
    }

    pub fn pop(
        &mut self,
        peers: &Peers,
        cx: &mut Context<P>,
    ) -> Option<(DatagramAddress, Frame<P::Buffer>)> {
        if let Some(copy) = self.copies.pop() {
            return Some(copy);
        }
        match self.pop_discovery(cx).or_else(|| self.packets.pop(self.mtu, cx))? {
            (Recipient::Node(node, _), frame) => Some((node, frame)),
            (Recipient::Group(group), frame) => {
                let parts = [frame.head.as_deref().unwrap_or_default(), &frame.body];
                let copy = |peer| Some((peer, Frame { head: None, body: cx.join(&parts)? }));
                self.copies.extend(peers.nodes().filter_map(copy));
                Some((
                    DatagramAddress::group(groups::carrier(self.own.ip(), self.partition, group)),
                    frame,
                ))
            }
        }
    }

    fn pop_discovery(&mut self, cx: &Context<P>) -> Option<(Recipient, Frame<P::Buffer>)> {
        let (message, to) = self.discovery.pop_front()?;
        let (audience, body) = (message.audience(), cx.join(&[&message.to_frame(to.is_some())])?);
        let to = to.map_or(Recipient::Group(audience), |node| Recipient::Node(node, audience));
        Some((to, Frame { head: None, body }))
    }
}
