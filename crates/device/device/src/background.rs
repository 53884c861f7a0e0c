//! The thread that runs the engine while the program does not.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use smallvec::SmallVec;
use softrdma_host::Drops;
use softrdma_link::LocalLink;
use softrdma_os::PrivateFd;
use softrdma_wire::{Gid, Qpn};

use crate::attention::{Attention, NAP};
use crate::control::Server;
use crate::linger::Linger;
use crate::rejoin;
use crate::shared::{Shared, State, Thread};

/// However busy, the thread attends to its descriptors this often.
const LONGEST_STINT: Duration = Duration::from_millis(1);
const LONGEST_UNDISTURBED_NAPS: u32 = 100;
/// Before another try to start a thread, or to accept a lane without a descriptor to spare.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Slow work of a layer above, such as connection management, that shares the thread.
pub trait Agent: Send + Sync {
    /// What to wait on. After a change, call [`Device::wake_agent`](crate::Device::wake_agent).
    fn descriptor(&self) -> Option<Arc<PrivateFd>>;
    /// Called without the device's lock, when the descriptor is readable, the returned deadline is
    /// due, the agent was woken, or the helper has restarted.
    fn run(&self, now: Instant) -> Option<Instant>;
    /// For a fault rule: ends the queue pair's connection, and says whether it has one here.
    fn disconnect(&self, qpn: Qpn) -> bool;
    /// A fault rule has made the device fail for good.
    fn device_failed(&self);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Alarm,
    Lanes,
    HelperDied,
    Agent,
    Control,
    Packet(Gid),
}

pub(crate) struct Background {
    /// Before `shared`: its name must be free when the slot is.
    control: Server,
    shared: Arc<Shared>,
    /// Copies of the descriptors that live behind locks.
    lanes: Option<PrivateFd>,
    helper: PrivateFd,
    agent: Option<Arc<PrivateFd>>,
    sockets: Vec<(Gid, Arc<PrivateFd>)>,
    /// Why the last sleep ended; empty if its time was up.
    causes: Vec<Cause>,
    attention: Attention,
    undisturbed_naps: Option<u32>,
    linger: Linger,
    agent_deadline: Option<Instant>,
    /// As `shared` had it when this thread last looked.
    is_rejoining: bool,
    rejoin_at: Option<Instant>,
    accept_at: Option<Instant>,
    unreported: Drops,
}

impl Background {
    pub fn new(
        shared: Arc<Shared>,
        lanes: Option<PrivateFd>,
        helper: PrivateFd,
        control: Server,
    ) -> Self {
        Self {
            control,
            shared,
            lanes,
            helper,
            agent: None,
            sockets: Vec::new(),
            causes: Vec::new(),
            attention: Attention::new(Instant::now()),
            undisturbed_naps: None,
            linger: Linger::new(Instant::now()),
            agent_deadline: None,
            is_rejoining: false,
            rejoin_at: None,
            accept_at: None,
            unreported: Drops::default(),
        }
    }

    pub fn run(&mut self) {
        let shared = Arc::clone(&self.shared);
        while !shared.is_closing.load(Acquire) {
            self.attend_control();
            let rule_deadline = shared.run_timed_rules();
            let engine_deadline = self.attend_engine(&shared);
            self.attend_helper();
            self.attend_agent();
            self.sleep(
                [engine_deadline, self.agent_deadline, self.rejoin_at, self.accept_at]
                    .into_iter()
                    .chain([rule_deadline, self.control.deadline()])
                    .flatten()
                    .min(),
            );
        }
    }

    /// Returns when to come back at the latest.
    fn attend_engine(&mut self, shared: &Shared) -> Option<Instant> {
        let now = Instant::now();
        if self.accept_at.is_some_and(|at| at <= now) {
            self.causes.push(Cause::Lanes);
        }
        if shared.was_armed.swap(false, Relaxed) {
            self.attention.note_arming();
        }
        shared.round_is_due.store(true, Relaxed);
        let naps = self.attention.should_nap(now, shared.polls.load(Relaxed));
        if let Some(count @ ..LONGEST_UNDISTURBED_NAPS) = self.undisturbed_naps
            && naps
            && self.causes.is_empty()
        {
            self.undisturbed_naps = Some(count + 1);
            return Some(now + NAP);
        }
        let mut state = shared.lock();
        state.thread = Thread::Awake;
        let outlets = &mut state.engine.outlets;
        for cause in &self.causes {
            match (cause, &mut outlets.local) {
                (Cause::Lanes, Some(local)) => {
                    local.handle_events();
                    self.accept_at = local.has_backlog().then(|| now + RETRY_PAUSE);
                }
                (Cause::Packet(address), _) => outlets.udp.warm(*address, now),
                _ => {}
            }
        }
        outlets.local.as_mut().map(LocalLink::stay_awake);
        if !naps {
            state = self.work(shared, state, now);
        }
        // An arming that came since the decision above did not wake us, as we were not napping yet.
        self.prepare_to_sleep(&mut state, naps && !shared.was_armed.load(Relaxed))
    }

