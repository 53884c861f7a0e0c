//! The responder's part in brief sends.

use softrdma_wire::{Msn, Psn, Syndrome};

use super::Responder;
use super::messages::Messages;

impl Responder {
    /// Lets `accept` have a message of one packet, if that is the next in sequence.
    #[inline(always)]
    pub fn take_brief(&mut self, psn: Psn, accept: impl FnOnce(&mut Messages) -> bool) -> bool {
        let is_taken = psn == self.expected
            && self.is_in_step
            && !self.has_refused
            && accept(&mut self.messages);
        if is_taken {
            self.acknowledgement = Some((psn, Syndrome::ACK));
            (self.expected, self.finished) = (psn.advance(1), self.finished.next());
        }
        is_taken
    }

    /// The next response, if it is an ACK.
    #[inline(always)]
    pub fn take_plain_ack(&mut self) -> Option<(Psn, Msn)> {
        let is_next = !self.replies.has_unsent();
        let ack =
            self.acknowledgement.take_if(|(_, syndrome)| is_next && *syndrome == Syndrome::ACK);
        ack.map(|(psn, _)| (psn, self.finished))
    }
}
