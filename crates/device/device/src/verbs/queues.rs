//! Completion queues and shared receive queues.

use std::sync::Arc;

use softrdma_os::EventQueue;
use softrdma_transport::{CqId, SrqAttributes, SrqSetup, VerbError};
use softrdma_wire::SrqNumber;

use crate::engine::CqObserver;
use crate::limits::room_for;
use crate::{Device, Observer, Result, Verb};

impl Device {
    /// A notification pushes the observer's cookie to `channel`.
    pub fn create_cq(
        &self,
        entries: u32,
        observer: Observer,
        channel: Option<Arc<EventQueue<u64>>>,
    ) -> Result<CqId> {
        self.called(Verb::CreateCq)?;
        self.limits().check_cq(entries)?;
        let engine = &mut self.lock()?.engine;
        room_for("completion queue", engine.queues.resources.census().cqs, self.limits().max_cqs)?;
        let cq = engine.queues.resources.create_cq(entries);
        engine.observers.cqs.insert(cq, CqObserver { observer, channel });
        engine.queues.check(|checker, _| checker.cq_sized(cq, entries));
        Ok(cq)
    }

    pub fn resize_cq(&self, cq: CqId, entries: u32) -> Result<()> {
        self.called(Verb::ResizeCq)?;
        self.limits().check_cq(entries)?;
        let queues = &mut self.lock()?.engine.queues;
        queues.resources.resize_cq(cq, entries)?;
        queues.check(|checker, _| checker.cq_sized(cq, entries));
        Ok(())
    }

    pub fn destroy_cq(&self, cq: CqId) -> Result<()> {
        self.called(Verb::DestroyCq)?;
        let engine = &mut self.lock()?.engine;
        engine.queues.resources.destroy_cq(cq)?;
        if let Some(CqObserver { observer, channel }) = engine.observers.cqs.remove(&cq) {
            observer.withdraw();
            channel.map(|channel| channel.withdraw(|cookie| *cookie == observer.cookie));
        }
        Ok(())
    }

    /// From now on, each completion carries the time at which it was made, which has a cost.
    pub fn keep_exact_times(&self) -> Result<()> {
        self.lock().map(|mut state| state.engine.clock.is_always_exact = true)
    }

    pub fn create_srq(&self, setup: &SrqSetup, observer: Observer) -> Result<SrqNumber> {
        self.called(Verb::CreateSrq)?;
        self.check_srq(setup.requests, setup.sges)?;
        let engine = &mut self.lock()?.engine;
        room_for(
            "shared receive queue",
            engine.queues.resources.census().srqs,
            self.limits().max_srqs,
        )?;
        let srq =
            engine.queues.resources.create_srq(&SrqSetup { sges: setup.sges.max(1), ..*setup })?;
        engine.observers.srqs.insert(srq, observer);
        engine.queues.check(|checker, _| checker.srq_created(srq));
        Ok(srq)
    }

    pub fn query_srq(&self, srq: SrqNumber) -> Result<SrqAttributes> {
        self.called(Verb::QuerySrq)?;
        Ok(self.lock()?.engine.queues.resources.query_srq(srq)?)
    }

    pub fn modify_srq(
        &self,
        srq: SrqNumber,
        requests: Option<u32>,
        limit: Option<u32>,
    ) -> Result<()> {
        self.called(Verb::ModifySrq)?;
        requests.map_or(Ok(()), |requests| self.check_srq(requests, 1))?;
        Ok(self.lock()?.engine.queues.resources.modify_srq(srq, requests, limit)?)
    }

    pub fn destroy_srq(&self, srq: SrqNumber) -> Result<()> {
        self.called(Verb::DestroySrq)?;
        let engine = &mut self.lock()?.engine;
        engine.queues.resources.destroy_srq(srq)?;
        engine.queues.check(|checker, _| checker.srq_destroyed(srq));
        engine.observers.srqs.remove(&srq).inspect(Observer::withdraw);
        Ok(())
    }

    fn check_srq(&self, requests: u32, sges: u32) -> Result<(), VerbError> {
        if requests == 0 {
            return Err(VerbError::Invalid("a shared receive queue needs room for one receive"));
        }
        (self.limits().check_queue(requests, sges))
            .inspect_err(|error| self.check(|checker, _| checker.queue_refused(*error)))
    }
}
