//! Sends, from their posts until the program polls their completions.
//!
//! A send's buffer is watched until the program could know that it is free: by that completion, or
//! by anything from a peer, which may be the answer.

use std::collections::VecDeque;
use std::iter::once;
use std::time::Instant;

use smallvec::SmallVec;
use softrdma_transport::{
    Access, Completed, Completion, QueuePair, ReceiveTarget, SendFlags, Sge, Span, Status,
    VerbError,
};
use softrdma_wire::{Key, Qpn};

use crate::kind::Kind;
use crate::posts::{Request, report_refusal};
use crate::regions::Regions;
use crate::report::Report;
use crate::site::Site;
use crate::words::{bytes, counted};
use crate::{Checker, World};

/// Twice the deepest queue. A program that is further behind with its polls loses the oldest.
const MAX_REMEMBERED: usize = 1 << 16;

pub(crate) struct Posted {
    pub request: Request,
    pub site: Site,
    /// When the peer first had no receive for it, and how often since.
    pub not_ready: Option<(Instant, u32)>,
    is_signalled: bool,
    /// Of its buffers while they are watched, each with its place in the list.
    checksums: SmallVec<[(usize, Span, u32); 1]>,
    lost_region: Option<Box<(Key, Site)>>,
}

#[derive(Default)]
pub(crate) struct Sends {
    posted: VecDeque<Posted>,
    /// So many of the oldest are no longer watched.
    released: usize,
    unsignalled_in_a_row: u32,
    /// Spares most queues the search for a fence.
    has_fenced: bool,
}

impl Posted {
    pub fn name(&self, qpn: Qpn) -> String {
        self.request.name(ReceiveTarget::Qp(qpn))
    }

    fn release(&mut self, qp: &QueuePair, regions: &Regions, world: &impl World) {
        // After an error, nothing is promised of the data anyway.
        let checksums = std::mem::take(&mut self.checksums);
        for (index, span, before) in checksums.into_iter().filter(|_| !qp.is_stopped()) {
            let (sge, after) = (self.request.list[index], world.checksum(span));
            if after == Some(before) {
                continue;
            }
            let (length, address) = (bytes(span.length()), span.address());
            let buffer =
                format!("SGE {index} of {} ({length} at {address:#x})", self.name(qp.qpn()));
            let report = match after {
                Some(_) => Report::finding(
                    Kind::SendBufferChanged,
                    format!(
                        "{buffer} was modified after the post and before its completion was \
                         polled. An adapter reads the buffer at any time in between, and again for \
                         a retry, so the peer may get either data."
                    ),
                    "leave the buffer alone until you have polled this request's completion, or a \
                     later one of the same send queue. IBV_SEND_INLINE frees it at once.",
                ),
                None => Report::finding(
                    Kind::RegionUnmapped,
                    format!("{buffer} was unmapped before its completion was polled."),
                    "poll the completion, then call ibv_dereg_mr, and only then free the memory.",
                ),
            };
            let report = report.at("Posted", &self.site).at("Unmapped", regions.unmapping(sge.key));
            report.at("Region registered", regions.site(sge.key)).file();
        }
    }

    fn deregistration(&self, qpn: Qpn, region: &str, site: &Site) -> Report {
        let what =
            format!("The {region} was deregistered before {} had completed.", self.name(qpn));
        let fix = "poll the completions of the requests that use a region, or destroy their QP, \
                   before ibv_dereg_mr.";
        let report = Report::finding(Kind::RegionDeregistered, what, fix);
        report.at("Deregistered", site).at("Posted", &self.site)
    }
}

impl Sends {
    /// The oldest request, when so many are `unfinished`.
    pub fn oldest(&mut self, unfinished: usize) -> Option<&mut Posted> {
        self.posted.get_mut(self.posted.len().checked_sub(unfinished)?)
    }

    fn release_first(
        &mut self,
        count: usize,
        qp: &QueuePair,
        regions: &Regions,
        world: &impl World,
    ) {
        while self.released < count {
            self.posted[self.released].release(qp, regions, world);
            self.released += 1;
        }
    }

    /// Whether a read or atomic is to fill `range` before a fence lets `request` send it.
    fn fills_before(&self, request: &Request, range: &Sge) -> bool {
        let newest_first = once(request).chain(self.posted.iter().rev().map(|it| &it.request));
        let mut fenced_off =
            newest_first.skip_while(|it| !it.flags.contains(SendFlags::FENCE)).skip(1);
        self.has_fenced && fenced_off.any(|earlier| earlier.overwrites(range))
    }

    /// The answer to a read or atomic comes after what was posted earlier has arrived, so it may go
    /// to the same buffer.
    fn give_way(&mut self, read: &Request, qp: &QueuePair, regions: &Regions, world: &impl World) {
        for posted in self.posted.range_mut(self.released..) {
            if posted.request.list.iter().any(|sge| read.overwrites(sge)) {
                posted.release(qp, regions, world);
            }
        }
    }

    fn forget_first(&mut self, count: usize) -> impl Iterator<Item = Posted> {
        self.released = self.released.saturating_sub(count);
        self.posted.drain(..count)
    }

