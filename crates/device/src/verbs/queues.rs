//! Completion queues and shared receive queues.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use softrdma_link::Glance;
use softrdma_os::EventQueue;
use softrdma_transport::{Arm, Completion, CqId, SrqAttributes, SrqSetup, VerbError};
use softrdma_wire::SrqNumber;

use crate::engine::{CqObserver, Engine, is_tracing};
use crate::limits::room_for;
use crate::shared::{Shared, State, Thread};
use crate::{Device, Observer, Result, Verb};

/// A program that spins on an empty queue offers its core this often, since whoever it waits for
/// may need that core. Any sooner, and an unrelated process would take it for a whole time slice
/// while the answer is on its way.
const SPIN_BEFORE_YIELD: Duration = Duration::from_micros(50);
/// A poll that moves data takes longer, and counts as this many towards "polling hard".
const WEIGHT_OF_A_BUSY_POLL: u64 = 8;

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

    pub fn arm_cq(&self, cq: CqId, arm: Arm) -> Result<()> {
        self.called(Verb::ReqNotifyCq)?;
        let (shared, mut state) = (self.shared()?, self.lock()?);
        state.engine.queues.resources.arm_cq(cq, arm)?;
        shared.was_armed.store(true, Relaxed);
        if state.thread == Thread::Napping {
            state.thread = Thread::Awake;
            drop(state);
            shared.wake();
        }
        Ok(())
    }

    /// Hands over up to `most` completions, and returns how many. `each` runs under the device's
    /// lock, so it must not call the device.
    #[inline(always)]
    pub fn poll_cq(&self, cq: CqId, most: usize, each: impl FnMut(&Completion)) -> Result<usize> {
        let shared = self.shared()?;
        match shared.unwatched(shared.lock_after_others()) {
            Some(state) => self.poll(
                shared,
                state,
                (cq, most),
                #[inline(always)]
                |engine| engine.glance(),
                each,
            ),
            None => self.poll_watched(cq, most, each),
        }
    }

    #[cold]
    #[inline(never)]
    fn poll_watched(
        &self,
        cq: CqId,
        most: usize,
        mut each: impl FnMut(&Completion),
    ) -> Result<usize> {
        self.called(Verb::PollCq)?;
        let (shared, mut polled) = (self.shared()?, Vec::new());
        let hand_over = |completion: &Completion| {
            polled.extend(self.is_checked().then_some(*completion));
            each(completion);
        };
        let count =
            self.poll(shared, shared.lock_after_others(), (cq, most), |_| Glance::More, hand_over)?;
        if count > 0 {
            self.check(|checker, view| polled.iter().for_each(|it| checker.polled(it, view)));
        }
        Ok(count)
    }

    #[inline(always)]
    fn poll(
        &self,
        shared: &Shared,
        mut state: MutexGuard<'_, State>,
        (cq, most): (CqId, usize),
        glance: impl FnOnce(&mut Engine) -> Glance,
        mut each: impl FnMut(&Completion),
    ) -> Result<usize> {
        let profile = self.profile();
        state.calls += 1;
        let mut count = state.engine.queues.resources.poll_cq(
            cq,
            most,
            #[inline(always)]
            |it| profile.report(it, &mut each),
        )?;
        if count == most {
            state.spin_until = None;
            return Ok(count);
        }
        let found = glance(&mut state.engine);
        let needs_round = found == Glance::More || shared.round_is_due.load(Relaxed);
        let round = needs_round.then(|| whole_round(shared, &mut state));
        let was_busy = found == Glance::Briefs || round.is_some_and(|(_, was_busy)| was_busy);
        if needs_round || was_busy {
            // An overrun is for the next call to report: these completions must not be lost.
            let resources = &mut state.engine.queues.resources;
            count += resources
                .poll_cq(
                    cq,
                    most - count,
                    #[inline(always)]
                    |it| profile.report(it, &mut each),
                )
                .unwrap_or(0);
        }

        let weight = if was_busy { WEIGHT_OF_A_BUSY_POLL } else { 1 };
        shared.polls.store(shared.polls.load(Relaxed) + weight, Relaxed);
        if count > 0 {
            state.spin_until = None;
        }
        match round {
            Some((now, _)) if count == 0 => spin_on(shared, state, now, was_busy),
            Some((now, _)) => shared.unlock(state, now),
            None if was_busy => {
                state.engine.end_glance();
                shared.unlock_briefly(state);
            }
            None => {}
        }
        Ok(count)
    }

    /// From now on, each completion carries the time at which it was made, which has a cost.
    pub fn keep_exact_times(&self) -> Result<()> {
        self.shared().map(Shared::leave_short_way)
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

/// Gives the time, and whether there was anything to do.
#[inline(never)]
fn whole_round(shared: &Shared, state: &mut State) -> (Instant, bool) {
    shared.round_is_due.store(false, Relaxed);
    // A Rust program can turn tracing on at any time.
    if is_tracing() {
        shared.leave_short_way();
    }
    let now = Instant::now();
    (now, state.engine.progress(now))
}

/// Ends a poll that has found no completion.
#[inline(never)]
fn spin_on(shared: &Shared, mut state: MutexGuard<'_, State>, now: Instant, was_busy: bool) {
    let yields = state.spin_until.take_if(|until| *until <= now).is_some() && !was_busy;
    if was_busy || state.spin_until.is_none() {
        state.spin_until = Some(now + SPIN_BEFORE_YIELD);
    }
    shared.unlock(state, now);
    if yields {
        std::thread::yield_now();
    }
}
