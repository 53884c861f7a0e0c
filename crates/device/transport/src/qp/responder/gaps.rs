//! Requests that come after a lost packet. Each gap draws one NAK (9.7.4.1.1). What follows it is
//! kept if there is room, and is checked and carried out only when its turn comes.

use softrdma_wire::{Nak, Psn, Syndrome};

use super::Responder;
use crate::context::Burst;
use crate::qp::{Failed, Settings};
use crate::resources::User;
use crate::{Context, Memory};

impl Responder {
    #[cold]
    pub(super) fn handle_early<M: Memory>(
        &mut self,
        settings: &Settings,
        burst: &Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) {
        if !self.has_refused {
            self.name_gap();
        }
        if !self.may_keep {
            return;
        }
        let (user, reorder_buffers) =
            (User::Responder(settings.qpn), &mut cx.resources.reorder_buffers);
        let own = if self.kept_since == Some(self.expected) {
            reorder_buffers.take_own(user)
        } else {
            None
        };
        let Some(mut reorder_buffer) = own.or_else(|| reorder_buffers.take_empty(user, cx.now))
        else {
            return;
        };
        reorder_buffer.keep::<M>(burst, self.expected, settings.mtu());
        self.kept_since = (!reorder_buffer.is_empty()).then_some(self.expected);
        reorder_buffers.put_back(reorder_buffer, cx.now);
    }

    /// Carries out the kept requests that are next, now that the one at `filled` has come.
    #[cold]
    pub(super) fn resume<M: Memory>(
        &mut self,
        settings: &Settings,
        filled: Psn,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Failed> {
        // Direct copies pass the reorder buffer by, perhaps for a whole circle of PSNs.
        let is_current = self.kept_since.take() == Some(filled);
        let Some(mut reorder_buffer) =
            cx.resources.reorder_buffers.take_own(User::Responder(settings.qpn))
        else {
            return Ok(());
        };
        let mut outcome = Ok(());
        while is_current
            && !self.has_refused
            && let Some(burst) = reorder_buffer.take::<M>(self.expected, settings.mtu())
        {
            outcome = self.carry_out(settings, &burst, cx);
        }
        if self.has_refused || !is_current {
            reorder_buffer.clear();
        }
        self.kept_since = (!reorder_buffer.is_empty()).then_some(self.expected);
        cx.resources.reorder_buffers.put_back(reorder_buffer, cx.now);
        // The next gap gets no NAK yet: a requester that has gone back is about to fill it.
        outcome
    }

    pub fn awaits_more_packets(&self) -> bool {
        if self.has_refused { self.may_keep } else { self.is_unacknowledged }
    }

    pub fn name_gap(&mut self) {
        // Until the PSNs are seen to agree, what comes may be left over from an earlier connection.
        (self.has_refused, self.may_keep) = (true, self.is_in_step);
        self.is_unacknowledged = false;
        self.acknowledgement = Some((self.expected, Syndrome::Nak(Nak::Sequence)));
    }
}
