//! One completion queue: its entries, its arming and its overrun.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use softrdma_wire::Qpn;

use super::PendingEvent;
use crate::{Arm, Completion, CqId, Event, Status, VerbError};

/// What all parts of a queue share.
#[derive(Default)]
pub(super) struct Common {
    /// Which completions raise the next notification. The shards' locks order it against their entries.
    arming: AtomicU8,
    has_overrun: AtomicBool,
}

impl Common {
    const NONE: u8 = 0;
    const SOLICITED: u8 = 1;
    const ANY: u8 = 2;

    #[inline(always)]
    fn fires(&self, is_urgent: bool) -> bool {
        let needed = if is_urgent { Self::SOLICITED } else { Self::ANY };
        self.arming.load(Relaxed) >= needed && self.arming.swap(Self::NONE, Relaxed) != Self::NONE
    }
}

pub(super) struct CompletionQueue {
    /// Grows on demand, since programs ask for far more than they use.
    /// Unlike a deque, a vector takes an entry without copying it through the stack.
    entries: Vec<Completion>,
    /// How many of the first entries have been handed over already.
    spent: usize,
    /// A queue pair's entries before this index are void. Removing them at once would make it
    /// quadratic to destroy many queue pairs.
    withdrawn: FxHashMap<Qpn, usize>,
    withheld: FxHashMap<Qpn, Vec<Completion>>,
    pub capacity: u32,
    common: Arc<Common>,
    has_lost_entries: bool,
}

impl CompletionQueue {
    pub fn new(capacity: u32, common: Arc<Common>) -> Self {
        let (entries, withdrawn, withheld) = Default::default();
        Self { entries, spent: 0, withdrawn, withheld, capacity, common, has_lost_entries: false }
    }

    pub fn held(&mut self) -> usize {
        self.compact();
        self.len()
    }

    /// Asking for solicited completions does not narrow a request for any (11.4.2.2).
    pub fn arm(&mut self, arm: Arm) {
        let level = if arm == Arm::Any { Common::ANY } else { Common::SOLICITED };
        self.common.arming.fetch_max(level, Relaxed);
    }

    pub fn withdraw(&mut self, qpn: Qpn) {
        self.withheld.remove(&qpn);
        if self.len() > 0 {
            self.withdrawn.insert(qpn, self.entries.len());
        }
    }

    pub fn withhold(&mut self, qpn: Qpn) {
        self.compact();
        let own = self.entries.extract_if(.., |completion| completion.qpn == qpn);
        self.withheld.entry(qpn).or_default().extend(own);
    }

    /// Gives what was withheld, to be pushed again.
    pub fn release(&mut self, qpn: Qpn) -> Vec<Completion> {
        self.withheld.remove(&qpn).unwrap_or_default()
    }

    #[inline(always)]
    pub fn push(
        &mut self,
        id: CqId,
        completion: Completion,
        solicited: bool,
    ) -> Option<PendingEvent> {
        if self.common.has_overrun.load(Relaxed) {
            return self.lose_entry(id);
        }
        if !self.withheld.is_empty()
            && let Some(withheld) = self.withheld.get_mut(&completion.qpn)
        {
            std::hint::cold_path();
            // One more than fits is enough to overrun the queue later.
            withheld.extend(Some(completion).filter(|_| withheld.len() <= self.capacity as usize));
            return None;
        }
        let is_full =
            self.len() >= self.capacity as usize || self.entries.len() == self.entries.capacity();
        if is_full && !self.make_room() {
            return self.lose_entry(id);
        }
        self.entries.push(completion);
        let urgent = solicited || completion.status != Status::Success;
        self.common.fires(urgent).then_some(PendingEvent::Completion(id))
    }

    #[inline(always)]
    pub fn poll(
        &mut self,
        most: usize,
        mut each: impl FnMut(&Completion),
    ) -> Result<usize, VerbError> {
        if self.len() == 0 {
            return match self.common.has_overrun.load(Relaxed) {
                true => Err(VerbError::Invalid("the completion queue has overrun")),
                false => Ok(0),
            };
        }
        let mut count = 0;
        while count < most
            && let Some(completion) = self.entries.get(self.spent)
        {
            if self.withdrawn.is_empty() || !is_void(&self.withdrawn, self.spent, completion) {
                each(completion);
                count += 1;
            }
            self.spent += 1;
        }
        if self.len() == 0 && self.withdrawn.is_empty() {
            self.entries.clear();
            self.spent = 0;
        } else if self.spent >= self.len() {
            self.compact();
        }
        Ok(count)
    }

