//! Receive queues: what was posted to them, and the spells in which they are dry.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use softrdma_transport::{QpState, ReceiveTarget, VerbError, WorkId};
use softrdma_wire::{Key, Qpn};

use crate::journal::Pending;
use crate::kind::Kind;
use crate::posts::{Request, report_refusal};
use crate::report::Report;
use crate::site::Site;
use crate::words::counted;
use crate::{Checker, World};

/// A dry spell is no longer brief after this long and this many messages or retries. The count
/// spares a process that was merely not running.
const LONG_SPELL: (Duration, u32) = (Duration::from_secs(2), 4);
/// Receives that have left their queue may still be filling, one for each queue pair.
const TAKEN_REMEMBERED: usize = 256;
const KEEP_POSTED: &str = "post receives before the peer can send (before the QP goes to RTR, or \
    before rdma_connect or rdma_accept), and post another for each one that completes.";

pub(crate) struct Receives {
    created: Site,
    /// Those that wait come last.
    recent: VecDeque<(Request, Site)>,
    total: u64,
    spell: Option<Spell>,
}

struct Spell {
    since: Instant,
    refusals: u32,
    /// What happened at its start.
    what: String,
    if_it_never_ends: Pending,
}

pub(crate) fn is_long(since: Instant, refusals: u32, now: Instant) -> bool {
    now.saturating_duration_since(since) >= LONG_SPELL.0 && refusals >= LONG_SPELL.1
}

fn waiting(queue: ReceiveTarget, world: &impl World) -> usize {
    let count = match queue {
        ReceiveTarget::Qp(qpn) => world.qp(qpn).map(|qp| qp.waiting_receives()),
        ReceiveTarget::Shared(srq) => world.resources().waiting_receives(srq),
    };
    count.unwrap_or(0) as usize
}

impl Receives {
    pub fn new(created: Site) -> Self {
        Self { created, recent: VecDeque::new(), total: 0, spell: None }
    }

    /// The receive that a message was filling, when so many others were `waiting`.
    pub fn taken(&self, id: WorkId, waiting: u32) -> Option<&(Request, Site)> {
        self.recent.iter().rev().skip(waiting as usize).find(|(request, _)| request.id == id)
    }

    fn report(&self, is_note: bool, what: String) -> Report {
        let make = if is_note { Report::note } else { Report::finding };
        make(Kind::ReceiveQueueDry, what, KEEP_POSTED)
            .at("Last receive posted", self.recent.back().map(|(_, site)| site))
            .at("Queue created", &self.created)
    }

    /// `message` is such as "A send from the peer to QP 0x004001".
    pub fn ran_dry(&mut self, message: &str, is_reliable: bool, now: Instant) {
        if let Some(spell) = &mut self.spell {
            spell.refusals = spell.refusals.saturating_add(1);
            if is_long(spell.since, spell.refusals, now) {
                let what =
                    format!("{} {:.1?} later there is still none.", spell.what, now - spell.since);
                self.report(false, what).file();
            }
            return;
        }
        let history = match self.total {
            0 => "none had ever been posted".to_owned(),
            total => format!("the {} posted so far had been used", counted(total, "receive")),
        };
        let outcome = match is_reliable {
            true => "The sender was told to wait (receiver not ready, RNR).",
            false => "The message was dropped.",
        };
        let what = format!("{message} found no receive: {history}. {outcome}");
        // A program may stop receiving while its peer still sends, but not before it has begun.
        let ending = self.report(self.total > 0, format!("{what} None was posted afterwards."));
        self.spell =
            Some(Spell { since: now, refusals: 1, what, if_it_never_ends: Pending::new(ending) });
    }
}

impl Checker {
    /// Takes [`Self::posts`].
    pub fn receives_posted(
        &mut self,
        queue: ReceiveTarget,
        outcome: Result<(), VerbError>,
        world: &impl World,
    ) {
        let (accepted, refused) = (self.posts.accepted.drain(..), self.posts.refused.take());
        let (Some(receives), site) = (self.receives.get_mut(&queue), Site::here()) else { return };
        for request in accepted {
            self.regions.note_use(&request, queue);
            receives.recent.push_back((request, site.clone()));
            receives.total += 1;
            if let Some(Spell { since, what, if_it_never_ends, .. }) = receives.spell.take() {
                if_it_never_ends.withdraw();
                let what = format!("{what} One was posted {:.1?} later.", since.elapsed());
                receives.report(true, what).file();
            }
        }
        let kept = waiting(queue, world) + TAKEN_REMEMBERED;
        receives.recent.drain(..receives.recent.len().saturating_sub(kept));
        if let Err(error) = outcome {
            report_refusal(refused.as_ref(), queue, error, &site);
        }
    }

    /// The region of `key`, described as `region`, has just been deregistered. Programs do that on
    /// their way out, so it becomes a finding only if a message comes.
    pub(crate) fn note_stranded_receives(
        &self,
        queue: ReceiveTarget,
        (key, region): (Key, &str),
        (site, world): (&Site, &impl World),
    ) {
        let can_receive = |qpn: Qpn| {
            world.qp(qpn).is_some_and(|qp| !matches!(qp.state(), QpState::Reset | QpState::Error))
        };
        let is_open = match queue {
            ReceiveTarget::Qp(qpn) => can_receive(qpn),
            ReceiveTarget::Shared(srq) => (self.qps.iter())
                .any(|(qpn, qp)| qp.setup.shared_queue == Some(srq) && can_receive(*qpn)),
        };
        let Some(receives) = self.receives.get(&queue).filter(|_| is_open) else { return };
        let mut posted = receives.recent.iter().rev().take(waiting(queue, world));
        if let Some((request, posted)) = posted.rfind(|(request, _)| request.uses(key)) {
            let what = format!(
                "The {region} was deregistered while {} was still posted. A message would have \
                 failed the QP.",
                request.name(queue)
            );
            let fix = "destroy the QP, or move it to the error state, before ibv_dereg_mr.";
            let report = Report::note(Kind::RegionDeregistered, what, fix);
            report.at("Deregistered", site).at("Posted", posted).file();
        }
    }
}
