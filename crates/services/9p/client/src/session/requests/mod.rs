//! Which request has which tag. This owns no connection, thread or clock.
//!
//! A tag is also the right to have a message in flight, so there is no second count that could
//! leak. A cancelled request keeps its tag until the server has let go of it (flush(5)).

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

use slab::Slab;
use softrdma_ninep_protocol::{Reply, Request, Tag};

use crate::session::fids::{Claim, Fids, Outcome};

/// Tags that requests leave free, or a full table could never be cancelled.
const KEPT_FROM_REQUESTS: usize = 2;
/// A Tflush may take as long as its request, so it leaves a tag for the probe.
const KEPT_FROM_FLUSHES: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId(usize);

struct Call<M> {
    stage: Stage<M>,
    waker: Option<Waker>,
}

enum Stage<M> {
    Queued(M, Summary),
    Sent(Tag),
    Answered(M),
}

#[derive(Clone, Copy)]
struct Summary {
    kind: u8,
    is_change: bool,
    claim: Claim,
}

#[derive(Clone, Copy)]
enum Purpose {
    Call(CallId),
    /// Cancelled, with its Tflush still to go.
    Abandoned,
    /// Its Tflush is in flight, and it may yet be answered.
    Flushing(Option<Outcome>),
    Flush(Tag),
    /// A clunk or a probe, which nobody waits for.
    Chore,
}

/// What to send next.
pub enum Transmit<M> {
    /// A caller's message, which still needs the tag put in.
    Message(Tag, M),
    Request(Tag, Request<'static>),
}

/// After any change, send all that [`poll_transmit`](Self::poll_transmit) gives. `M` is a message.
pub struct Requests<M> {
    pub fids: Fids,
    calls: Slab<Call<M>>,
    queue: VecDeque<CallId>,
    in_flight: Vec<Option<(Summary, Purpose)>>,
    free_tags: VecDeque<Tag>,
    to_flush: VecDeque<Tag>,
    wants_probe: bool,
}

impl<M> Requests<M> {
    /// `depth` is the most messages in flight, and at least 3.
    pub fn new(depth: usize) -> Self {
        Self {
            fids: Fids::default(),
            calls: Slab::new(),
            queue: VecDeque::new(),
            in_flight: vec![None; depth],
            free_tags: (0..depth as u16).map(Tag).collect(),
            to_flush: VecDeque::new(),
            wants_probe: false,
        }
    }

    /// Queues `message`, which is `request` encoded. End the call with [`Self::poll_reply`] or
    /// [`Self::cancel`].
    pub fn start(&mut self, request: &Request, message: M) -> CallId {
        let stage = Stage::Queued(message, self.begin(request));
        let id = CallId(self.calls.insert(Call { stage, waker: None }));
        self.queue.push_back(id);
        id
    }

    fn begin(&mut self, request: &Request) -> Summary {
        let claim = Claim::of(request);
        self.fids.begin(claim);
        Summary { kind: request.kind(), is_change: request.is_change(), claim }
    }

    pub fn poll_reply(&mut self, id: CallId, waker: &Waker) -> Option<M> {
        let call = &mut self.calls[id.0];
        if !matches!(call.stage, Stage::Answered(_)) {
            call.waker = Some(waker.clone());
            return None;
        }
        match self.calls.remove(id.0).stage {
            Stage::Answered(message) => Some(message),
            _ => None,
        }
    }

    pub fn is_sent_change(&self, id: CallId) -> bool {
        let Stage::Sent(tag) = self.calls[id.0].stage else { return false };
        self.in_flight[usize::from(tag.0)].is_some_and(|(summary, _)| summary.is_change)
    }

    pub fn cancel(&mut self, id: CallId) {
        match self.calls.remove(id.0).stage {
            Stage::Queued(_, summary) => {
                self.queue.retain(|queued| *queued != id);
                self.fids.settle(summary.claim, Outcome::NeverSent);
            }
            Stage::Sent(tag) => {
                self.repurpose(tag, Purpose::Abandoned);
                self.to_flush.push_back(tag);
            }
            Stage::Answered(_) => {}
        }
    }

