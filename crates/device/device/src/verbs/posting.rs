//! Posting lists of work requests, under one lock each.

use softrdma_check::Posts;
use softrdma_os::sanitizer::{self, Topic};
use softrdma_transport::{
    Countdown, Data, InjectedError, Operation, QpKind, QueuePair, ReceiveRequest, ReceiveTarget,
    Resources, SendRequest, VerbError,
};
use softrdma_wire::{Qpn, SrqNumber};

use crate::{Device, Result, Verb};

pub struct SendBatch<'a> {
    qp: &'a mut QueuePair,
    injected_errors: &'a Countdown<InjectedError>,
    max_read_sges: u32,
    posted: usize,
    /// For the checker.
    log: Option<&'a mut Posts>,
}

impl SendBatch<'_> {
    #[inline(always)]
    pub fn post(&mut self, request: &SendRequest<'_>) -> Result<(), VerbError> {
        let outcome = self.add(request);
        if let Some(log) = &mut self.log {
            log.add_send(request, outcome.is_ok());
        }
        outcome
    }

    #[inline(always)]
    fn add(&mut self, request: &SendRequest<'_>) -> Result<(), VerbError> {
        if let (Operation::Read { .. }, Data::List(list)) = (request.operation, request.data) {
            VerbError::at_most(
                "the number of SGEs in a read",
                list.len() as u64,
                self.max_read_sges,
            )?;
        }
        self.qp.post_send(request)?;
        self.posted += 1;
        if let Some(status) = self.injected_errors.judge(self.qp.qpn(), request.operation) {
            self.qp.fail_newest_send(status);
        }
        Ok(())
    }

    /// Takes back everything that this batch has posted.
    pub fn cancel(&mut self) {
        self.qp.take_back_sends(std::mem::take(&mut self.posted));
        self.log.iter_mut().for_each(|log| log.cancel());
    }
}

pub struct ReceiveBatch<'a> {
    queue: ReceiveQueue<'a>,
    log: Option<&'a mut Posts>,
}

enum ReceiveQueue<'a> {
    Own(&'a mut QueuePair),
    Shared(&'a mut Resources, SrqNumber),
}

impl ReceiveBatch<'_> {
    #[inline(always)]
    pub fn post(&mut self, request: &ReceiveRequest<'_>) -> Result<(), VerbError> {
        let outcome = match &mut self.queue {
            ReceiveQueue::Own(qp) => qp.post_receive(request),
            ReceiveQueue::Shared(resources, srq) => resources.post_shared_receive(*srq, request),
        };
        if let Some(log) = &mut self.log {
            log.add_receive(request, outcome.is_ok());
        }
        outcome
    }
}

/// A send comes before its own completion, and before that of the receive which it takes.
#[cold]
fn tell_sanitizer(qp: &QueuePair) {
    Topic::QueuePair(qp.qpn().get()).release();
    match qp.setup().kind {
        QpKind::Ud => Topic::AnyReceive.release(),
        _ => Topic::QueuePair(qp.attributes().peer.get()).release(),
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
        self.called(Verb::PostSend)?;
        let shard = self.shared()?.shard_of_qp(qpn)?;
        let mut state = shard.lock();
        let queues = &mut state.engine.queues;
        let qp = &mut queues.qps.get(qpn)?.qp;
        if sanitizer::is_present() {
            tell_sanitizer(qp);
        }
        let result = fill(&mut SendBatch {
            qp,
            injected_errors: &queues.resources.injected_errors,
            max_read_sges: self.limits().max_read_sges,
            posted: 0,
            log: queues.checking.as_mut().map(|it| &mut it.checker.posts),
        });
        queues.check(|checker, view| checker.sends_posted(qpn, result, view));
        state.engine.push(qpn);
        shard.unlock(state);
        Ok(result?)
    }

    /// As [`Self::post_sends`].
    #[inline(always)]
    pub fn post_receives(
        &self,
        target: ReceiveTarget,
        fill: impl FnOnce(&mut ReceiveBatch<'_>) -> Result<(), VerbError>,
    ) -> Result<()> {
        self.called(match target {
            ReceiveTarget::Qp(_) => Verb::PostRecv,
            ReceiveTarget::Shared(_) => Verb::PostSrqRecv,
        })?;
        let shard = match target {
            ReceiveTarget::Qp(qpn) => self.shared()?.shard_of_qp(qpn)?,
            ReceiveTarget::Shared(srq) => self.shared()?.shard_of_srq(srq),
        };
        let mut state = shard.lock();
        let queues = &mut state.engine.queues;
        match target {
            _ if !sanitizer::is_present() => {}
            ReceiveTarget::Qp(qpn) => Topic::QueuePair(qpn.get()).release(),
            ReceiveTarget::Shared(_) => Topic::AnyReceive.release(),
        }
        let (queue, stopped) = match target {
            ReceiveTarget::Qp(qpn) => {
                let qp = &mut queues.qps.get(qpn)?.qp;
                let stopped = qp.is_stopped().then_some(qpn);
                (ReceiveQueue::Own(qp), stopped)
            }
            ReceiveTarget::Shared(srq) => (ReceiveQueue::Shared(&mut queues.resources, srq), None),
        };
        let log = queues.checking.as_mut().map(|it| &mut it.checker.posts);
        let result = fill(&mut ReceiveBatch { queue, log });
        queues.check(|checker, view| checker.receives_posted(target, result, view));
        if let Some(qpn) = stopped {
            std::hint::cold_path();
            state.engine.push(qpn);
            shard.unlock(state);
        }
        Ok(result?)
    }
}
