//! Tells the program of completions and asynchronous events.

use std::sync::{Arc, Weak};
use std::time::Instant;

use rustc_hash::FxHashMap;
use softrdma_os::EventQueue;
use softrdma_transport::{CqId, Event, PendingEvent, VerbError};
use softrdma_wire::SrqNumber;

use super::Engine;
use crate::placement::Home;

/// A program that never reads its asynchronous events loses those past this many.
const MAX_UNREAD_EVENTS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent {
    pub event: Event,
    pub cookie: u64,
}

/// Where an object's asynchronous events go. The cookie is the owner's name for the object, and no
/// other object of that queue may have it.
#[derive(Clone, Debug)]
pub struct Observer {
    pub events: Arc<EventQueue<AsyncEvent>>,
    pub cookie: u64,
}

impl Observer {
    pub(super) fn tell(&self, event: Event) {
        if self.events.len() < MAX_UNREAD_EVENTS {
            self.events.push(AsyncEvent { event, cookie: self.cookie });
        }
    }

    /// For when the object is destroyed.
    pub(crate) fn withdraw(&self) {
        self.events.withdraw(|event| event.cookie == self.cookie);
    }
}

/// Where completion queues send their notifications.
#[derive(Debug)]
pub struct CompletionChannel {
    /// The cookies of the queues' observers.
    pub events: EventQueue<u64>,
    /// The shard whose work a thread does while it waits here.
    pub(crate) home: Home,
}

impl CompletionChannel {
    pub fn new() -> std::io::Result<Arc<Self>> {
        Ok(Arc::new(Self { events: EventQueue::new()?, home: Home::default() }))
    }
}

#[derive(Clone)]
pub(crate) struct CqObserver {
    pub observer: Observer,
    pub channel: Option<Arc<CompletionChannel>>,
}

#[derive(Default)]
pub(crate) struct Observers {
    /// Those that this shard completes work on.
    pub cqs: FxHashMap<CqId, CqObserver>,
    pub srqs: FxHashMap<SrqNumber, Observer>,
    /// Each gets the port's and the device's own events.
    pub contexts: Vec<Weak<EventQueue<AsyncEvent>>>,
    /// The program has been woken for a completion.
    pub has_notified: bool,
    /// And has yet to arm a queue again.
    pub awaits_arming: bool,
    scratch: Vec<PendingEvent>,
}

impl Observers {
    /// How many queues live in this shard.
    pub fn load(&self) -> usize {
        self.cqs.len() + self.srqs.len()
    }
}

impl Engine {
    pub fn join_cq(&mut self, cq: CqId, observer: CqObserver) -> Result<(), VerbError> {
        self.queues.resources.join_cq(cq)?;
        self.observers.cqs.insert(cq, observer);
        Ok(())
    }

    pub fn forget_cq(&mut self, cq: CqId) {
        self.queues.resources.forget_cq(cq);
        self.observers.cqs.remove(&cq);
    }

    #[inline(always)]
    pub(super) fn announce(&mut self, now: Instant) {
        self.queues.resources.end_window_use();
        if self.queues.resources.has_pending_events() {
            self.announce_all(now);
        }
    }

    #[inline(never)]
    fn announce_all(&mut self, now: Instant) {
        while self.queues.resources.has_pending_events() {
            let mut pending_events = std::mem::take(&mut self.observers.scratch);
            self.queues.resources.take_pending_events(&mut pending_events);
            pending_events.drain(..).for_each(|event| self.announce_one(event, now));
            self.observers.scratch = pending_events;
        }
    }

    fn announce_one(&mut self, event: PendingEvent, now: Instant) {
        let Observers { cqs, srqs, .. } = &self.observers;
        match event {
            PendingEvent::Completion(cq) => {
                if let Some(CqObserver { observer, channel: Some(channel) }) = cqs.get(&cq) {
                    channel.events.push(observer.cookie);
                    (self.observers.has_notified, self.observers.awaits_arming) = (true, true);
                }
            }
            PendingEvent::OverrunElsewhere(cq) => self.fail_users(cq, now),
            PendingEvent::Check => self.run_checker(now),
            PendingEvent::Event(event @ Event::SrqLimitReached(srq)) => {
                _ = srqs.get(&srq).map(|srq| srq.tell(event))
            }
            PendingEvent::Event(event @ Event::Qp(qpn, _)) => {
                _ = self.queues.qps.get(qpn).map(|entry| entry.observer.tell(event));
            }
            PendingEvent::Event(event @ Event::CqOverrun(cq)) => {
                cqs.get(&cq).inspect(|cq| cq.observer.tell(event));
                self.queues.check(|checker, _| checker.cq_overrun(cq));
                self.fail_users(cq, now);
            }
            PendingEvent::Event(Event::Device(event)) => self.tell_contexts(event),
        }
    }

    /// A queue pair that has lost a completion cannot go on (11.6.3.2).
    fn fail_users(&mut self, cq: CqId, now: Instant) {
        let users = self.queues.qps.iter().map(|entry| &entry.qp);
        let users =
            users.filter(|qp| [qp.setup().send_cq, qp.setup().receive_cq].contains(&Some(cq)));
        for qpn in users.map(|qp| qp.qpn()).collect::<Vec<_>>() {
            if let Ok((entry, mut cx)) = self.queues.entry(qpn, now) {
                entry.qp.fail(&mut cx);
                self.update_offer(qpn);
            }
            self.queues.qps.mark_ready(qpn);
        }
    }
}