    /// Asks for a sign of life: a Tflush of a tag that is never used, which a server answers at once.
    pub fn probe(&mut self) {
        self.wants_probe = true;
    }

    pub fn poll_transmit(&mut self) -> Option<Transmit<M>> {
        let (tag, free) = (*self.free_tags.front()?, self.free_tags.len());
        let (request, purpose) = if free > KEPT_FROM_FLUSHES
            && let Some(old_tag) = self.to_flush.pop_front()
        {
            self.repurpose(old_tag, Purpose::Flushing(None));
            (Request::Flush { old_tag }, Purpose::Flush(old_tag))
        } else if mem::take(&mut self.wants_probe) {
            (Request::Flush { old_tag: Tag(self.in_flight.len() as u16) }, Purpose::Chore)
        } else if free <= KEPT_FROM_REQUESTS {
            return None;
        } else if let Some(fid) = self.fids.to_clunk.pop_front() {
            (Request::Clunk { fid }, Purpose::Chore)
        } else {
            let id = self.queue.pop_front()?;
            let stage = mem::replace(&mut self.calls[id.0].stage, Stage::Sent(tag));
            let Stage::Queued(message, summary) = stage else { unreachable!("it was queued") };
            self.occupy(tag, summary, Purpose::Call(id));
            return Some(Transmit::Message(tag, message));
        };
        let summary = self.begin(&request);
        self.occupy(tag, summary, purpose);
        Some(Transmit::Request(tag, request))
    }

    /// Takes a reply of type `kind`, and gives the waker of its caller. An error says how the server
    /// has broken the protocol.
    pub fn handle_reply(
        &mut self,
        tag: Tag,
        kind: u8,
        message: M,
    ) -> Result<Option<Waker>, &'static str> {
        let slot = self.in_flight.get(usize::from(tag.0)).copied().flatten();
        let (summary, purpose) = slot.ok_or("its tag is that of no request")?;
        let outcome = match kind {
            _ if kind == summary.kind + 1 => Outcome::Done,
            _ if kind == Reply::Error { errno: 0 }.kind() => Outcome::Refused,
            _ => return Err("its type does not match the request's"),
        };
        let mut waker = None;
        match purpose {
            Purpose::Call(id) => {
                self.calls[id.0].stage = Stage::Answered(message);
                waker = self.calls[id.0].waker.take();
            }
            Purpose::Abandoned => self.to_flush.retain(|abandoned| *abandoned != tag),
            Purpose::Flushing(None) => {
                self.repurpose(tag, Purpose::Flushing(Some(outcome)));
                return Ok(None);
            }
            Purpose::Flushing(Some(_)) => return Err("a request was answered twice"),
            Purpose::Flush(old_tag) => self.vacate(old_tag, Outcome::Flushed),
            Purpose::Chore => {}
        }
        self.vacate(tag, outcome);
        Ok(waker)
    }

    /// Those of all the callers that wait.
    pub fn take_wakers(&mut self) -> Vec<Waker> {
        self.calls.iter_mut().filter_map(|(_, call)| call.waker.take()).collect()
    }

    pub fn awaits_replies(&self) -> bool {
        self.free_tags.len() < self.in_flight.len()
    }

    /// Whether anything waits for a tag.
    pub fn has_backlog(&self) -> bool {
        !(self.queue.is_empty() && self.to_flush.is_empty() && self.fids.to_clunk.is_empty())
    }

    fn occupy(&mut self, tag: Tag, summary: Summary, purpose: Purpose) {
        self.free_tags.pop_front();
        self.in_flight[usize::from(tag.0)] = Some((summary, purpose));
    }

    fn repurpose(&mut self, tag: Tag, new: Purpose) {
        if let Some((_, purpose)) = &mut self.in_flight[usize::from(tag.0)] {
            *purpose = new;
        }
    }

    fn vacate(&mut self, tag: Tag, outcome: Outcome) {
        let Some((summary, purpose)) = self.in_flight[usize::from(tag.0)].take() else { return };
        let outcome = match purpose {
            Purpose::Flushing(Some(answered)) => answered,
            _ => outcome,
        };
        self.fids.settle(summary.claim, outcome);
        self.free_tags.push_back(tag);
    }
}
