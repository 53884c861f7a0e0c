//! Where the engine meets the checker.

use std::time::Instant;

use softrdma_check::{Checker, Pace, Suppressions, World, print_findings};
use softrdma_link::Arrival;
use softrdma_transport::{Access, Completion, Memory, QueuePair, Region, Resources, Span};
use softrdma_wire::Qpn;

use super::{Engine, QpTable, Queues};
use crate::careful;
use crate::memory::ProcessMemory;

pub(crate) struct Checking {
    pub checker: Checker,
    /// Queue pairs whose answers wait, and until when.
    held: Vec<(Qpn, Instant)>,
    /// What the program has just been given.
    pub(super) polled: Vec<Completion>,
}

pub(crate) struct View<'a> {
    qps: &'a QpTable,
    resources: &'a Resources,
}

impl World for View<'_> {
    fn qp(&self, qpn: Qpn) -> Option<&QueuePair> {
        Some(&self.qps.peek(qpn)?.qp)
    }

    fn resources(&self) -> &Resources {
        self.resources
    }

    fn is_mapped(&self, span: Span, for_writing: bool) -> bool {
        ProcessMemory.is_mapped(span, for_writing)
    }

    fn checksum(&self, span: Span) -> Option<u32> {
        careful::checksum(span)
    }
}

impl Queues {
    /// If the checker is on, tells it something, and prints what it finds.
    #[inline]
    pub fn check(&mut self, tell: impl FnOnce(&mut Checker, &View<'_>)) {
        if let Some(checking) = &mut self.checking {
            std::hint::cold_path();
            tell(&mut checking.checker, &View { qps: &self.qps, resources: &self.resources });
            print_findings();
        }
    }

    #[cold]
    pub(super) fn check_polled(&mut self) {
        let polled = self.checking.as_mut().map(|checking| std::mem::take(&mut checking.polled));
        self.check(|checker, view| polled.iter().flatten().for_each(|it| checker.polled(it, view)));
    }

    /// What the key table is to hold for `region`. The checker has it taken as on-demand, so that
    /// each use first looks whether the memory is there, and no peer copies to it directly.
    pub fn as_registered(&self, mut region: Region) -> Region {
        if self.checking.is_some() {
            region.access |= Access::ON_DEMAND;
        }
        if self.resources.write_buffer.is_none() {
            region.access -= Access::RELAXED_ORDERING;
        }
        region
    }

    /// Says whether the queue pair may answer now. Findings are printed once the answers have left.
    #[cold]
    pub(super) fn check_arrival(&mut self, arrival: &Arrival<'_>, now: Instant) -> bool {
        let is_from_here = self.is_own(arrival.route.source);
        self.resources.ask_for_check();
        let Some(checking) = &mut self.checking else { return true };
        let view = View { qps: &self.qps, resources: &self.resources };
        let pace = checking.checker.arriving(arrival, is_from_here, &view);
        if let Pace::After(wait) = pace {
            checking.held.push((arrival.headers.destination, now + wait));
        }
        pace == Pace::AtOnce
    }
}

impl Engine {
    pub fn start_checking(&mut self, suppressions: &Suppressions) {
        self.queues.checking = Some(Box::new(Checking {
            checker: Checker::start(suppressions),
            held: Vec::new(),
            polled: Vec::new(),
        }));
        self.clock.is_always_exact = true;
        self.queues.resources.keep_error_records();
    }

    #[cold]
    pub(super) fn run_checker(&mut self, now: Instant) {
        let error_records = self.queues.resources.take_error_records();
        self.queues.check(|checker, view| {
            error_records.into_iter().for_each(|(qpn, it)| checker.explain(qpn, it, now, view));
        });
        while let Some((qpn, due)) = self.queues.checking.as_mut().and_then(|it| it.held.pop()) {
            _ = self.queues.qps.get(qpn).map(|entry| entry.wake_by(due, &mut self.timers));
        }
    }
}
