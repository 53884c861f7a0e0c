//! What the queue pairs of one shard share: domains, keys, completion and receive queues.

mod completion_queue;
mod keys;
mod memory;
mod receive_queue;
mod registry;
mod reorder_buffers;
mod window_users;
mod write_buffer;

use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::FxHashMap;
use softrdma_wire::{Key, Qpn, SrqNumber};

use self::completion_queue::{Common, CompletionQueue};
pub(crate) use self::keys::Requestor;
pub use self::keys::{KeyError, Span};
pub(crate) use self::receive_queue::{ReceiveQueue, ReceiveWqe};
pub use self::registry::Census;
pub(crate) use self::registry::Uses;
use self::registry::{CQ, Registry, SRQ, srq_index};
use self::reorder_buffers::ReorderBuffers;
pub(crate) use self::reorder_buffers::User;
use self::window_users::{WindowUse, WindowUsers};
pub(crate) use self::write_buffer::Order;
pub use self::write_buffer::WriteBuffer;
use crate::{
    Arm, Completion, Countdown, CqId, ErrorRecord, Event, InjectedError, ReceiveRequest, Region,
    SrqAttributes, SrqSetup, VerbError, lock,
};

/// Something that the program must be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PendingEvent {
    /// An armed completion queue has a new entry.
    Completion(CqId),
    Event(Event),
    /// A completion is lost, because the queue has overrun in another shard.
    OverrunElsewhere(CqId),
    /// The checker has work: see [`Resources::keep_error_records`].
    Check,
}

/// Those of a device's objects that one shard has, by their indices in the registry.
struct Held<T> {
    name: &'static str,
    objects: Vec<Option<Box<T>>>,
}

impl<T> Held<T> {
    fn new(name: &'static str) -> Self {
        Self { name, objects: Vec::new() }
    }

    fn insert(&mut self, index: u32, object: T) {
        let index = index as usize;
        self.objects.resize_with(self.objects.len().max(index + 1), || None);
        self.objects[index] = Some(Box::new(object));
    }

    #[inline(always)]
    fn get(&mut self, index: u32) -> Result<&mut T, VerbError> {
        let object = self.objects.get_mut(index as usize).and_then(Option::as_deref_mut);
        object.ok_or(VerbError::NoSuch(self.name))
    }

    fn peek(&self, index: u32) -> Option<&T> {
        self.objects.get(index as usize)?.as_deref()
    }

