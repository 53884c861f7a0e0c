//! The helper's side: passes each message to its process, and speaks for those that are gone.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::time::Timespec;
use softrdma_os::earlier;
use softrdma_transport::cm::{Executor, RoutedMad};
use softrdma_wire::Gid;
use softrdma_wire::cm::{CommId, Message, Reason};

use super::backlog::Backlog;
use super::ports::{Holder, Ports};
use super::{Claim, ClaimId, Conflict, ForwardedMad, Listener, Reply, Request, Usage};
use crate::Slot;
use crate::connection::Connection;

/// How long a helper that took over from another keeps from saying that nobody is there.
const TIME_TO_RETURN: Duration = Duration::from_secs(1);

struct Process {
    pid: u32,
    inbox: Connection,
    wills: BTreeMap<CommId, RoutedMad>,
}

#[derive(Default)]
pub struct CmRouter {
    processes: BTreeMap<Slot, Process>,
    ports: Ports,
    /// Who has a will addressed to this id on this host. A repeated request belongs there, even if
    /// its listener has closed since.
    by_peer: HashMap<(Gid, CommId), Slot>,
    backlog: Backlog,
    executor: Executor,
    quiet_until: Option<Instant>,
}

impl CmRouter {
    pub fn attach(&mut self, slot: Slot, pid: u32, inbox: Connection) {
        self.processes.insert(slot, Process { pid, inbox, wills: BTreeMap::new() });
    }

    /// Frees the process's ports and carries out its wills.
    pub fn detach(&mut self, now: Instant, slot: Slot) {
        self.ports.remove_all(slot);
        for will in
            self.processes.remove(&slot).into_iter().flat_map(|gone| gone.wills.into_values())
        {
            self.by_peer.remove(&addressee(&will));
            self.executor.execute(now, will);
        }
    }

    /// Processes of an earlier helper are about to register again.
    pub fn expect_returns(&mut self, now: Instant) {
        self.quiet_until = Some(now + TIME_TO_RETURN);
    }

    pub fn handle_request(&mut self, slot: Slot, request: Request) -> Option<Reply> {
        match request {
            Request::Claim { id, claim, any_port } => {
                return Some(Reply::Claimed(self.claim((slot, id), claim, any_port)));
            }
            Request::Release(id) => {
                self.ports.remove((slot, id));
                return Some(Reply::Released);
            }
            Request::Restore(id, claim) => self.grant((slot, id), claim),
            Request::Will(id, will) => {
                self.set_will(slot, CommId(id), will.and_then(|will| will.open()))
            }
            Request::Send(_) => {}
        }
        None
    }

    /// Returns the answer if `routed` is for nobody.
    pub fn handle_mad(&mut self, now: Instant, routed: &RoutedMad) -> Option<RoutedMad> {
        if self.executor.handle_mad(now, routed) || self.deliver(routed) {
            return None;
        }
        let message = &routed.mad.message;
        if matches!(message, Message::Reject(reject) if reject.recipient == CommId::UNKNOWN) {
            self.withdraw_request(routed);
        } else if message.wanted_service().is_some() && self.backlog.admit(now, routed) {
            return None;
        }
        self.refusal(now, routed)
    }

    /// The wills that are due.
    pub fn poll_transmit(&mut self, now: Instant) -> Vec<RoutedMad> {
        self.executor.handle_timeout(now);
        std::iter::from_fn(|| self.executor.poll_transmit()).collect()
    }

    /// Takes out the requests that have waited in vain for a listener. Each needs its [`Self::refusal`].
    pub fn overdue_requests(&mut self, now: Instant) -> Vec<RoutedMad> {
        std::iter::from_fn(|| self.backlog.take_expired(now)).collect()
    }

    /// `None` once nothing is left to send.
    pub fn poll_timeout(&self) -> Option<Instant> {
        earlier(self.executor.poll_timeout(), self.backlog.deadline())
    }

    pub fn has_recipient(&self, routed: &RoutedMad) -> bool {
        self.recipient(routed).is_some()
    }

