//! The shadow of one device, and its objects' comings and goings.

use rustc_hash::{FxHashMap, FxHashSet};
use softrdma_transport::{CqId, QpSetup, QueuePair, ReceiveTarget, Resources, Span, VerbError};
use softrdma_wire::{Qpn, SrqNumber};

use crate::kind::Kind;
use crate::peers::Agreement;
use crate::posts::Posts;
use crate::receives::Receives;
use crate::regions::Regions;
use crate::report::Report;
use crate::retries::Reach;
use crate::sends::Sends;
use crate::site::Site;
use crate::words::counted;
use crate::{Suppressions, journal, process};

/// What the checker may see of the device.
pub trait World {
    fn qp(&self, qpn: Qpn) -> Option<&QueuePair>;
    fn resources(&self) -> &Resources;
    fn is_mapped(&self, span: Span, for_writing: bool) -> bool;
    /// `None` if the memory is not mapped.
    fn checksum(&self, span: Span) -> Option<u32>;
}

/// Call it under the device's lock, on the thread that called the verb. What it finds waits for
/// [`print_findings`](crate::print_findings).
pub struct Checker {
    /// Where a post lists its requests.
    pub posts: Posts,
    pub(crate) qps: FxHashMap<Qpn, Qp>,
    pub(crate) receives: FxHashMap<ReceiveTarget, Receives>,
    pub(crate) regions: Regions,
    /// The queue pairs that have send buffers to watch.
    pub(crate) watched: FxHashSet<Qpn>,
    /// By a scripted fault.
    pub(crate) has_failed_a_receive: bool,
    cqs: FxHashMap<CqId, (u32, Site)>,
}

pub(crate) struct Qp {
    pub setup: QpSetup,
    pub created: Site,
    pub sends: Sends,
    pub agreement: Agreement,
    pub reach: Reach,
}

impl Checker {
    /// From now on, a finding changes the process's exit status.
    pub fn start(suppressions: &Suppressions) -> Self {
        process::turn_on();
        journal::suppress(suppressions);
        let (posts, qps, receives, regions, watched, cqs) = Default::default();
        Self { posts, qps, receives, regions, watched, has_failed_a_receive: false, cqs }
    }

    pub fn qp_created(&mut self, qpn: Qpn, setup: &QpSetup) {
        let (created, (sends, agreement, reach)) = (Site::here(), Default::default());
        self.receives.insert(ReceiveTarget::Qp(qpn), Receives::new(created.clone()));
        self.qps.insert(qpn, Qp { setup: *setup, created, sends, agreement, reach });
    }

    /// Programs find limits by trying, so this is no finding.
    pub fn queue_refused(&self, error: VerbError) {
        if let Some((asked, limit)) = error.excess_of_sges() {
            let what =
                format!("A queue was asked for with {asked} SGEs, and the limit is {limit}.");
            let fix = "ask for no more than max_sge, as ibv_query_device gives it.";
            Report::note(Kind::TooManySges, what, fix).at("Called", &Site::here()).file();
        }
    }

    pub fn qp_destroyed(&mut self, qpn: Qpn) {
        self.qps.remove(&qpn);
        self.receives.remove(&ReceiveTarget::Qp(qpn));
        self.watched.remove(&qpn);
    }

    pub fn srq_created(&mut self, srq: SrqNumber) {
        self.receives.insert(ReceiveTarget::Shared(srq), Receives::new(Site::here()));
    }

    pub fn srq_destroyed(&mut self, srq: SrqNumber) {
        self.receives.remove(&ReceiveTarget::Shared(srq));
    }

    /// The queue was created or resized. The device gives a destroyed one's id to the next.
    pub fn cq_sized(&mut self, cq: CqId, entries: u32) {
        self.cqs.insert(cq, (entries, Site::here()));
    }

    pub fn cq_overrun(&self, cq: CqId) {
        let Some((entries, site)) = self.cqs.get(&cq) else { return };
        let depth =
            |queue: Option<CqId>, depth| if queue == Some(cq) { u64::from(depth) } else { 0 };
        let mut users: Vec<_> = (self.qps.iter())
            .filter(|(_, qp)| [qp.setup.send_cq, qp.setup.receive_cq].contains(&Some(cq)))
            .collect();
        users.sort_by_key(|(qpn, _)| qpn.get());
        let most: u64 = (users.iter().map(|(_, qp)| &qp.setup))
            .map(|QpSetup { send_cq, receive_cq, capacities, .. }| {
                depth(*send_cq, capacities.send_requests)
                    + depth(*receive_cq, capacities.receive_requests)
            })
            .sum();
        let owners = match users.as_slice() {
            [] => "a shared receive queue".to_owned(),
            [(qpn, _)] => format!("QP {qpn}"),
            [(qpn, _), others @ ..] => format!("QP {qpn} and {}", counted(others.len(), "other")),
        };
        let what = format!(
            "The CQ of {owners} has room for {}, none of which had been polled when another came. \
             That one is lost, IBV_EVENT_CQ_ERR is raised, and every QP on the CQ fails.",
            counted(entries, "completion")
        );
        let fix = match most > u64::from(*entries) {
            true => format!(
                "poll sooner, or give the CQ at least {most} entries: its QPs' queues hold that \
                 many requests, and each completes if it is flushed."
            ),
            false => "poll sooner, and count a request as outstanding until it is polled.".into(),
        };
        Report::finding(Kind::CqOverrun, what, fix).at("CQ created", site).file();
    }
}
