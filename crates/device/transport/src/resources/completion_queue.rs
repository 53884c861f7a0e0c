//! One completion queue: its entries, its arming and its overrun.

use softrdma_wire::Qpn;

use super::Notice;
use crate::{Arm, Completion, CqId, Event, Skim, Status, VerbError};

pub(super) struct CompletionQueue {
    /// Grows on demand, since programs ask for far more than they use.
    /// Unlike a deque, a vector takes an entry without copying it through the stack.
    entries: Vec<Completion>,
    /// How many of the first entries have been handed over already.
    spent: usize,
    capacity: u32,
    armed: Option<Arm>,
    overrun: bool,
}

impl CompletionQueue {
    pub fn new(capacity: u32) -> Self {
        Self { entries: Vec::new(), spent: 0, capacity, armed: None, overrun: false }
    }

    pub fn resize(&mut self, capacity: u32) -> Result<(), VerbError> {
        VerbError::at_most("the number of completions held", self.len() as u64, capacity)?;
        self.capacity = capacity;
        Ok(())
    }

    /// Asking for solicited completions does not narrow a request for any (11.4.2.2).
    pub fn arm(&mut self, arm: Arm) {
        self.armed = self.armed.max(Some(arm));
    }

    pub fn withdraw(&mut self, qpn: Qpn) {
        self.drop_spent();
        self.entries.retain(|completion| completion.qpn != qpn);
    }

    #[inline(always)]
    pub fn push(&mut self, id: CqId, completion: Completion, solicited: bool) -> Option<Notice> {
        if self.overrun {
            return None;
        }
        if self.len() >= self.capacity as usize
            || self.entries.len() == self.entries.capacity() && !self.grow()
        {
            self.overrun = true;
            return Some(Notice::Event(Event::CqOverrun(id)));
        }
        self.entries.push(completion);
        let urgent = solicited || completion.status != Status::Success;
        self.armed.take_if(|arm| urgent || *arm == Arm::Any).map(|_| Notice::Completion(id))
    }

    #[inline(always)]
    pub fn poll(
        &mut self,
        most: usize,
        mut each: impl FnMut(&Completion),
    ) -> Result<usize, VerbError> {
        if self.overrun && self.len() == 0 {
            return Err(VerbError::Invalid("the completion queue has overrun"));
        }
        let count = most.min(self.len());
        if count > 0 {
            for completion in &self.entries[self.spent..][..count] {
                each(completion);
            }
            self.spent += count;
            if self.len() == 0 {
                self.entries.clear();
                self.spent = 0;
            } else if self.spent >= self.len() {
                self.drop_spent();
            }
        }
        Ok(count)
    }

    #[inline(always)]
    pub fn skim(&mut self, mut take: impl FnMut(&Completion) -> bool) -> Skim {
        // Nothing is spent while there are fewer than two entries.
        let last = match &self.entries[..] {
            [] if !self.overrun => return Skim::Empty,
            [lone] => Some(lone),
            [first, second]
                if self.spent == 1 || first.status == Status::Success && take(first) =>
            {
                self.spent = 1;
                Some(second)
            }
            _ => None,
        };
        if let Some(last) = last
            && last.status == Status::Success
            && take(last)
        {
            self.entries.clear();
            self.spent = 0;
            return Skim::Taken;
        }
        std::hint::cold_path();
        Skim::Left(self.len())
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.entries.len() - self.spent
    }

    /// False if memory has run out.
    #[cold]
    fn grow(&mut self) -> bool {
        self.entries.try_reserve(1).is_ok()
    }

    fn drop_spent(&mut self) {
        self.entries.drain(..std::mem::take(&mut self.spent));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use softrdma_wire::Trailer;

    use super::*;
    use crate::{Completed, WorkId};

    fn queue_of(statuses: &[Status]) -> CompletionQueue {
        let mut queue = CompletionQueue::new(8);
        queue.entries.extend(statuses.iter().zip(0..).map(|(&status, id)| Completion {
            id: WorkId(id),
            status,
            operation: Completed::Send,
            qpn: Qpn::new(2),
            length: 0,
            trailer: Trailer::None,
            datagram_source: None,
            over_ipv4: false,
            time: Instant::now(),
        }));
        queue
    }

    /// The outcome, and the ids that were taken.
    fn skim(queue: &mut CompletionQueue, most: usize) -> (Skim, Vec<u64>) {
        let mut ids = Vec::new();
        let outcome = queue.skim(|it| (ids.len() < most).then(|| ids.push(it.id.0)).is_some());
        (outcome, ids)
    }

    #[test]
    fn a_skim_goes_on_where_the_last_stopped() {
        let mut queue = queue_of(&[Status::Success; 2]);
        assert_eq!(skim(&mut queue, 0), (Skim::Left(2), vec![]));
        assert_eq!(skim(&mut queue, 1), (Skim::Left(1), vec![0]));
        assert_eq!(skim(&mut queue, 2), (Skim::Taken, vec![1]));
        assert_eq!(skim(&mut queue, 2), (Skim::Empty, vec![]));
        assert_eq!(skim(&mut queue_of(&[Status::Success; 2]), 2), (Skim::Taken, vec![0, 1]));
    }

    #[test]
    fn a_skim_leaves_failures_and_longer_queues_to_a_poll() {
        let (good, bad) = (Status::Success, Status::Flushed);
        for (statuses, taken) in [(&[good, bad][..], 1), (&[bad, good], 0), (&[good; 3], 0)] {
            let mut queue = queue_of(statuses);
            let (outcome, mut ids) = skim(&mut queue, 3);
            assert_eq!((outcome, ids.len()), (Skim::Left(statuses.len() - taken), taken));
            queue.poll(3, |it| ids.push(it.id.0)).unwrap();
            assert!(ids.into_iter().eq(0..statuses.len() as u64));
        }
    }
}