    /// The process that `routed` is for, and its claim if that listens for it.
    fn recipient(&self, routed: &RoutedMad) -> Option<(&Process, Option<ClaimId>)> {
        let (message, listener) = (&routed.mad.message, listener_for(&self.ports, routed));
        let slot = match message.recipient() {
            CommId::UNKNOWN => {
                (self.by_peer.get(&(routed.route.source, message.sender())).copied())
                    .or(listener.map(|(slot, _)| slot))?
            }
            id => Slot(id.prefix()),
        };
        let claim = listener.filter(|(holder, _)| *holder == slot).map(|(_, claim)| claim);
        Some((self.processes.get(&slot)?, claim))
    }

    /// False if `routed` is for no process.
    fn deliver(&self, routed: &RoutedMad) -> bool {
        self.recipient(routed).map(|(process, claim)| process.deliver(routed, claim)).is_some()
    }

    /// A client has given up. Its request is in the backlog, or with a listener whose will for it
    /// has yet to be read.
    fn withdraw_request(&mut self, rejection: &RoutedMad) {
        let origin = |routed: &RoutedMad| (routed.route.source, routed.mad.message.sender());
        if self.backlog.take(|request| origin(request) == origin(rejection)).is_empty() {
            let slots: BTreeSet<_> = self.ports.listening().map(|(slot, _)| slot).collect();
            let processes = slots.iter().filter_map(|slot| self.processes.get(slot));
            processes.for_each(|process| process.deliver(rejection, None));
        }
    }

    pub fn refusal(&self, now: Instant, routed: &RoutedMad) -> Option<RoutedMad> {
        let quiet = self.quiet_until.is_some_and(|until| now < until);
        routed.refusal(Reason::NO_LISTENER).filter(|_| !quiet)
    }

    fn grant(&mut self, holder: Holder, claim: Claim) {
        self.ports.insert(holder, claim);
        if claim.usage == Usage::Listening {
            for request in self.backlog.take(|request| listener_for(&self.ports, request).is_some())
            {
                self.deliver(&request);
            }
        }
    }

    pub fn listeners(&self) -> impl Iterator<Item = Listener> {
        (self.ports.listening()).filter_map(|(slot, claim)| {
            Some(Listener { claim, pid: self.processes.get(&slot)?.pid })
        })
    }

    fn claim(&mut self, holder: Holder, mut claim: Claim, any_port: bool) -> Result<u16, Conflict> {
        if any_port {
            claim.service = self.ports.unused(claim.service).ok_or(Conflict::NoFreePort)?;
        }
        while let Some((other, conflict)) = self.ports.obstacle(holder, &claim) {
            // Word of a death may be waiting its turn behind this request.
            if self.processes.get(&other).is_some_and(Process::is_alive) {
                return Err(conflict);
            }
            self.ports.remove_all(other);
        }
        self.grant(holder, claim);
        Ok(claim.service.port())
    }

    fn set_will(&mut self, slot: Slot, id: CommId, will: Option<RoutedMad>) {
        let Some(process) = self.processes.get_mut(&slot) else { return };
        if let Some(old) = process.wills.remove(&id) {
            self.by_peer.remove(&addressee(&old));
        }
        if let Some(will) = will {
            process.wills.insert(id, will);
            if will.mad.message.recipient() != CommId::UNKNOWN {
                self.by_peer.insert(addressee(&will), slot);
            }
        }
    }
}

impl Process {
    fn deliver(&self, routed: &RoutedMad, listener: Option<ClaimId>) {
        // A full inbox loses the message, as a network would.
        let _ = self.inbox.send(&(ForwardedMad::new(routed), listener), &[]);
    }

    fn is_alive(&self) -> bool {
        let hangup = &mut [PollFd::new(&self.inbox, PollFlags::empty())];
        poll(hangup, Some(&Timespec::default())) != Ok(1)
    }
}

fn addressee(will: &RoutedMad) -> (Gid, CommId) {
    (will.route.destination, will.mad.message.recipient())
}

fn listener_for(ports: &Ports, routed: &RoutedMad) -> Option<Holder> {
    ports.listener(routed.mad.message.wanted_service()?, routed.route.destination.ip())
}
