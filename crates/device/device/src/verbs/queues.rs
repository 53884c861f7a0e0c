//! Completion queues and shared receive queues.

use std::sync::Arc;

use softrdma_os::lock;
use softrdma_transport::{CqId, SrqAttributes, SrqSetup, VerbError};
use softrdma_wire::SrqNumber;

use crate::engine::{CqObserver, Engine};
use crate::limits::room_for;
use crate::shard::Shard;
use crate::{CompletionChannel, Device, Observer, Result, Verb};

impl Device {
    /// A notification pushes the observer's cookie to `channel`.
    pub fn create_cq(
        &self,
        entries: u32,
        observer: Observer,
        channel: Option<Arc<CompletionChannel>>,
    ) -> Result<CqId> {
        self.called(Verb::CreateCq)?;
        self.limits().check_cq(entries)?;
        let engine = &mut self.lock()?.engine;
        room_for("completion queue", engine.queues.resources.census().cqs, self.limits().max_cqs)?;
        let cq = engine.queues.resources.create_cq(entries);
        channel.iter().for_each(|channel| channel.events.adopt());
        lock(&self.shared()?.catalogue).cqs.insert(cq, CqObserver { observer, channel });
        engine.queues.check(|checker, _| checker.cq_sized(cq, entries));
        Ok(cq)
    }

    pub fn resize_cq(&self, cq: CqId, entries: u32) -> Result<()> {
        self.called(Verb::ResizeCq)?;
        self.limits().check_cq(entries)?;
        let shared = self.shared()?;
        let mut states: Vec<_> = shared.all().map(Shard::lock).collect();
        let mut parts: Vec<_> =
            states.iter_mut().map(|it| &mut it.engine.queues.resources).collect();
        let held = parts.iter_mut().map(|part| part.held_completions(cq)).sum();
        parts.iter_mut().try_for_each(|part| part.resize_cq(cq, entries, held))?;
        drop(states);
        self.check(|checker, _| checker.cq_sized(cq, entries));
        Ok(())
    }

    pub fn destroy_cq(&self, cq: CqId) -> Result<()> {
        self.called(Verb::DestroyCq)?;
        let shared = self.shared()?;
        let destroy = |first: &mut Engine, _| {
            first.queues.resources.destroy_cq(cq)?;
            shared.cq_homes.clear(cq.0);
            first.forget_cq(cq);
            Ok::<_, VerbError>(lock(&shared.catalogue).cqs.remove(&cq))
        };
        let observer = shared.change_all(destroy, |engine, _, _| engine.forget_cq(cq))?;
        if let Some(CqObserver { observer, channel }) = observer {
            observer.withdraw();
            channel.inspect(|it| _ = it.events.withdraw(|cookie| *cookie == observer.cookie));
        }
        Ok(())
    }

    /// From now on, each completion carries the time at which it was made, which has a cost.
    pub fn keep_exact_times(&self) -> Result<()> {
        self.shared().map(|it| it.change_each(|engine, _| engine.clock.is_always_exact = true))
    }

    pub fn create_srq(&self, setup: &SrqSetup, observer: Observer) -> Result<SrqNumber> {
        self.called(Verb::CreateSrq)?;
        self.check_srq(setup.requests, setup.sges)?;
        let (shared, mut placement) = (self.shared()?, self.placement()?);
        // Any XRC queue pair may name any XRC queue, so they all live in the first shard.
        let (required, cq) = setup.xrc.map(|(_, cq)| (shared.first(), cq)).unzip();
        let shard = self.place(&mut placement, required, [cq, None])?;
        let engine = &mut shard.lock().engine;
        room_for(
            "shared receive queue",
            engine.queues.resources.census().srqs,
            self.limits().max_srqs,
        )?;
        let srq =
            engine.queues.resources.create_srq(&SrqSetup { sges: setup.sges.max(1), ..*setup })?;
        shared.srq_homes.clear(srq.get());
        shared.srq_homes.add(srq.get(), shard);
        engine.observers.srqs.insert(srq, observer);
        engine.queues.check(|checker, _| checker.srq_created(srq));
        Ok(srq)
    }

    pub fn query_srq(&self, srq: SrqNumber) -> Result<SrqAttributes> {
        self.called(Verb::QuerySrq)?;
        Ok(self.shared()?.shard_of_srq(srq).lock().engine.queues.resources.query_srq(srq)?)
    }

    pub fn modify_srq(
        &self,
        srq: SrqNumber,
        requests: Option<u32>,
        limit: Option<u32>,
    ) -> Result<()> {
        self.called(Verb::ModifySrq)?;
        requests.map_or(Ok(()), |requests| self.check_srq(requests, 1))?;
        let engine = &mut self.shared()?.shard_of_srq(srq).lock().engine;
        Ok(engine.queues.resources.modify_srq(srq, requests, limit)?)
    }

    pub fn destroy_srq(&self, srq: SrqNumber) -> Result<()> {
        self.called(Verb::DestroySrq)?;
        self.shared()?.shard_of_srq(srq).change(|engine, _| {
            engine.queues.resources.destroy_srq(srq)?;
            engine.queues.check(|checker, _| checker.srq_destroyed(srq));
            engine.observers.srqs.remove(&srq).inspect(Observer::withdraw);
            Ok(())
        })
    }

    fn check_srq(&self, requests: u32, sges: u32) -> Result<(), VerbError> {
        if requests == 0 {
            return Err(VerbError::Invalid("a shared receive queue needs room for one receive"));
        }
        (self.limits().check_queue(requests, sges))
            .inspect_err(|error| self.check(|checker, _| checker.queue_refused(*error)))
    }
}
