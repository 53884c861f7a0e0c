//! What fault rules do to the port, the links and the queue pairs.

use std::sync::Weak;
use std::time::Instant;

use rustc_hash::FxHashSet;
use softrdma_host::Slot;
use softrdma_link::{Delivery, Peers, UdpLink};
use softrdma_transport::{DeviceEvent, Event, QpChanges, QpKind, QpState};
use softrdma_wire::{Qpn, Route};

use super::egress::{Link, LinkBudget};
use super::peers::Path;
use super::qp_table::QpEntry;
use super::{Egress, Engine, Observer};

/// No object has this cookie.
const WHOLE_DEVICE: u64 = u64::MAX;

impl Engine {
    /// Packet faults need packets. So while there are any, what this process sends on the local
    /// link moves to UDP. Its peers' way back does not change.
    pub fn change_faults(&mut self, now: Instant, change: impl FnOnce(&mut UdpLink)) {
        let had_faults = self.egress.udp.has_faults();
        change(&mut self.egress.udp);
        if self.egress.local.is_none() || self.egress.udp.has_faults() == had_faults {
            return;
        }
        for (_, qpn) in self.connections() {
            let Ok(entry) = self.queues.qps.get(qpn) else { continue };
            let attributes = entry.qp.attributes();
            if let Ok(path) = self.egress.choose_path(&attributes.route, attributes.peer, now) {
                self.egress.attach(entry, path, now);
                self.egress.publish(entry);
                self.queues.qps.mark_ready(qpn);
            }
        }
    }

    /// For a new shard.
    pub fn follow(&mut self, first: &Self, now: Instant) {
        self.egress.udp.follow_faults(&first.egress.udp, now);
        self.egress.is_port_down = first.egress.is_port_down;
        self.clock.is_always_exact = first.clock.is_always_exact;
    }

    pub fn take_port_down(&mut self) {
        self.reporting_port_state(|engine| engine.set_port_down(true));
    }

    pub fn bring_port_up(&mut self) {
        self.reporting_port_state(|engine| engine.set_port_down(false));
    }

    pub fn set_link_down(&mut self, is_down: bool) {
        self.reporting_port_state(|engine| engine.is_link_down = is_down);
    }

    pub fn shows_port_down(&self) -> bool {
        self.egress.is_port_down || self.is_link_down
    }

    fn reporting_port_state(&mut self, change: impl FnOnce(&mut Self)) {
        let was_down = self.shows_port_down();
        change(self);
        if self.shows_port_down() != was_down {
            self.tell_contexts(if was_down { DeviceEvent::PortUp } else { DeviceEvent::PortDown });
        }
    }

    /// The device's event stands for those of all its queue pairs.
    pub fn fail(&mut self, now: Instant) {
        self.set_port_down(true);
        self.tell_contexts(DeviceEvent::Fatal);
        for (_, qpn) in self.queue_pairs(|entry| entry.qp.state() != QpState::Reset) {
            self.stop(qpn, now);
        }
    }

    /// The queue pairs that have a peer and still work, each with the time of its creation.
    pub fn connections(&self) -> Vec<(Instant, Qpn)> {
        self.connections_to(&Peers::All)
    }

    pub fn connections_to(&self, peers: &Peers) -> Vec<(Instant, Qpn)> {
        self.queue_pairs(|QpEntry { qp, .. }| {
            qp.setup().kind != QpKind::Ud
                && peers.include(qp.attributes().route.destination)
                && !matches!(qp.state(), QpState::Reset | QpState::Init | QpState::Error)
        })
    }

    /// Where the connections lead.
    pub fn ways(&self) -> FxHashSet<(Route, Slot)> {
        let entries =
            self.connections().into_iter().filter_map(|(_, qpn)| self.queues.qps.peek(qpn));
        entries.map(|entry| entry.qp.attributes()).map(|it| (it.route, Slot::of(it.peer))).collect()
    }

    /// Fails the queue pair, with an event.
    pub fn break_connection(&mut self, qpn: Qpn, now: Instant) {
        if let Ok((entry, mut cx)) = self.queues.entry(qpn, now) {
            entry.qp.fail(&mut cx);
            self.push(qpn);
        }
    }

    /// Moves the queue pair to the error state, as its program could.
    pub fn stop(&mut self, qpn: Qpn, now: Instant) {
        let stop = QpChanges { state: Some(QpState::Error), ..QpChanges::default() };
        // Every state leads to that one, so only the queue pair can be missing.
        let _ = self.modify_qp(qpn, &stop, now);
    }

    /// Throws away what comes. Direct copies were made before the port went down, and still count.
    #[cold]
    pub(super) fn receive_while_down(&mut self, now: Instant) -> bool {
        let (queues, Egress { udp, local, .. }) = (&mut self.queues, &mut self.egress);
        let locally = local.as_mut().is_some_and(|local| {
            local.receive(|delivery, stranger| match delivery {
                Delivery::DirectCopy(_) if stranger.is_some() => {}
                Delivery::DirectCopy(_) => queues.deliver_local(delivery, now),
                Delivery::Burst(arrival) => queues.ledger.shut_out(arrival),
            })
        });
        udp.receive(now, &mut queues.drops, |arrival| queues.ledger.shut_out(arrival)) || locally
    }

    fn set_port_down(&mut self, is_down: bool) {
        self.egress.is_port_down = is_down;
        for (_, qpn) in self.connections() {
            _ = self.queues.qps.get(qpn).map(|entry| self.egress.publish(entry));
        }
        tracing::debug!("the port is {}", if is_down { "down" } else { "up" });
    }

    fn queue_pairs(&self, wanted: impl Fn(&QpEntry) -> bool) -> Vec<(Instant, Qpn)> {
        let qps = self.queues.qps.iter().filter(|entry| wanted(entry));
        qps.map(|entry| (entry.created, entry.qp.qpn())).collect()
    }

    pub fn tell_contexts(&self, event: DeviceEvent) {
        for events in self.observers.contexts.iter().filter_map(Weak::upgrade) {
            Observer { events, cookie: WHOLE_DEVICE }.tell(Event::Device(event));
        }
    }
}

impl Egress {
    /// Narrows a send budget to what the port and the rate limit allow. A sender waits for the rate
    /// limit, as on an adapter, so its timers do not run on packets that have yet to leave.
    #[cold]
    pub(super) fn clear_hindered(
        &mut self,
        entry: &mut QpEntry,
        has_turn: bool,
        now: Instant,
    ) -> Option<LinkBudget> {
        let mut link_budget = self.clear_link(entry, has_turn, now)?;
        if self.is_port_down {
            return Some(LinkBudget { link: Link::Nowhere, ..link_budget });
        }
        let route =
            entry.qp.next_datagram().map_or(entry.qp.attributes().route, |(route, _)| route);
        if self.udp.paced_until(route.destination, now).is_none() {
            let burst = &mut link_budget.budget.burst;
            *burst = self.udp.paced_burst(route.destination, entry.qp.mtu()).min(*burst);
            return Some(link_budget);
        }
        if entry.qp.owes_only_acknowledgement() {
            return Some(link_budget.within(0, true));
        }
        if let Some((route, qpn)) = entry.qp.next_datagram() {
            self.attach(entry, Path::Udp(route.destination, Slot::of(qpn)), now);
        }
        None
    }
}
