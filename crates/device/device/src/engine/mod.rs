//! Everything behind a shard's lock. It owns no thread: whoever holds the lock does the work.

mod checking;
mod congestion;
mod counting;
mod direct;
mod egress;
mod faults;
mod inquiries;
mod lifecycle;
mod peers;
mod pending_events;
mod qp_table;
mod queues;
mod sending;
mod stalls;
mod strangers;
#[cfg(test)]
mod tests;
mod weak_order;

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::Instant;

use softrdma_host::Drops;
use softrdma_link::LocalLink;
use softrdma_os::earlier;
use softrdma_transport::Span;
use softrdma_wire::Qpn;

pub(crate) use self::checking::View;
use self::congestion::Suspects;
pub(crate) use self::egress::Egress;
pub(crate) use self::pending_events::CqObserver;
use self::pending_events::Observers;
pub use self::pending_events::{AsyncEvent, CompletionChannel, Observer};
pub(crate) use self::qp_table::QpTable;
pub(crate) use self::queues::Queues;
use self::strangers::Host;
use self::weak_order::WeakOrder;
use crate::Port;
use crate::clock::Clock;

/// Timers wait for the packets that have come already, since those may be the answers: the process
/// may not have run for a while. A steady stream holds them up for only this many rounds.
const MAX_ROUNDS_WITHOUT_TIMERS: u32 = 256;
/// Rounds enough for all the PSN updates that a ring can hold unread.
const MAX_CATCHING_UP: u32 = 64;

pub(crate) struct Engine {
    pub queues: Queues,
    pub egress: Egress,
    pub observers: Observers,
    timers: BTreeSet<(Instant, Qpn)>,
    rounds_without_timers: u32,
    spans: Vec<Span>,
    pub clock: Clock,
    /// Queue pairs that have failed while a peer was copying through them.
    failed_in_a_copy: Vec<Qpn>,
    /// Only the program is told: the port also has other interfaces, and the local link.
    is_link_down: bool,
    suspects: Option<Suspects>,
    weak_order: Option<Box<WeakOrder>>,
}

impl Engine {
    pub fn new(queues: Queues, egress: Egress) -> Self {
        let (observers, timers, spans) = Default::default();
        Self {
            queues,
            egress,
            observers,
            timers,
            rounds_without_timers: 0,
            spans,
            clock: Clock::new(),
            failed_in_a_copy: Vec::new(),
            is_link_down: false,
            suspects: None,
            weak_order: None,
        }
    }

    pub fn set_addresses(&mut self, port: &Port) {
        let addresses: Vec<_> = port.addresses().cloned().collect();
        self.queues.gids = addresses.iter().map(|address| address.ip.into()).collect();
        self.egress.host =
            Host(port.host_addresses().iter().map(|address| address.ip.into()).collect());
        self.egress.udp.set_addresses(&addresses);
    }

    /// One bounded round of receiving and sending. Says whether there was anything to do.
    ///
    /// Acknowledgements leave before the program can see the completions that go with them, so a
    /// program that ends at once does not fail its peer.
    #[inline(never)]
    pub fn progress(&mut self) -> bool {
        let now = self.now();
        let received = match self.weak_order {
            None => self.receive(now),
            Some(_) => match self.receive_weakly(now) {
                ControlFlow::Continue(received) => received,
                ControlFlow::Break(received) => return received,
            },
        };
        if !self.queues.answers.is_empty() {
            self.answer_inquiries(now);
        }
        self.rounds_without_timers += 1;
        let mut has_worked = received;
        if !received || self.rounds_without_timers > MAX_ROUNDS_WITHOUT_TIMERS {
            self.rounds_without_timers = 0;
            has_worked |= self.expire_timers(now);
            if self.suspects.is_some() {
                self.report_overflow(now);
            }
        }
        has_worked |= self.serve_all(now);
        self.egress.flush(now, false);
        self.announce(now);
        has_worked
    }

    /// Takes in what has come already.
    pub fn catch_up(&mut self) {
        for _ in (0..MAX_CATCHING_UP).take_while(|_| self.progress()) {}
    }

    /// Sends what one queue pair has, as far as its link allows.
    #[inline(never)]
    pub fn push(&mut self, qpn: Qpn) {
        let now = self.now();
        let Ok((entry, mut cx)) = self.queues.entry(qpn, now) else { return };
        entry.qp.flush_if_stopped(&mut cx);
        if self.weak_order.is_some() {
            return self.hold_requests(qpn, now);
        }
        let may_batch = self.egress.expects_ack(entry);
        self.serve(qpn, false, now);
        self.egress.flush(now, may_batch);
        self.announce(now);
    }

    /// Sends the packets that wait for more to join them.
    pub fn send_batch(&mut self) {
        if !self.egress.udp.is_idle() {
            self.egress.flush(Instant::now(), false);
        }
    }

    /// When [`Self::progress`] is next needed, if no packet or doorbell comes first.
    #[inline]
    pub fn deadline(&mut self) -> Option<Instant> {
        let weak_order = self.weak_order.as_deref();
        if let Some(due) = weak_order.and_then(WeakOrder::next_step) {
            return Some(due);
        }
        if self.queues.qps.ready_count() > 0 {
            return Some(Instant::now());
        }
        let mut due = earlier(self.timers.first().map(|(due, _)| *due), self.egress.deadline());
        if let Some(suspects) = &self.suspects {
            due = earlier(due, Some(suspects.due));
        }
        weak_order.map_or(due, |it| earlier(due, it.late_until))
    }

    /// Asks local senders for their doorbells, and gives the deadline.
    pub fn prepare_to_sleep(&mut self) -> Option<Instant> {
        self.send_batch();
        let is_quiet = self.egress.local.as_mut().is_none_or(LocalLink::prepare_to_sleep);
        if is_quiet { self.deadline() } else { Some(Instant::now()) }
    }

    /// The UDP link measures round trips, so it needs the exact time.
    #[inline(always)]
    fn now(&mut self) -> Instant {
        self.clock.now(!self.egress.udp.is_idle())
    }

    #[inline]
    fn receive(&mut self, now: Instant) -> bool {
        if self.egress.is_port_down {
            return self.receive_while_down(now);
        }
        let (queues, Egress { udp, local, peers, host, .. }) = (&mut self.queues, &mut self.egress);
        let locally = local.as_mut().is_some_and(|local| {
            local.receive(|delivery, stranger| {
                if stranger.is_none_or(|it| queues.admits_stranger(it, &delivery, peers, host)) {
                    queues.deliver_local(delivery, now);
                }
            })
        });
        !udp.is_idle() && self.receive_by_udp(now) || locally
    }

    #[inline(never)]
    fn receive_by_udp(&mut self, now: Instant) -> bool {
        let (queues, mut drops) = (&mut self.queues, Drops::default());
        let any = self.egress.udp.receive(now, &mut drops, |arrival| {
            if arrival.route.is_marked() {
                queues.note_mark(arrival, now);
            }
            queues.deliver(arrival, now);
        });
        queues.drops += drops;
        self.heed_congestion(now);
        any
    }
}
