//! Read responses that come after a lost one. They are kept if there is room, so that only the
//! missing ones need be asked for again, and they are placed when their turn comes.

use super::Requester;
use crate::context::Burst;
use crate::qp::{Failed, Settings};
use crate::resources::User;
use crate::{Context, Memory, Operation};

impl Requester {
    #[cold]
    pub(super) fn keep_early_response<M: Memory>(
        &mut self,
        settings: &Settings,
        burst: &Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) {
        let (user, reorder_buffers) =
            (User::Requester(settings.qpn), &mut cx.resources.reorder_buffers);
        let own = if self.has_early_responses { reorder_buffers.take_own(user) } else { None };
        let Some(mut reorder_buffer) = own.or_else(|| reorder_buffers.take_empty(user, cx.now))
        else {
            return;
        };
        reorder_buffer.keep::<M>(burst, self.psn(self.acknowledged), settings.mtu());
        self.has_early_responses = !reorder_buffer.is_empty();
        reorder_buffers.put_back(reorder_buffer, cx.now);
    }

    /// Places the kept responses that are next. Any that are left follow another gap.
    #[cold]
    pub(super) fn place_early_responses<M: Memory>(
        &mut self,
        settings: &Settings,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Failed> {
        self.has_early_responses = false;
        let user = User::Requester(settings.qpn);
        let Some(mut reorder_buffer) = cx.resources.reorder_buffers.take_own(user) else {
            return Ok(());
        };
        let mut outcome = Ok(());
        while outcome.is_ok()
            && let Some(burst) =
                reorder_buffer.take::<M>(self.psn(self.acknowledged), settings.mtu())
        {
            outcome = self.accept_result(settings, &burst, cx);
        }
        self.has_early_responses = !reorder_buffer.is_empty();
        cx.resources.reorder_buffers.put_back(reorder_buffer, cx.now);
        outcome
    }

    /// How many responses are missing before those that are kept, if one read request covers them.
    pub(super) fn missing_responses<M>(
        &self,
        settings: &Settings,
        cx: &mut Context<'_, M>,
    ) -> Option<u32> {
        let work = self.queue.get(0).filter(|_| self.has_early_responses)?;
        let Operation::Read { .. } = work.operation else { return None };
        let reorder_buffer = cx.resources.reorder_buffers.own(User::Requester(settings.qpn))?;
        let missing = reorder_buffer.first_psn()?.since(self.psn(self.acknowledged));
        let asked_for = self.awaited.front()? - self.acknowledged;
        (1..=asked_for).contains(&missing.into()).then_some(missing)
    }
}
