//! Read responses that come after a lost one. They are kept if there is room, so that only the
//! missing ones need be asked for again, and they are placed when their turn comes.

use super::Requester;
use crate::context::Run;
use crate::qp::{Failed, Settings};
use crate::resources::User;
use crate::{Context, Memory, Operation};

impl Requester {
    #[cold]
    pub(super) fn keep_early_response<M: Memory>(
        &mut self,
        settings: &Settings,
        run: &Run<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) {
        let (user, shelves) = (User::Requester(settings.qpn), &mut cx.resources.shelves);
        let own = if self.has_early_responses { shelves.take_own(user) } else { None };
        let Some(mut shelf) = own.or_else(|| shelves.take_empty(user, cx.now)) else { return };
        shelf.keep::<M>(run, self.psn(self.acknowledged), settings.mtu());
        self.has_early_responses = !shelf.is_empty();
        shelves.put_back(shelf, cx.now);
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
        let Some(mut shelf) = cx.resources.shelves.take_own(user) else { return Ok(()) };
        let mut outcome = Ok(());
        while outcome.is_ok()
            && let Some(run) = shelf.take::<M>(self.psn(self.acknowledged), settings.mtu())
        {
            outcome = self.accept_result(settings, &run, cx);
        }
        self.has_early_responses = !shelf.is_empty();
        cx.resources.shelves.put_back(shelf, cx.now);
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
        let shelf = cx.resources.shelves.own(User::Requester(settings.qpn))?;
        let missing = shelf.first_psn()?.since(self.psn(self.acknowledged));
        let asked_for = self.awaited.front()? - self.acknowledged;
        (1..=asked_for).contains(&missing.into()).then_some(missing)
    }
}
