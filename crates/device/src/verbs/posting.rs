//! Posting lists of work requests, under one lock each.

use std::time::Instant;

use softrdma_transport::{
    Data, Operation, QueuePair, ReceiveRequest, Resources, SendRequest, VerbError,
};
use softrdma_wire::{Qpn, SrqNumber};

use crate::{Device, Result};

pub struct SendBatch<'a> {
    qp: &'a mut QueuePair,
    max_read_sges: u32,
    posted: usize,
}

impl SendBatch<'_> {
    #[inline(always)]
    pub fn post(&mut self, request: &SendRequest<'_>) -> Result<(), VerbError> {
        if let (Operation::Read { .. }, Data::List(list)) = (request.operation, request.data) {
            VerbError::at_most(
                "the number of SGEs in a read",
                list.len() as u64,
                self.max_read_sges,
            )?;
        }
        self.qp.post_send(request).map(|()| self.posted += 1)
    }

    /// Takes back everything that this batch has posted.
    pub fn cancel(&mut self) {
        self.qp.take_back_sends(std::mem::take(&mut self.posted));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiveTarget {
    Qp(Qpn),
    Shared(SrqNumber),
}

pub struct ReceiveBatch<'a>(ReceiveQueue<'a>);

enum ReceiveQueue<'a> {
    Own(&'a mut QueuePair),
    Shared(&'a mut Resources, SrqNumber),
}

impl ReceiveBatch<'_> {
    #[inline]
    pub fn post(&mut self, request: &ReceiveRequest<'_>) -> Result<(), VerbError> {
        match &mut self.0 {
            ReceiveQueue::Own(qp) => qp.post_receive(request),
            ReceiveQueue::Shared(resources, srq) => resources.post_shared_receive(*srq, request),
        }
    }
}

impl Device {
    /// What `fill` has posted goes out even if it then fails. It must not call the device.
    #[inline(always)]
    pub fn post_sends(
        &self,
        qpn: Qpn,
        fill: impl FnOnce(&mut SendBatch<'_>) -> Result<(), VerbError>,
    ) -> Result<()> {
        let shared = self.shared()?;
        let mut state = shared.lock();
        state.calls += 1;
        let result = fill(&mut SendBatch {
            qp: &mut state.engine.queues.pairs.get(qpn)?.qp,
            max_read_sges: self.limits().max_read_sges,
            posted: 0,
        });
        let now = Instant::now();
        state.engine.push(qpn, now);
        shared.unlock(state, now);
        Ok(result?)
    }

    /// As [`Self::post_sends`].
    #[inline]
    pub fn post_receives(
        &self,
        target: ReceiveTarget,
        fill: impl FnOnce(&mut ReceiveBatch<'_>) -> Result<(), VerbError>,
    ) -> Result<()> {
        let shared = self.shared()?;
        let mut state = shared.lock();
        state.calls += 1;
        let queues = &mut state.engine.queues;
        let qpn = match target {
            ReceiveTarget::Qp(qpn) => qpn,
            ReceiveTarget::Shared(srq) => {
                return Ok(fill(&mut ReceiveBatch(ReceiveQueue::Shared(
                    &mut queues.resources,
                    srq,
                )))?);
            }
        };
        let qp = &mut queues.pairs.get(qpn)?.qp;
        let result = fill(&mut ReceiveBatch(ReceiveQueue::Own(qp)));
        if qp.is_stopped() {
            let now = Instant::now();
            state.engine.push(qpn, now);
            shared.unlock(state, now);
        }
        Ok(result?)
    }
}
