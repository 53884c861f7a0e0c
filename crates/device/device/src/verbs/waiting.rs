//! Waiting for a notification. Whoever waits does the device's work meanwhile, so that no other
//! thread need be woken first.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use softrdma_link::LocalLink;
use softrdma_os::{Spin, earlier, is_interrupted_during, sleep_on};
use softrdma_transport::{Arm, CqId};

use super::polling::WEIGHT_OF_A_BUSY_POLL;
use crate::shard::{Shard, Thread};
use crate::{CompletionChannel, Device, Result, Verb};

/// A program may find its event ready a few times before it must wait again.
const ARMINGS_PER_WAIT: u8 = 4;
/// How long [`Device::await_event`] may put off the caller's signals.
const MAX_AWAIT: Duration = Duration::from_millis(5);

impl Device {
    pub fn arm_cq(&self, cq: CqId, arm: Arm) -> Result<()> {
        self.called(Verb::ReqNotifyCq)?;
        let shared = self.shared()?;
        let home = shared.cq_homes.get(cq.0);
        // The parts share their arming, so a second arming could follow the notification.
        shared.shard(home.first()).lock().engine.queues.resources.arm_cq(cq, arm)?;
        home.iter().skip(1).chain([home.first()]).for_each(|it| shared.shard(it).expect_sleep(cq));
        Ok(())
    }

    /// Spins, and then sleeps for a moment, until `channel` has an event. The caller then reads its
    /// descriptor, unless this says that a signal would have interrupted that read.
    pub fn await_event(&self, channel: &CompletionChannel, spin: &mut Spin) -> Result<bool> {
        let (shared, events) = (self.shared()?, &channel.events);
        let shard = shared.shard_of_channel(channel).unwrap_or(shared.first());
        while events.is_empty() && spin.goes_on(Instant::now()) {
            shard.let_others_lock();
            let mut state = shard.lock();
            state.armings_for_waits = ARMINGS_PER_WAIT;
            shard.count_polls(if state.engine.progress() { WEIGHT_OF_A_BUSY_POLL } else { 1 });
            shard.unlock(state);
        }
        spin.end();
        Ok(events.is_empty()
            && is_interrupted_during(|| {
                let deadline = Instant::now() + MAX_AWAIT;
                while events.is_empty()
                    && let Some(left) = deadline.checked_duration_since(Instant::now())
                {
                    self.sleep_on(channel, [events.as_fd()], Some(left));
                }
                !events.is_empty()
            }))
    }

    /// As [`sleep_on`], but it also wakes for the work of `channel`'s shard, and does that. Of several sleepers,
    /// only one does so.
    pub fn sleep_on<'a>(
        &self,
        channel: &CompletionChannel,
        descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
        timeout: Option<Duration>,
    ) -> bool {
        let Ok(shared) = self.shared() else { return sleep_on(descriptors, timeout) };
        let shard = shared.shard_of_channel(channel).unwrap_or(shared.first());
        let mut state = shard.lock();
        if std::mem::replace(&mut state.has_sleeper, true) {
            drop(state);
            return sleep_on(descriptors, timeout);
        }
        state.armings_for_waits = ARMINGS_PER_WAIT;
        let due = state.engine.prepare_to_sleep();
        let sockets: SmallVec<[_; 4]> = state.engine.egress.udp.warm_sockets().collect();
        drop(state);

        let left = due.map(|due| due.saturating_duration_since(Instant::now()));
        let links = shard.rings.iter().chain(sockets.iter().map(|socket| &**socket));
        #[expect(clippy::map_identity, reason = "it shortens their lifetime to that of the links")]
        let descriptors =
            descriptors.into_iter().map(|descriptor| -> BorrowedFd<'_> { descriptor });
        let is_ready = sleep_on(descriptors.chain(links.map(AsFd::as_fd)), earlier(timeout, left));

        let mut state = shard.lock();
        state.has_sleeper = false;
        state.engine.egress.local.iter_mut().for_each(LocalLink::handle_events);
        state.engine.egress.local.iter_mut().for_each(LocalLink::stay_awake);
        state.engine.catch_up();
        shard.count_polls(WEIGHT_OF_A_BUSY_POLL);
        shard.has_slept.store(true, Relaxed);
        match state.thread {
            // It counts on doorbells that nobody will ring now.
            Thread::InterruptMode { .. } => shard.unlock_and_wake(state),
            _ => shard.unlock(state),
        }
        is_ready
    }
}

impl Shard {
    /// The program has armed `cq`.
    fn expect_sleep(&self, cq: CqId) {
        let mut state = self.lock();
        state.engine.send_batch();
        state.engine.observers.awaits_arming = false;
        state.idleness.end();
        self.yield_is_due.store(false, Relaxed);
        let channel = state.engine.observers.cqs.get(&cq).and_then(|it| it.channel.as_ref());
        if channel.is_some_and(|channel| channel.home.get().first() == self.index)
            && let Some(left) = state.armings_for_waits.checked_sub(1)
        {
            state.armings_for_waits = left;
            return;
        }
        // The program may be about to sleep where the device cannot see it.
        self.was_armed.store(true, Relaxed);
        if state.thread == Thread::PollingMode {
            self.unlock_and_wake(state);
        }
    }
}
