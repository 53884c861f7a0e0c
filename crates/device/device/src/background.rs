//! The thread that runs a shard's engine while the program does not.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use smallvec::SmallVec;
use softrdma_host::{Drops, HostWatch};
use softrdma_link::LocalLink;
use softrdma_os::{PrivateFd, Spin};
use softrdma_wire::Gid;

use crate::attention::{Attention, NAP};
use crate::control::Server;
use crate::rejoin;
use crate::shard::{Shard, State, Thread};
use crate::shared::Shared;

/// However busy, the thread attends to its descriptors this often.
const MAX_STINT: Duration = Duration::from_millis(1);
const MAX_UNDISTURBED_NAPS: u32 = 100;
/// Before another try to start a thread.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Alarm,
    Rings,
    Helper,
    Control,
    HostChanged,
    Packet(Gid),
}

pub(crate) struct Background {
    /// The first shard's. Before `shard`: its name must be free when the slot is.
    control: Option<Server>,
    /// Also the first shard's.
    host_watch: Option<HostWatch>,
    shared: Arc<Shared>,
    shard: Arc<Shard>,
    watches_rings: bool,
    /// Copies of the descriptors that live behind locks.
    helper: PrivateFd,
    sockets: Vec<(Gid, Arc<PrivateFd>)>,
    /// Why the last sleep ended; empty if its time was up.
    causes: Vec<Cause>,
    attention: Attention,
    undisturbed_naps: Option<u32>,
    spin: Spin,
    /// As `shard` had it when this thread last looked.
    is_rejoining: bool,
    rejoin_at: Option<Instant>,
    unreported: Drops,
}

impl Background {
    pub fn new(
        shared: Arc<Shared>,
        shard: Arc<Shard>,
        helper: PrivateFd,
        (control, host_watch): (Option<Server>, Option<HostWatch>),
    ) -> Self {
        Self {
            control,
            host_watch,
            shared,
            shard,
            watches_rings: true,
            helper,
            sockets: Vec::new(),
            causes: Vec::new(),
            attention: Attention::new(Instant::now()),
            undisturbed_naps: None,
            spin: Spin::default(),
            is_rejoining: false,
            rejoin_at: None,
            unreported: Drops::default(),
        }
    }

    pub fn run(&mut self) {
        let (shared, shard) = (Arc::clone(&self.shared), Arc::clone(&self.shard));
        shared.failing_on_panic(|| {
            while !shared.is_closing() {
                self.attend_control();
                self.attend_host();
                let rule_deadline = (shard.index == 0).then(|| shared.run_timed_rules()).flatten();
                let engine_deadline = self.attend_engine(&shard);
                self.attend_helper();
                let deadlines = [
                    engine_deadline,
                    rule_deadline,
                    self.rejoin_at,
                    self.control.as_ref().and_then(Server::deadline),
                ];
                self.sleep(deadlines.into_iter().flatten().min());
            }
        });
    }

    /// Returns when to come back at the latest.
    fn attend_engine(&mut self, shard: &Shard) -> Option<Instant> {
        let now = Instant::now();
        if shard.was_armed.swap(false, Relaxed) {
            self.attention.note_arming();
        }
        let naps = self.attention.is_polling_mode(now, shard.polls.load(Relaxed));
        // Doorbells are for a program that sleeps on the links, and must not wake this thread too.
        self.watches_rings = !(shard.has_slept.swap(false, Relaxed) && naps);
        if let Some(count @ ..MAX_UNDISTURBED_NAPS) = self.undisturbed_naps
            && naps
            && self.causes.is_empty()
        {
            self.undisturbed_naps = Some(count + 1);
            return Some(now + NAP);
        }
        let mut state = shard.lock();
        state.thread = Thread::Awake;
        // More has come while the program is still busy with its last notification. It will poll soon,
        // and take many messages at once, so this thread stays off its core for one nap.
        let is_behind =
            !self.causes.is_empty() && std::mem::take(&mut state.engine.observers.awaits_arming);
        let egress = &mut state.engine.egress;
        for cause in &self.causes {
            match (cause, &mut egress.local) {
                (Cause::Rings, Some(local)) => local.handle_events(),
                (Cause::Packet(address), _) => _ = egress.udp.warm(*address, now),
                _ => {}
            }
        }
        egress.local.as_mut().map(LocalLink::stay_awake);
        // A sleeper may have missed the doorbell or the packet that this thread has just taken.
        if !naps || state.has_sleeper {
            state = self.work(shard, state, now);
        }
        // An arming that came since the decision above did not wake us, as we were not napping yet.
        self.prepare_to_sleep(&mut state, (naps || is_behind) && !shard.was_armed.load(Relaxed))
    }

