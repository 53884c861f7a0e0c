//! What the queue pairs of one device share: domains, keys, completion and receive queues.

mod completion_queue;
mod keys;
mod receive_queue;
mod shelves;

use slab::Slab;
use softrdma_wire::{Key, Qpn, SrqNumber};

use self::completion_queue::CompletionQueue;
pub use self::keys::{KeyError, Span};
pub(crate) use self::keys::{Keys, Requestor};
pub(crate) use self::receive_queue::{Receive, ReceiveQueue};
use self::shelves::Shelves;
pub(crate) use self::shelves::User;
use crate::{
    Access, Arm, Completion, Countdown, CqId, DomainId, Doom, Event, Incident, ReceiveRequest,
    Region, Sge, SrqAttributes, SrqSetup, VerbError, WindowKind,
};

const DOMAIN: &str = "domain";
const CQ: &str = "completion queue";
const SRQ: &str = "shared receive queue";

/// Something that the program must be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// An armed completion queue has a new entry.
    Completion(CqId),
    Event(Event),
    /// The checker has work: see [`Resources::keep_incidents`].
    Check,
}

/// An object that cannot be destroyed while others use it.
struct Counted<T> {
    object: T,
    users: u32,
}

struct Table<T> {
    name: &'static str,
    entries: Slab<Counted<T>>,
}

impl<T> Table<T> {
    fn new(name: &'static str) -> Self {
        Self { name, entries: Slab::new() }
    }

    fn insert(&mut self, object: T) -> u32 {
        self.entries.insert(Counted { object, users: 0 }) as u32
    }

    #[inline]
    fn entry(&mut self, index: u32) -> Result<&mut Counted<T>, VerbError> {
        self.entries.get_mut(index as usize).ok_or(VerbError::NoSuch(self.name))
    }

    #[inline]
    fn get(&mut self, index: u32) -> Result<&mut T, VerbError> {
        Ok(&mut self.entry(index)?.object)
    }

    fn count_user(&mut self, index: u32, change: i32) {
        if let Ok(entry) = self.entry(index) {
            entry.users = entry.users.saturating_add_signed(change);
        }
    }

    fn remove(&mut self, index: u32) -> Result<T, VerbError> {
        if self.entry(index)?.users > 0 {
            return Err(VerbError::Busy(self.name));
        }
        Ok(self.entries.remove(index as usize).object)
    }
}

/// The objects that a queue pair, shared receive queue or key keeps in use.
#[derive(Clone, Copy, Default)]
pub(crate) struct Uses {
    pub domains: [Option<DomainId>; 2],
    pub cqs: [Option<CqId>; 2],
    pub shared_queue: Option<SrqNumber>,
}

impl From<DomainId> for Uses {
    fn from(domain: DomainId) -> Self {
        Self { domains: [Some(domain), None], ..Self::default() }
    }
}

struct SharedQueue {
    setup: SrqSetup,
    receives: ReceiveQueue,
    limit: u32,
    identity: SrqIdentity,
}

/// Unlike its number, this is never given to another shared receive queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct SrqIdentity(u64);

impl From<&SrqSetup> for Uses {
    fn from(setup: &SrqSetup) -> Self {
        let (xrc_domain, cq) = setup.xrc.unzip();
        Self { domains: [Some(setup.domain), xrc_domain], cqs: [cq, None], shared_queue: None }
    }
}

/// How many objects of each kind exist.
pub struct Census {
    pub domains: usize,
    pub keys: usize,
    pub cqs: usize,
    pub srqs: usize,
}

pub struct Resources {
    domains: Table<()>,
    pub(crate) keys: Keys,
    cqs: Table<CompletionQueue>,
    srqs: Table<SharedQueue>,
    srqs_created: u64,
    pub(crate) shelves: Shelves,
    notices: Vec<Notice>,
    incidents: Option<Vec<(Qpn, Incident)>>,
    pub dooms: Countdown<Doom>,
}

impl Resources {
    /// Keys are as unpredictable as `seed`.
    pub fn new(seed: [u8; 32]) -> Self {
        Self {
            domains: Table::new(DOMAIN),
            keys: Keys::new(seed),
            cqs: Table::new(CQ),
            srqs: Table::new(SRQ),
            srqs_created: 0,
            shelves: Shelves::default(),
            notices: Vec::new(),
            incidents: None,
            dooms: Countdown::default(),
        }
    }

    pub fn census(&self) -> Census {
        Census {
            domains: self.domains.entries.len(),
            keys: self.keys.len(),
            cqs: self.cqs.entries.len(),
            srqs: self.srqs.entries.len(),
        }
    }

