//! Posted receives, of one queue pair or shared.

use std::collections::VecDeque;

use crate::{ReceiveRequest, Sge, VerbError, WorkId};

/// A receive that has left its queue. One value is used again and again, to save allocating.
#[derive(Default)]
pub(crate) struct ReceiveWqe {
    pub id: WorkId,
    pub list: Vec<Sge>,
}

pub(crate) struct ReceiveQueue {
    /// Each request's id, and how many of `sges` are its own.
    requests: VecDeque<(WorkId, u32)>,
    sges: VecDeque<Sge>,
    capacity: u32,
    max_sges: u32,
}

impl ReceiveQueue {
    pub fn new(capacity: u32, max_sges: u32) -> Self {
        Self { requests: VecDeque::new(), sges: VecDeque::new(), capacity, max_sges }
    }

    pub fn len(&self) -> u32 {
        self.requests.len() as u32
    }

    pub fn resize(&mut self, capacity: u32) -> Result<(), VerbError> {
        VerbError::at_most("the number of receives posted", self.len(), capacity)?;
        self.capacity = capacity;
        Ok(())
    }

    #[inline(always)]
    pub fn post(&mut self, request: &ReceiveRequest<'_>) -> Result<(), VerbError> {
        VerbError::at_most("the number of SGEs", request.list.len() as u64, self.max_sges)?;
        if self.len() >= self.capacity {
            return Err(VerbError::Full("receive queue"));
        }
        if self.requests.len() == self.requests.capacity()
            || self.sges.capacity() - self.sges.len() < request.list.len()
        {
            self.grow(request.list.len())?;
        }
        self.requests.push_back((request.id, request.list.len() as u32));
        for sge in request.list {
            self.sges.push_back(*sge);
        }
        Ok(())
    }

    #[cold]
    fn grow(&mut self, sges: usize) -> Result<(), VerbError> {
        let grown = self.requests.try_reserve(1).and_then(|()| self.sges.try_reserve(sges));
        grown.or(Err(VerbError::Exhausted("receive")))
    }

    pub fn room_of_next(&self) -> Option<u64> {
        let &(_, count) = self.requests.front()?;
        Some(self.sges.iter().take(count as usize).map(|sge| u64::from(sge.length)).sum())
    }

    /// Moves the oldest receive into `receive`, if there is one.
    #[inline(always)]
    pub fn take(&mut self, receive: &mut ReceiveWqe) -> bool {
        let Some((id, count)) = self.requests.pop_front() else { return false };
        receive.id = id;
        receive.list.clear();
        for _ in 0..count {
            if let Some(sge) = self.sges.pop_front() {
                receive.list.push(sge);
            }
        }
        true
    }
}
