//! The way in: finds the queue pairs that a packet is for.

use std::time::Instant;

use rustc_hash::FxHashMap;
use softrdma_check::Meter;
use softrdma_host::{Drops, Slot};
use softrdma_link::{Arrival, Delivery, PsnUpdate};
use softrdma_transport::{Completion, Context, CqId, Inquiry, Resources, VerbError};
use softrdma_wire::{Body, Gid, Qpn, Route, Service};

use super::checking::Checking;
use super::congestion::Mark;
use super::counting::{Flow, Ledger, is_consent, log_drop, meter_flow, nak, packets};
use super::qp_table::{QpEntry, QpTable};
use crate::memory::ProcessMemory;

pub(crate) struct Queues {
    pub resources: Resources,
    pub qps: QpTable,
    pub(super) groups: FxHashMap<Gid, Vec<Qpn>>,
    pub(super) gids: Vec<Gid>,
    /// When each far process was last said to be stalled.
    pub(super) stalled: FxHashMap<(Gid, Slot), Instant>,
    pub(super) marks: Vec<Mark>,
    /// To inquiries, until they are sent.
    pub(super) answers: Vec<(Route, Inquiry)>,
    pub meter: Option<Meter>,
    /// Since they were last reported.
    pub drops: Drops,
    pub ledger: Ledger,
    /// A request has come that no completion tells the program about.
    pub saw_one_sided: bool,
    pub checking: Option<Box<Checking>>,
}

impl Queues {
    pub fn new(resources: Resources, qps: QpTable) -> Self {
        let (groups, gids, stalled, drops) = Default::default();
        Self {
            resources,
            qps,
            groups,
            gids,
            stalled,
            marks: Vec::new(),
            answers: Vec::new(),
            meter: None,
            drops,
            ledger: Ledger::new(),
            saw_one_sided: false,
            checking: None,
        }
    }

    pub(super) fn is_own(&self, address: Gid) -> bool {
        self.gids.contains(&address)
    }

    /// A queue pair, with what it needs to work.
    #[inline]
    pub fn entry(
        &mut self,
        qpn: Qpn,
        now: Instant,
    ) -> Result<(&mut QpEntry, Context<'_, ProcessMemory>), VerbError> {
        // Leaking a value of no size allocates nothing.
        let memory = Box::leak(Box::new(ProcessMemory));
        Ok((self.qps.get(qpn)?, Context { now, resources: &mut self.resources, memory }))
    }

    #[inline(always)]
    pub fn poll_cq(
        &mut self,
        cq: CqId,
        most: usize,
        mut each: impl FnMut(&Completion),
    ) -> Result<usize, VerbError> {
        let mut log = self.checking.as_mut().map(|checking| &mut checking.polled);
        let count = self.resources.poll_cq(
            cq,
            most,
            #[inline(always)]
            |completion| {
                log.iter_mut().for_each(|log| log.push(*completion));
                each(completion);
            },
        )?;
        if count > 0 && self.checking.is_some() {
            self.check_polled();
        }
        Ok(count)
    }

    #[inline]
    pub(super) fn deliver(&mut self, arrival: &Arrival<'_>, now: Instant) {
        let headers = &arrival.headers;
        if headers.service == Service::Ud && self.take_mad(arrival, now) {
            return;
        }
        let may_answer = self.checking.is_none() || self.check_arrival(arrival, now);
        if headers.service == Service::Ud {
            return self.deliver_datagram(arrival, now);
        }
        self.saw_one_sided |= matches!(
            headers.body,
            Body::Write { immediate: None, .. }
                | Body::ReadRequest(_)
                | Body::Atomic { .. }
                | Body::AtomicWrite(_)
                | Body::Flush(..)
        ) && headers.position.ends();
        // The wait after an RNR NAK can be far shorter than the engine's clock can tell.
        let now = if nak(headers).is_some() { now.min(Instant::now()) } else { now };
        self.deliver_to(headers.destination, arrival, now);
        if may_answer {
            self.qps.mark_ready(headers.destination);
        }
    }

    #[inline(always)]
    pub(super) fn deliver_local(&mut self, delivery: Delivery<'_>, now: Instant) {
        match delivery {
            Delivery::Burst(arrival) => self.deliver(arrival, now),
            Delivery::DirectCopy(PsnUpdate { qpn, psn, is_read, requests, packets, bytes }) => {
                if let Ok(entry) = self.qps.get(qpn) {
                    entry.counters.count_copy(is_read, bytes, packets);
                    entry.qp.pass_over(psn, packets, requests);
                    if let Some(meter) = &self.meter {
                        meter_flow(
                            meter,
                            if is_read { Flow::Out } else { Flow::In },
                            bytes,
                            packets,
                            true,
                        );
                    }
                }
            }
        }
    }

    fn deliver_datagram(&mut self, arrival: &Arrival<'_>, now: Instant) {
        let (qpn, address) = (arrival.headers.destination, arrival.route.destination);
        if qpn == Qpn::MULTICAST {
            let members = self.groups.get(&address).map_or(0, Vec::len);
            self.drops.no_such_qp += u64::from(members == 0);
            (0..members)
                .for_each(|member| self.deliver_to(self.groups[&address][member], arrival, now));
        } else if self.is_own(address) {
            self.deliver_to(qpn, arrival, now);
        } else {
            self.drops.not_admitted += 1;
            log_drop(arrival, "its address is not one of the port's");
        }
    }

    #[inline]
    fn deliver_to(&mut self, qpn: Qpn, arrival: &Arrival<'_>, now: Instant) {
        let Ok((entry, mut cx)) = self.entry(qpn, now) else {
            self.drops.no_such_qp += 1;
            return log_drop(arrival, "there is no such queue pair");
        };
        entry.counters.count_received(qpn, arrival);
        if entry.qp.handle_packet(arrival, &mut cx).is_err() {
            self.drops.not_admitted += 1;
            log_drop(arrival, "its state, peer, type or Q_Key does not admit it");
        } else if let Some(meter) = &self.meter {
            let is_success = is_consent(&arrival.headers) || !arrival.headers.service.is_reliable();
            meter_flow(meter, Flow::In, arrival.length, packets(arrival), is_success);
        }
    }
}
