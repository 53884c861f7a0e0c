//! One completion queue: its entries, its arming and its overrun.

use std::collections::VecDeque;

use softrdma_wire::Qpn;

use super::Notice;
use crate::{Arm, Completion, CqId, Event, Status, VerbError};

pub(super) struct CompletionQueue {
    /// Grows on demand, since programs ask for far more than they use.
    entries: VecDeque<Completion>,
    capacity: u32,
    armed: Option<Arm>,
    overrun: bool,
}

impl CompletionQueue {
    pub fn new(capacity: u32) -> Self {
        Self { entries: VecDeque::new(), capacity, armed: None, overrun: false }
    }

    pub fn resize(&mut self, capacity: u32) -> Result<(), VerbError> {
        VerbError::at_most("the number of completions held", self.entries.len() as u64, capacity)?;
        self.capacity = capacity;
        Ok(())
    }

    /// Asking for solicited completions does not narrow a request for any (11.4.2.2).
    pub fn arm(&mut self, arm: Arm) {
        self.armed = self.armed.max(Some(arm));
    }

    pub fn withdraw(&mut self, qpn: Qpn) {
        self.entries.retain(|completion| completion.qpn != qpn);
    }

    #[inline(always)]
    pub fn push(&mut self, id: CqId, completion: Completion, solicited: bool) -> Option<Notice> {
        if self.overrun {
            return None;
        }
        if self.entries.len() >= self.capacity as usize {
            self.overrun = true;
            return Some(Notice::Event(Event::CqOverrun(id)));
        }
        self.entries.push_back(completion);
        let urgent = solicited || completion.status != Status::Success;
        self.armed.take_if(|arm| urgent || *arm == Arm::Any).map(|_| Notice::Completion(id))
    }

    #[inline(always)]
    pub fn poll(
        &mut self,
        most: usize,
        mut each: impl FnMut(&Completion),
    ) -> Result<usize, VerbError> {
        if self.overrun && self.entries.is_empty() {
            return Err(VerbError::Invalid("the completion queue has overrun"));
        }
        let mut count = 0;
        while count < most
            && let Some(completion) = self.entries.front()
        {
            each(completion);
            self.entries.pop_front();
            count += 1;
        }
        Ok(count)
    }
}
