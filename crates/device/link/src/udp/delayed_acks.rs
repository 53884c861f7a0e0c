//! The link's side of delayed ACKs. [`acks`](super::acks) decides which are held, and for how long.

use std::io;
use std::iter::empty;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use softrdma_wire::Headers;

use super::UdpLink;
use super::acks::Ack;
use super::outbox::Track;
use super::packing::build;
use super::parting::Parting;
use crate::bytes::Gather;

impl UdpLink {
    /// No ACK is held until the helper can find it in `file`.
    pub fn share_delayed_acks(&mut self, file: BorrowedFd<'_>) -> io::Result<()> {
        Parting::new(file).map(|parting| self.parting = Some(parting))
    }

    pub fn send_delayed_ack(&mut self) {
        if self.is_delaying_ack {
            self.flush_with_delayed_ack(Instant::now(), true);
        }
    }

    pub(super) fn offer_ack(&mut self, now: Instant, track: Track, headers: Headers) {
        // Behind other packets, a delayed ACK could come to overtake a response.
        let may_hold = self.outbox.is_empty() && self.parting.is_some();
        let leaving = self.acks.offer(now, Ack { track, headers }, may_hold);
        leaving.iter().flatten().for_each(|ack| self.queue_ack(ack));
        self.is_delaying_ack |= self.acks.held().is_some();
    }

    /// Before any other response, since responses keep their order, and before a management
    /// datagram, which may be a disconnect that would have the peer flush its request.
    #[inline]
    pub(super) fn queue_delayed_ack(&mut self) {
        self.acks.take().inspect(|ack| self.queue_ack(ack));
    }

    #[inline(never)]
    pub(super) fn flush_with_delayed_ack(&mut self, now: Instant, hurry: bool) {
        match if hurry { self.acks.take() } else { self.acks.take_due(now) } {
            Some(ack) => {
                self.queue_ack(&ack);
                self.outbox.flush_with_piggybacked();
            }
            None => self.outbox.flush(),
        }
        // Only now, so that an ACK is always either sent or on the page.
        self.parting.iter_mut().for_each(|parting| parting.set(self.acks.held()));
        self.is_delaying_ack = self.acks.held().is_some();
    }

    fn queue_ack(&mut self, ack: &Ack) {
        let length = build(self.outbox.reserve(), &ack.headers, 0, &mut Gather::new(empty()));
        self.outbox.commit(&ack.track, length);
    }
}