    #[cold]
    fn lose_entry(&mut self, id: CqId) -> Option<PendingEvent> {
        let is_first_here = !std::mem::replace(&mut self.has_lost_entries, true);
        is_first_here.then(|| match self.common.has_overrun.swap(true, Relaxed) {
            false => PendingEvent::Event(Event::CqOverrun(id)),
            true => PendingEvent::OverrunElsewhere(id),
        })
    }

    /// With the void entries.
    #[inline(always)]
    fn len(&self) -> usize {
        self.entries.len() - self.spent
    }

    /// False if the queue is full, or memory has run out.
    #[cold]
    fn make_room(&mut self) -> bool {
        if self.len() >= self.capacity as usize {
            self.compact();
        }
        self.len() < self.capacity as usize && self.entries.try_reserve(1).is_ok()
    }

    /// Removes the entries that are spent or void.
    #[inline(never)]
    fn compact(&mut self) {
        let (spent, withdrawn) =
            (std::mem::take(&mut self.spent), std::mem::take(&mut self.withdrawn));
        let mut indices = 0..;
        self.entries.retain(|completion| {
            indices
                .next()
                .is_some_and(|index| index >= spent && !is_void(&withdrawn, index, completion))
        });
    }
}

fn is_void(withdrawn: &FxHashMap<Qpn, usize>, index: usize, completion: &Completion) -> bool {
    withdrawn.get(&completion.qpn).is_some_and(|end| index < *end)
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use softrdma_wire::Trailer;

    use super::*;
    use crate::{Completed, WorkId};

    fn push(queue: &mut CompletionQueue, qpn: u32, id: u64) -> Option<PendingEvent> {
        let completion = Completion {
            id: WorkId(id),
            status: Status::Success,
            operation: Completed::Send,
            qpn: Qpn::new(qpn),
            length: 0,
            trailer: Trailer::None,
            datagram_source: None,
            over_ipv4: false,
            source_suffix: 0,
            time: Instant::now(),
        };
        queue.push(CqId(0), completion, false)
    }

    fn poll(queue: &mut CompletionQueue, most: usize) -> Vec<u64> {
        let mut ids = Vec::new();
        queue.poll(most, |completion| ids.push(completion.id.0)).unwrap();
        ids
    }

    #[test]
    fn withdrawn_entries_take_no_room_and_later_ones_stay() {
        for polls_first in [false, true] {
            let mut queue = CompletionQueue::new(4, Arc::default());
            (0..4).for_each(|id| _ = push(&mut queue, 2 + id as u32 % 2, id));
            queue.withdraw(Qpn::new(2));
            if polls_first {
                assert_eq!(poll(&mut queue, 1), [1]);
            }
            assert_eq!([4, 5].map(|id| push(&mut queue, 2, id)), [None; 2]);
            assert_eq!(poll(&mut queue, 9), [1, 3, 4, 5][usize::from(polls_first)..]);
        }
    }

    #[test]
    fn one_parts_overrun_is_the_whole_queues_and_raises_one_event() {
        let common = Arc::<Common>::default();
        let [mut one, mut other] =
            [1, 1].map(|size| CompletionQueue::new(size, Arc::clone(&common)));
        let overrun = Some(PendingEvent::Event(Event::CqOverrun(CqId(0))));
        assert_eq!([0, 1, 2].map(|id| push(&mut one, 2, id)), [None, overrun, None]);
        assert!(other.poll(1, |_| {}).is_err());
        assert_eq!(
            [3, 4].map(|id| push(&mut other, 3, id)),
            [Some(PendingEvent::OverrunElsewhere(CqId(0))), None]
        );
    }

    #[test]
    fn withheld_entries_let_others_pass() {
        let mut queue = CompletionQueue::new(8, Arc::default());
        push(&mut queue, 2, 0);
        queue.withhold(Qpn::new(2));
        push(&mut queue, 2, 1);
        push(&mut queue, 3, 2);
        assert_eq!(poll(&mut queue, 9), [2]);
        assert!(queue.release(Qpn::new(2)).iter().map(|it| it.id.0).eq([0, 1]));
    }
}