    /// The region of `key`, described as `region`, has just been deregistered.
    pub fn lose_region(&mut self, qp: &QueuePair, (key, region): (Key, &str), site: &Site) {
        let first_of = |newest: usize| self.posted.len().saturating_sub(newest);
        let (first_unfinished, first_unsent) =
            (first_of(qp.unfinished_sends()), first_of(qp.unsent_sends()));
        for (index, posted) in self.posted.iter_mut().enumerate() {
            if !posted.request.uses(key) {
                continue;
            }
            posted.checksums.clear();
            let takes_data = posted.request.takes_data();
            if qp.is_stopped() {
                continue;
            } else if index >= if takes_data { first_unfinished } else { first_unsent } {
                posted.deregistration(qp.qpn(), region, site).file();
            } else if takes_data || index >= self.released {
                // It was quick enough. If the program goes on to poll for it, that was luck.
                posted.lost_region = Some(Box::new((key, site.clone())));
            }
        }
    }
}

impl Checker {
    /// Takes [`Self::posts`], before any of them has been sent.
    pub fn sends_posted(&mut self, qpn: Qpn, outcome: Result<(), VerbError>, world: &impl World) {
        let (accepted, refused) = (self.posts.accepted.drain(..), self.posts.refused.take());
        let (Some(shadow), Some(qp)) = (self.qps.get_mut(&qpn), world.qp(qpn)) else { return };
        let site = Site::here();
        accepted.as_slice().iter().for_each(|request| shadow.check_length(qp, request, &site));
        let (sends, setup) = (&mut shadow.sends, qp.setup());
        for request in accepted.filter(|_| !qp.is_stopped()) {
            self.regions.note_use(&request, ReceiveTarget::Qp(qpn));
            sends.has_fenced |= request.flags.contains(SendFlags::FENCE);
            if request.takes_data() {
                sends.give_way(&request, qp, &self.regions, world);
            }
            let watch = |(index, sge): (usize, &Sge)| {
                if sends.fills_before(&request, sge) {
                    return None;
                }
                let span = world.resources().span(setup.domain, *sge, Access::empty()).ok()?;
                Some((index, span, world.checksum(span)?))
            };
            let sent = request.list.iter().filter(|_| !request.takes_data());
            let checksums = sent.enumerate().filter_map(watch).collect();
            let is_signalled = setup.signal_all || request.flags.contains(SendFlags::SIGNALLED);
            sends.unsignalled_in_a_row =
                if is_signalled { 0 } else { sends.unsignalled_in_a_row + 1 };
            let (site, not_ready, lost_region) = (site.clone(), None, None);
            let posted = Posted { request, site, not_ready, is_signalled, checksums, lost_region };
            sends.posted.push_back(posted);
            self.watched.insert(qpn);
        }
        drop(sends.forget_first(sends.posted.len().saturating_sub(MAX_REMEMBERED)));

        let (Err(error), slots) = (outcome, setup.capacities.send_requests) else { return };
        let queue = ReceiveTarget::Qp(qpn);
        let is_stuck = slots > 0 && sends.unsignalled_in_a_row >= slots && !qp.is_stopped();
        match (error, refused) {
            (VerbError::Full(_), Some(request)) if is_stuck => {
                let what = format!(
                    "Posting {} failed with ENOMEM, and always will: the send queue is full of {}. \
                     Only the completion of a later, signalled request frees their slots.",
                    request.name(queue),
                    counted(slots, "unsignalled request"),
                );
                let fix = format!(
                    "set IBV_SEND_SIGNALED on at least one request in every {slots} and poll its \
                     completion, or create the QP with sq_sig_all."
                );
                let report = Report::finding(Kind::SendQueueFull, what, fix);
                report.at("Posted", &site).at("QP created", &shadow.created).file();
            }
            (_, request) => report_refusal(request.as_ref(), queue, error, &site),
        }
    }

    /// The program is about to see `completion`.
    pub fn polled(&mut self, completion: &Completion, world: &impl World) {
        if completion.status != Status::Success {
            return;
        }
        if let Completed::Receive | Completed::ReceiveWrite = completion.operation {
            return self.release_sent(None, world);
        }
        let qpn = completion.qpn;
        let (Some(shadow), Some(qp)) = (self.qps.get_mut(&qpn), world.qp(qpn)) else { return };
        let sends = &mut shadow.sends;
        let is_it = |posted: &Posted| posted.is_signalled && posted.request.id == completion.id;
        let count = sends.posted.iter().position(is_it).map_or(0, |index| index + 1);
        sends.release_first(count, qp, &self.regions, world);
        for posted in sends.forget_first(count) {
            if let Some((key, site)) = posted.lost_region.as_deref() {
                posted.deregistration(qpn, &self.regions.name(*key), site).file();
            }
        }
    }

    /// Something has come from a peer. If that is `sender`, of this device, it is not an answer to
    /// that queue pair.
    pub(crate) fn release_sent(&mut self, sender: Option<Qpn>, world: &impl World) {
        self.watched.retain(|qpn| {
            let (Some(shadow), Some(qp)) = (self.qps.get_mut(qpn), world.qp(*qpn)) else {
                return false;
            };
            let sends = &mut shadow.sends;
            if sender != Some(*qpn) {
                let sent = sends.posted.len().saturating_sub(qp.unsent_sends());
                sends.release_first(sent, qp, &self.regions, world);
            }
            sends.released < sends.posted.len()
        });
    }
}