    /// Runs the engine until there is nothing to do, or the program does so itself.
    fn work<'a>(
        &mut self,
        shard: &'a Shard,
        mut state: MutexGuard<'a, State>,
        start: Instant,
    ) -> MutexGuard<'a, State> {
        let (polls, mut expects_more) = (shard.polls.load(Relaxed), false);
        loop {
            let engine = &mut state.engine;
            (engine.queues.saw_one_sided, engine.observers.has_notified) = (false, false);
            let was_busy = engine.progress();
            let (was_one_sided, has_notified) =
                (engine.queues.saw_one_sided, engine.observers.has_notified);
            if was_one_sided && !state.idleness.is_idle() {
                self.attention.note_needed();
            }
            if was_busy {
                self.spin.end();
                // A program that has just been woken will do the work, and may need this very core.
                expects_more = !has_notified && (expects_more || was_one_sided);
            }
            let now = Instant::now();
            if shard.polls.load(Relaxed) != polls
                || now >= start + MAX_STINT
                || !(was_busy || expects_more && self.spin.goes_on(now))
            {
                return state;
            }
            drop(state);
            shard.let_others_lock();
            state = shard.lock();
        }
    }

    fn prepare_to_sleep(&mut self, state: &mut State, naps: bool) -> Option<Instant> {
        let (now, engine) = (Instant::now(), &mut state.engine);
        engine.queues.ledger.reported += engine.queues.drops;
        self.unreported += std::mem::take(&mut engine.queues.drops);
        let (ways, index) = (std::mem::take(&mut engine.egress.ways_to_open), self.shard.index);
        if !ways.is_empty() {
            let _ = self.shared.start_errand(move |shared| {
                ways.iter().for_each(|(route, peer)| {
                    _ = shared.open_ports(shared.shard(index), route, *peer)
                });
            });
        }
        self.sockets.clear();
        self.sockets.extend(engine.egress.udp.sockets(naps));
        self.undisturbed_naps = naps.then_some(0);
        self.watches_rings |= !naps;
        if naps {
            state.thread = Thread::PollingMode;
            if state.has_sleeper
                && engine.prepare_to_sleep().is_some_and(|due| due <= Instant::now())
            {
                self.undisturbed_naps = None;
                return Some(now);
            }
            return Some(now + NAP);
        }
        let until = engine.prepare_to_sleep();
        state.thread = Thread::InterruptMode { until };
        until
    }

    /// Never waits for the membership, which a program's thread may hold for seconds.
    fn attend_helper(&mut self) {
        let must_rejoin = self.causes.contains(&Cause::Helper)
            || self.rejoin_at.is_some_and(|at| at <= Instant::now());
        if must_rejoin {
            self.rejoin_at = rejoin::start(&self.shared, self.shard.index)
                .err()
                .map(|_| Instant::now() + RETRY_PAUSE);
        }
        self.is_rejoining = self.shard.is_rejoining.load(Acquire);
        if self.unreported != Drops::default()
            && let Ok(mut membership) = self.shard.membership.try_lock()
        {
            membership.report_drops(&std::mem::take(&mut self.unreported));
        }
    }

    fn attend_host(&self) {
        if self.causes.contains(&Cause::HostChanged)
            && self.host_watch.as_ref().is_some_and(HostWatch::clear)
        {
            self.shared.update_port_soon();
        }
    }

    fn attend_control(&mut self) {
        if let Some(control) = &mut self.control
            && (self.causes.contains(&Cause::Control)
                || control.deadline().is_some_and(|deadline| deadline <= Instant::now()))
        {
            control.serve(&self.shared);
        }
    }

    fn sleep(&mut self, deadline: Option<Instant>) {
        let helper = Some(&self.helper).filter(|_| !self.is_rejoining && self.rejoin_at.is_none());
        let fixed = [
            (Cause::Alarm, Some(self.shard.alarm.descriptor())),
            (Cause::Rings, self.shard.rings.as_ref().filter(|_| self.watches_rings)),
            (Cause::Helper, helper),
            (Cause::HostChanged, self.host_watch.as_ref().map(|watch| &watch.0)),
        ];
        let sockets =
            self.sockets.iter().map(|(address, socket)| (Cause::Packet(*address), &**socket));
        let sockets = sockets.chain(
            self.control
                .iter()
                .flat_map(Server::descriptors)
                .map(|socket| (Cause::Control, socket)),
        );
        let sources =
            fixed.into_iter().filter_map(|(cause, source)| Some((cause, source?))).chain(sockets);
        let mut waits: SmallVec<[PollFd<'_>; 16]> = sources
            .clone()
            .map(|(_, source)| PollFd::from_borrowed_fd(source.as_fd(), PollFlags::IN))
            .collect();

        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let polled = poll(&mut waits, left.and_then(|left| Timespec::try_from(left).ok()).as_ref());
        // As when the program has lowered its limit on descriptors below their number. Any may be
        // ready. An interrupted wait is only one with no cause, like a timeout.
        let is_blind = polled.is_err_and(|error| error != Errno::INTR);
        if is_blind {
            std::thread::sleep(NAP);
        }

        self.causes.clear();
        let woken = sources.zip(&waits).filter(|((cause, _), wait)| {
            !wait.revents().is_empty() || is_blind && *cause != Cause::Helper
        });
        self.causes.extend(woken.map(|((cause, _), _)| cause));
        if self.causes.contains(&Cause::Alarm) {
            self.shard.alarm.clear();
        }
    }
}