    #[inline]
    pub fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    /// Moves the notices, oldest first, to the end of `into`.
    pub fn take_notices(&mut self, into: &mut Vec<Notice>) {
        into.append(&mut self.notices);
    }

    pub(crate) fn raise(&mut self, event: Event) {
        self.notices.push(Notice::Event(event));
    }

    /// From now on, each incident is kept until it is taken, and raises [`Notice::Check`].
    pub fn keep_incidents(&mut self) {
        self.incidents = Some(Vec::new());
    }

    pub fn take_incidents(&mut self) -> Vec<(Qpn, Incident)> {
        self.incidents.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn ask_for_check(&mut self) {
        self.notices.push(Notice::Check);
    }

    #[cold]
    pub(crate) fn note(&mut self, qpn: Qpn, incident: Incident) {
        if let Some(incidents) = &mut self.incidents {
            incidents.push((qpn, incident));
            self.ask_for_check();
        }
    }

    pub(crate) fn acquire(&mut self, uses: Uses) -> Result<(), VerbError> {
        uses.domains.iter().flatten().try_for_each(|id| self.domains.get(id.0).map(drop))?;
        uses.cqs.iter().flatten().try_for_each(|id| self.cqs.get(id.0).map(drop))?;
        uses.shared_queue.iter().try_for_each(|srq| self.srq(*srq).map(drop))?;
        self.count_users(uses, 1);
        Ok(())
    }

    pub(crate) fn release(&mut self, uses: Uses) {
        self.count_users(uses, -1);
    }

    fn count_users(&mut self, uses: Uses, change: i32) {
        uses.domains.iter().flatten().for_each(|id| self.domains.count_user(id.0, change));
        uses.cqs.iter().flatten().for_each(|id| self.cqs.count_user(id.0, change));
        uses.shared_queue.iter().for_each(|srq| self.srqs.count_user(srq_index(*srq), change));
    }

    pub fn create_domain(&mut self) -> DomainId {
        DomainId(self.domains.insert(()))
    }

    pub fn destroy_domain(&mut self, domain: DomainId) -> Result<(), VerbError> {
        self.domains.remove(domain.0)
    }

    pub fn register(&mut self, region: Region) -> Result<Key, VerbError> {
        region.check()?;
        self.acquire(region.domain.into())?;
        Ok(self.keys.add_region(region))
    }

    pub fn reregister(&mut self, key: Key, region: Region) -> Result<(), VerbError> {
        region.check()?;
        self.domains.get(region.domain.0)?;
        let before = self.keys.replace_region(key, region)?;
        self.release(before.into());
        self.acquire(region.domain.into())
    }

    pub fn deregister(&mut self, key: Key) -> Result<(), VerbError> {
        self.keys.remove_region(key).map(|domain| self.release(domain.into()))
    }

    pub fn create_window(&mut self, domain: DomainId, kind: WindowKind) -> Result<Key, VerbError> {
        self.acquire(domain.into())?;
        Ok(self.keys.add_window(domain, kind))
    }

    pub fn destroy_window(&mut self, key: Key) -> Result<(), VerbError> {
        self.keys.remove_window(key).map(|domain| self.release(domain.into()))
    }

    /// The memory behind `sge`, if its key allows `access` in `domain`.
    pub fn span(&self, domain: DomainId, sge: Sge, access: Access) -> Result<Span, KeyError> {
        self.keys.local(domain, sge, access)
    }

    /// What the key of a region or a window opens.
    pub fn view(&self, key: Key) -> Option<Region> {
        self.keys.view(key)
    }

    pub fn create_cq(&mut self, entries: u32) -> CqId {
        CqId(self.cqs.insert(CompletionQueue::new(entries)))
    }

    pub fn resize_cq(&mut self, cq: CqId, entries: u32) -> Result<(), VerbError> {
        self.cqs.get(cq.0)?.resize(entries)
    }

    pub fn destroy_cq(&mut self, cq: CqId) -> Result<(), VerbError> {
        self.cqs.remove(cq.0).map(drop)
    }

    pub fn arm_cq(&mut self, cq: CqId, arm: Arm) -> Result<(), VerbError> {
        self.cqs.get(cq.0).map(|queue| queue.arm(arm))
    }

    /// Hands over up to `most` completions and returns how many. A queue that has overrun gives
    /// what it held, and an error from then on.
    #[inline(always)]
    pub fn poll_cq(
        &mut self,
        cq: CqId,
        most: usize,
        each: impl FnMut(&Completion),
    ) -> Result<usize, VerbError> {
        self.cqs.get(cq.0)?.poll(most, each)
    }

    #[inline(always)]
    pub(crate) fn complete(&mut self, cq: Option<CqId>, completion: Completion, solicited: bool) {
        if let Some(id) = cq
            && let Ok(queue) = self.cqs.get(id.0)
            && let Some(notice) = queue.push(id, completion, solicited)
        {
            self.notices.push(notice);
        }
    }

    pub(crate) fn withdraw_completions(&mut self, cq: CqId, qpn: Qpn) {
        _ = self.cqs.get(cq.0).map(|queue| queue.withdraw(qpn));
    }

    /// Keeps a queue pair's completions, those to come too, from the program for now.
    pub fn withhold_completions(&mut self, cq: CqId, qpn: Qpn) {
        _ = self.cqs.get(cq.0).map(|queue| queue.withhold(qpn));
    }

    pub fn release_completions(&mut self, cq: CqId, qpn: Qpn) {
        for completion in self.cqs.get(cq.0).map(|queue| queue.release(qpn)).unwrap_or_default() {
            self.complete(Some(cq), completion, true);
        }
    }

    pub fn create_srq(&mut self, setup: &SrqSetup) -> Result<SrqNumber, VerbError> {
        self.acquire(setup.into())?;
        let receives = ReceiveQueue::new(setup.requests, setup.sges);
        self.srqs_created += 1;
        let identity = SrqIdentity(self.srqs_created);
        let queue = SharedQueue { setup: *setup, receives, limit: 0, identity };
        Ok(SrqNumber::new(self.srqs.insert(queue) + 1))
    }

    pub fn query_srq(&mut self, srq: SrqNumber) -> Result<SrqAttributes, VerbError> {
        let SharedQueue { setup, limit, .. } = *self.srq(srq)?;
        Ok(SrqAttributes { requests: setup.requests, sges: setup.sges, limit })
    }

    pub fn modify_srq(
        &mut self,
        srq: SrqNumber,
        requests: Option<u32>,
        limit: Option<u32>,
    ) -> Result<(), VerbError> {
        let queue = self.srq(srq)?;
        let requests = requests.unwrap_or(queue.setup.requests);
        let limit = limit.unwrap_or(queue.limit);
        VerbError::at_most("the shared receive queue's limit", limit, requests)?;
        queue.receives.resize(requests)?;
        (queue.setup.requests, queue.limit) = (requests, limit);
        Ok(())
    }

    pub fn destroy_srq(&mut self, srq: SrqNumber) -> Result<(), VerbError> {
        self.srqs.remove(srq_index(srq)).map(|queue| self.release((&queue.setup).into()))
    }

    #[inline]
    pub fn post_shared_receive(
        &mut self,
        srq: SrqNumber,
        request: &ReceiveRequest<'_>,
    ) -> Result<(), VerbError> {
        self.srq(srq)?.receives.post(request)
    }

    pub fn waiting_receives(&self, srq: SrqNumber) -> Option<u32> {
        Some(self.srqs.entries.get(srq_index(srq) as usize)?.object.receives.len())
    }

    pub(crate) fn srq_setup(&mut self, srq: SrqNumber) -> Option<SrqSetup> {
        Some(self.srq(srq).ok()?.setup)
    }

    pub fn srq_capacity(&self, srq: SrqNumber) -> Option<u32> {
        Some(self.srqs.entries.get(srq_index(srq) as usize)?.object.setup.requests)
    }

    pub(crate) fn srq_identity(&mut self, srq: SrqNumber) -> Option<SrqIdentity> {
        Some(self.srq(srq).ok()?.identity)
    }

    /// Moves the oldest receive of `srq` into `receive`, if there is one.
    pub(crate) fn take_shared_receive(&mut self, srq: SrqNumber, receive: &mut Receive) -> bool {
        let Ok(queue) = self.srq(srq) else { return false };
        let taken = queue.receives.take(receive);
        if taken && queue.receives.len() < queue.limit {
            queue.limit = 0;
            self.raise(Event::SrqLimitReached(srq));
        }
        taken
    }

    #[inline]
    fn srq(&mut self, srq: SrqNumber) -> Result<&mut SharedQueue, VerbError> {
        self.srqs.get(srq_index(srq))
    }
}

/// Numbers start at 1, since programs take 0 for none.
fn srq_index(srq: SrqNumber) -> u32 {
    srq.get().wrapping_sub(1)
}