    fn remove(&mut self, index: u32) {
        self.objects.get_mut(index as usize).and_then(Option::take);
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

pub struct Resources {
    registry: Arc<Mutex<Registry>>,
    regions: FxHashMap<Key, Region>,
    window_users: Arc<WindowUsers>,
    window_use: Option<WindowUse>,
    /// A completion queue has a part in each shard that completes work on it.
    cqs: Held<CompletionQueue>,
    srqs: Held<SharedQueue>,
    srqs_created: u64,
    pub(crate) reorder_buffers: ReorderBuffers,
    pending_events: Vec<PendingEvent>,
    error_records: Option<Vec<(Qpn, ErrorRecord)>>,
    pub injected_errors: Countdown<InjectedError>,
    pub write_buffer: Option<Box<WriteBuffer>>,
}

impl Resources {
    /// Keys are as unpredictable as `seed`.
    pub fn new(seed: [u8; 32]) -> Self {
        Self::around(Arc::new(Mutex::new(Registry::new(seed))), Countdown::default())
    }

    /// For another shard of the same device.
    pub fn sibling(&self) -> Self {
        let window_users = Arc::clone(&self.window_users);
        Self {
            window_users,
            ..Self::around(Arc::clone(&self.registry), self.injected_errors.clone())
        }
    }

    /// For the first shard of a forked child. `None` if the objects were being changed at that moment.
    pub fn inherited(&self) -> Option<Self> {
        self.registry
            .try_lock()
            .ok()
            .map(|_| Self::around(Arc::clone(&self.registry), Countdown::default()))
    }

    fn around(registry: Arc<Mutex<Registry>>, injected_errors: Countdown<InjectedError>) -> Self {
        Self {
            registry,
            regions: FxHashMap::default(),
            window_users: Arc::default(),
            window_use: None,
            cqs: Held::new(CQ),
            srqs: Held::new(SRQ),
            srqs_created: 0,
            reorder_buffers: ReorderBuffers::default(),
            pending_events: Vec::new(),
            error_records: None,
            injected_errors,
            write_buffer: None,
        }
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        lock(&self.registry)
    }

    pub fn census(&self) -> Census {
        self.registry().census()
    }

    #[inline]
    pub fn has_pending_events(&self) -> bool {
        !self.pending_events.is_empty()
    }

    /// Moves the events, oldest first, to the end of `into`.
    pub fn take_pending_events(&mut self, into: &mut Vec<PendingEvent>) {
        into.append(&mut self.pending_events);
    }

    pub(crate) fn raise(&mut self, event: Event) {
        self.hurry_completions();
        self.pending_events.push(PendingEvent::Event(event));
    }

    /// From now on, each error record is kept until it is taken, and raises [`PendingEvent::Check`].
    pub fn keep_error_records(&mut self) {
        self.error_records = Some(Vec::new());
    }

    pub fn take_error_records(&mut self) -> Vec<(Qpn, ErrorRecord)> {
        self.error_records.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn ask_for_check(&mut self) {
        self.pending_events.push(PendingEvent::Check);
    }

    #[cold]
    pub(crate) fn note(&mut self, qpn: Qpn, error_record: ErrorRecord) {
        if let Some(error_records) = &mut self.error_records {
            error_records.push((qpn, error_record));
            self.ask_for_check();
        }
    }

    pub(crate) fn acquire(&mut self, uses: Uses) -> Result<(), VerbError> {
        self.registry().acquire(uses)
    }

    pub(crate) fn release(&mut self, uses: Uses) {
        self.registry().release(uses);
    }

    pub fn create_cq(&mut self, entries: u32) -> CqId {
        let common = Arc::<Common>::default();
        let index = self.registry().cqs.insert((entries, Arc::clone(&common)));
        self.cqs.insert(index, CompletionQueue::new(entries, common));
        CqId(index)
    }

    /// Gives this shard a part of a completion queue that another has created.
    pub fn join_cq(&mut self, cq: CqId) -> Result<(), VerbError> {
        if self.cqs.peek(cq.0).is_none() {
            let (entries, common) = self.registry().cqs.get(cq.0)?.clone();
            self.cqs.insert(cq.0, CompletionQueue::new(entries, common));
        }
        Ok(())
    }

    /// Those of the whole device.
    pub fn cq_capacities(&self) -> Vec<(CqId, u32)> {
        self.registry().cqs.iter().map(|(index, (entries, _))| (CqId(index), *entries)).collect()
    }

    pub fn held_completions(&mut self, cq: CqId) -> usize {
        self.cqs.get(cq.0).map_or(0, CompletionQueue::held)
    }

    /// Each other shard must do the same. `held` is the sum of their [`Self::held_completions`].
    pub fn resize_cq(&mut self, cq: CqId, entries: u32, held: usize) -> Result<(), VerbError> {
        VerbError::at_most("the number of completions held", held as u64, entries)?;
        _ = self.cqs.get(cq.0).map(|part| part.capacity = entries);
        self.registry().cqs.get(cq.0)?.0 = entries;
        Ok(())
    }

    /// Each other shard must then [`Self::forget_cq`].
    pub fn destroy_cq(&mut self, cq: CqId) -> Result<(), VerbError> {
        self.registry().cqs.remove(cq.0)?;
        self.forget_cq(cq);
        Ok(())
    }

    pub fn forget_cq(&mut self, cq: CqId) {
        self.cqs.remove(cq.0);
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
            && !self
                .write_buffer
                .as_mut()
                .is_some_and(|buffer| buffer.keep(id, completion, solicited))
            && let Ok(queue) = self.cqs.get(id.0)
            && let Some(event) = queue.push(id, completion, solicited)
        {
            self.pending_events.push(event);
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
        let index = self.registry().srqs.insert(());
        self.srqs.insert(index, queue);
        Ok(SrqNumber::new(index + 1))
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
        let uses = (&self.srq(srq)?.setup).into();
        self.registry().srqs.remove(srq_index(srq))?;
        self.srqs.remove(srq_index(srq));
        self.release(uses);
        Ok(())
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
        Some(self.srqs.peek(srq_index(srq))?.receives.len())
    }

    pub(crate) fn srq_setup(&mut self, srq: SrqNumber) -> Option<SrqSetup> {
        Some(self.srq(srq).ok()?.setup)
    }

    pub fn srq_capacity(&self, srq: SrqNumber) -> Option<u32> {
        Some(self.srqs.peek(srq_index(srq))?.setup.requests)
    }

    pub(crate) fn srq_identity(&mut self, srq: SrqNumber) -> Option<SrqIdentity> {
        Some(self.srq(srq).ok()?.identity)
    }

    pub(crate) fn room_of_next_receive(&mut self, srq: SrqNumber) -> Option<u64> {
        self.srq(srq).ok()?.receives.room_of_next()
    }

    /// Moves the oldest receive of `srq` into `receive`, if there is one.
    pub(crate) fn take_shared_receive(&mut self, srq: SrqNumber, receive: &mut ReceiveWqe) -> bool {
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