    /// Runs the engine until there is nothing to do, or the program does so itself.
    fn work<'a>(
        &mut self,
        shared: &'a Shared,
        mut state: MutexGuard<'a, State>,
        start: Instant,
    ) -> MutexGuard<'a, State> {
        let (mut now, mut last_work) = (start, None);
        let polls = shared.polls.load(Relaxed);
        loop {
            state.engine.queues.saw_one_sided = false;
            let was_busy = state.engine.progress(now);
            if state.engine.queues.saw_one_sided && state.spin_until.is_none() {
                self.attention.note_needed();
            }
            now = Instant::now();
            if was_busy {
                last_work = Some(now);
            }
            // A program that has just been woken may be waiting for this very core.
            let lingers = self.linger.goes_on(now, state.calls, last_work)
                && state.engine.observers.last_notification.is_none_or(|at| now >= at + NAP);
            if !(was_busy || lingers)
                || now >= start + LONGEST_STINT
                || shared.polls.load(Relaxed) != polls
            {
                return state;
            }
            let may_starve_peers = !was_busy && state.engine.outlets.has_several_peers();
            drop(state);
            if may_starve_peers {
                self.linger.offer_core(now, || {
                    std::thread::yield_now();
                    now = Instant::now();
                    now
                });
            }
            state = shared.lock_after_others();
        }
    }

    fn prepare_to_sleep(&mut self, state: &mut State, naps: bool) -> Option<Instant> {
        let (now, engine) = (Instant::now(), &mut state.engine);
        engine.queues.ledger.reported += engine.queues.drops;
        self.unreported += std::mem::take(&mut engine.queues.drops);
        self.sockets.clear();
        self.sockets.extend(engine.outlets.udp.sockets(naps));
        self.undisturbed_naps = naps.then_some(0);
        if naps {
            state.thread = Thread::Napping;
            return Some(now + NAP);
        }
        let is_quiet = engine.outlets.local.as_mut().is_none_or(LocalLink::prepare_to_sleep);
        let until = if is_quiet { engine.deadline(now) } else { Some(now) };
        state.thread = Thread::Watching { until };
        until
    }

    /// Never waits for the membership, which a program's thread may hold for seconds.
    fn attend_helper(&mut self) {
        let must_rejoin = self.causes.contains(&Cause::HelperDied)
            || self.rejoin_at.is_some_and(|at| at <= Instant::now());
        if must_rejoin {
            self.rejoin_at =
                rejoin::start(&self.shared).err().map(|_| Instant::now() + RETRY_PAUSE);
        }
        self.is_rejoining = self.shared.is_rejoining.load(Acquire);
        if self.unreported != Drops::default()
            && let Ok(mut membership) = self.shared.membership.try_lock()
        {
            membership.report_drops(&std::mem::take(&mut self.unreported));
        }
    }

    fn attend_control(&mut self) {
        if self.causes.contains(&Cause::Control)
            || self.control.deadline().is_some_and(|deadline| deadline <= Instant::now())
        {
            self.control.serve(&self.shared);
        }
    }

    fn attend_agent(&mut self) {
        if self.is_rejoining {
            (self.agent, self.agent_deadline) = (None, None);
            return;
        }
        let is_due = self.shared.agent_is_due.swap(false, Acquire)
            || self.causes.contains(&Cause::Agent)
            || self.agent_deadline.is_some_and(|deadline| deadline <= Instant::now());
        if is_due {
            let agent = self.shared.agent();
            self.agent_deadline = agent.as_ref().and_then(|agent| agent.run(Instant::now()));
            self.agent = agent.and_then(|agent| agent.descriptor());
        }
    }

    fn sleep(&mut self, deadline: Option<Instant>) {
        let helper = Some(&self.helper).filter(|_| !self.is_rejoining && self.rejoin_at.is_none());
        let fixed = [
            (Cause::Alarm, Some(self.shared.alarm.descriptor())),
            (Cause::Lanes, self.lanes.as_ref()),
            (Cause::HelperDied, helper),
            (Cause::Agent, self.agent.as_deref()),
        ];
        let sockets =
            self.sockets.iter().map(|(address, socket)| (Cause::Packet(*address), &**socket));
        let sockets =
            sockets.chain(self.control.descriptors().map(|socket| (Cause::Control, socket)));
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
            !wait.revents().is_empty() || is_blind && *cause != Cause::HelperDied
        });
        self.causes.extend(woken.map(|((cause, _), _)| cause));
        if self.causes.contains(&Cause::Alarm) {
            self.shared.alarm.clear();
        }
    }
}
