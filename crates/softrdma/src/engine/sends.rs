//! The send side: descriptors, the work that waits, and the requests in the device's queue.
//!
//! Work is posted in batches, and a batch always ends in a signalled request. So no slot or buffer
//! ever waits for a completion that only a later request would bring.

use std::collections::VecDeque;

use softrdma_device::wire::{Immediate, Key, Qpn, Trailer};
use softrdma_device::{Operation, SendFlags, Sge, WindowBinding};

use super::permits::Permits;
use super::places::{Places, Ready};
use super::split::Cursor;
use crate::backend::{Objects, Queues, Quick, Request, Shape};
use crate::memory::Window;
use crate::work::Action;
use crate::{Buffer, BufferList, Completion, Result, Status, Work};

/// Who gets the buffers when the work has finished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// They go back to the pool.
    Nobody,
    /// A transfer or a region, which calls [`Sends::disown`].
    Handle,
    /// A completion with this id.
    Completion(u64),
}

struct Descriptor {
    work: Work,
    window: Option<Window>,
    owner: Owner,
    holds_permit: bool,
    status: Result<(), Status>,
    is_finished: bool,
}

/// A request in the device's queue.
#[derive(Clone, Copy)]
struct Posted {
    descriptor: usize,
    ends_work: bool,
    is_read: bool,
}

pub struct Sends {
    pub permits: Permits,
    /// The reads and atomics that may be outstanding.
    pub read_depth: u8,
    shape: Shape,
    descriptors: Places<Descriptor>,
    waiting: VecDeque<usize>,
    /// Within the first that waits.
    cursor: Cursor,
    posted: VecDeque<Posted>,
    /// The id of the first in `posted`. Ids count up from there.
    oldest_id: u64,
    reads: u8,
    /// Work finishes in order, so these counts also name it.
    submitted: u64,
    finished: u64,
    first_failed: Option<u64>,
    signalled: u64,
    requests: Vec<Request>,
    sges: Vec<Sge>,
}

impl Sends {
    pub fn new(shape: Shape) -> Self {
        Self {
            permits: Permits::new(shape.descriptors),
            read_depth: 0,
            shape,
            descriptors: Places::default(),
            waiting: VecDeque::new(),
            cursor: Cursor::default(),
            posted: VecDeque::new(),
            oldest_id: 0,
            reads: 0,
            submitted: 0,
            finished: 0,
            first_failed: None,
            signalled: 0,
            requests: Vec::new(),
            sges: Vec::new(),
        }
    }

    pub fn submitted(&self) -> u64 {
        self.submitted
    }

    pub fn finished(&self) -> u64 {
        self.finished
    }

    pub fn has_failure_among(&self, first: u64) -> bool {
        self.first_failed.is_some_and(|failed| failed < first)
    }

    pub fn posted(&self) -> usize {
        self.posted.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Whether a queue pair may take more work. Bindings do not count, since they give the program
    /// no completion that would tell it when to try again.
    #[inline]
    pub fn has_room(&self) -> bool {
        let (unfinished, depth) = (self.posted() + self.waiting(), self.shape.send_depth);
        unfinished < depth || unfinished - self.unfinished_bindings() < depth
    }

    #[cold]
    fn unfinished_bindings(&self) -> usize {
        let posted = self.posted.iter().map(|posted| &posted.descriptor);
        posted.chain(&self.waiting).filter(|it| self.descriptors[**it].window.is_some()).count()
    }

    pub fn signalled(&self) -> u64 {
        self.signalled
    }

    /// `None` until it has finished.
    #[inline]
    pub fn outcome(&self, descriptor: usize) -> Option<Result<(), Status>> {
        let descriptor = &self.descriptors[descriptor];
        descriptor.is_finished.then_some(descriptor.status)
    }

    /// Queues checked work, and returns its descriptor.
    #[inline]
    pub fn push(&mut self, work: Work, owner: Owner, window: Option<Window>) -> usize {
        let (index, descriptor) = self.occupy(owner, window.is_none());
        (descriptor.work, descriptor.window) = (work, window);
        self.waiting.push_back(index);
        index
    }

    #[inline(always)]
    fn next_id(&self) -> u64 {
        self.oldest_id + self.posted.len() as u64
    }

    #[inline(always)]
    fn occupy(&mut self, owner: Owner, needs_permit: bool) -> (usize, &mut Descriptor) {
        self.submitted += 1;
        let (index, descriptor) = self.descriptors.occupy();
        descriptor.holds_permit = self.shape.is_fed && needs_permit;
        (descriptor.owner, descriptor.status, descriptor.is_finished) = (owner, Ok(()), false);
        (index, descriptor)
    }

    pub fn take_buffers(&mut self, descriptor: usize) -> Option<BufferList> {
        let Descriptor { work, is_finished, .. } = &mut self.descriptors[descriptor];
        is_finished.then(|| std::mem::take(&mut work.buffers))
    }

    /// The end of a handle. It gets the buffers if the work has finished, and otherwise the pool will.
    pub fn disown(&mut self, descriptor: usize) -> BufferList {
        if self.descriptors[descriptor].is_finished {
            return self.remove(descriptor);
        }
        self.descriptors[descriptor].owner = Owner::Nobody;
        BufferList::new()
    }

    /// Posts as much waiting work as the device has room for.
    pub fn post(&mut self, queues: &mut dyn Queues) -> Quick {
        self.requests.clear();
        self.sges.clear();
        while let Some(&descriptor) = self.waiting.front()
            && self.posted.len() < self.shape.send_depth
            && self.add_request(descriptor, queues)
        {}
        if self.requests.is_empty() {
            return Ok(());
        }
        // The first half of a long batch frees its slots while the second is under way.
        for part in self.requests.chunks_mut(self.shape.send_depth.div_ceil(2)) {
            part[part.len() - 1].flags |= SendFlags::SIGNALLED;
            self.signalled += 1;
        }
        // SAFETY: admission checked whose buffers and destinations these are. Their descriptors keep
        // them until `retire` sees the last request complete, or until `abandon`.
        unsafe { queues.post_sends(&self.requests, &self.sges) }
    }

    /// Adds the next part of the work to the batch, unless it must wait for earlier requests.
    #[inline]
    fn add_request(&mut self, descriptor: usize, queues: &dyn Queues) -> bool {
        let Descriptor { work, window, .. } = &self.descriptors[descriptor];
        let is_read = matches!(work.action, Action::Read(_) | Action::Atomic(..));
        if is_read && self.reads >= self.read_depth
            || window.is_some() && !self.posted.is_empty() && queues.repeats_bindings()
        {
            return false;
        }
        let (offset, first_sge) = (self.cursor.offset, self.sges.len());
        let sges = if is_read { self.shape.read_sges } else { self.shape.sges };
        let element = |index| work.buffers.get(index).map(Buffer::sge);
        let ends_work = window.is_some()
            || self.cursor.advance(element, (sges, self.shape.message_length), &mut self.sges);
        let (operation, objects) = describe(work, window.as_ref(), offset, ends_work);
        self.requests.push(Request {
            id: self.next_id(),
            operation,
            flags: fence(work, offset),
            sges: first_sge..self.sges.len(),
            objects,
        });
        self.posted.push_back(Posted { descriptor, ends_work, is_read });
        self.reads += u8::from(is_read);
        if ends_work {
            self.waiting.pop_front();
            self.cursor = Cursor::default();
        }
        true
    }

    /// The request `id` has completed, and with it the unsignalled ones before it.
    #[inline(always)]
    pub fn retire(&mut self, id: u64, status: Result<(), Status>, out: &mut VecDeque<Ready>) {
        // Not every adapter reports the unsignalled requests that it flushes.
        let earlier = if status == Err(Status::Flushed) { status } else { Ok(()) };
        while self.oldest_id <= id
            && let Some(Posted { descriptor, ends_work, is_read }) = self.posted.pop_front()
        {
            let so_far = &mut self.descriptors[descriptor].status;
            *so_far = so_far.and(if self.oldest_id == id { status } else { earlier });
            self.oldest_id += 1;
            self.reads -= u8::from(is_read);
            if ends_work {
                self.finish(descriptor, out);
            }
        }
    }

    /// For a stopped queue pair, since some devices will not destroy one that has windows.
    pub fn end_windows(&mut self) {
        self.descriptors.iter_mut().for_each(Descriptor::end_window);
    }

    /// Finishes all work as flushed, when the queue pair is gone. If it could not be destroyed, the
    /// device may still use what is posted, which must then never be reused.
    pub fn abandon(&mut self, is_destroyed: bool, out: &mut VecDeque<Ready>) {
        for posted in self.posted.iter().filter(|_| !is_destroyed) {
            let work = &mut self.descriptors[posted.descriptor].work;
            work.buffers.leak();
            std::mem::forget(work.destination.take());
        }
        self.retire(u64::MAX, Err(Status::Flushed), out);
        while let Some(descriptor) = self.waiting.pop_front() {
            let status = &mut self.descriptors[descriptor].status;
            *status = status.and(Err(Status::Flushed));
            self.finish(descriptor, out);
        }
    }

    #[inline(always)]
    fn finish(&mut self, index: usize, out: &mut VecDeque<Ready>) {
        let descriptor = &mut self.descriptors[index];
        descriptor.is_finished = true;
        let Descriptor { status, owner, holds_permit, .. } = *descriptor;
        if holds_permit {
            self.permits.give_back();
        }
        if status.is_err() {
            self.first_failed.get_or_insert(self.finished);
        }
        self.finished += 1;
        match owner {
            Owner::Handle => {}
            Owner::Nobody => drop(self.remove(index)),
            Owner::Completion(_) => out.push_back(Ready::Send(index as u32)),
        }
    }

    /// The completion of a queue pair's finished work.
    #[inline(always)]
    pub fn hand_over(&mut self, finished: usize) -> Completion {
        let Descriptor { owner: Owner::Completion(id), status, .. } = self.descriptors[finished]
        else {
            unreachable!("only such work is reported")
        };
        Completion { id, status, buffers: self.remove(finished), arrival: None }
    }

    #[inline(always)]
    fn remove(&mut self, finished: usize) -> BufferList {
        let descriptor = self.descriptors.vacate(finished);
        if descriptor.window.is_some() {
            descriptor.end_window();
        }
        descriptor.work.destination = None;
        std::mem::take(&mut descriptor.work.buffers)
    }
}

impl Default for Descriptor {
    fn default() -> Self {
        let (work, owner) = (Work::send(BufferList::new()), Owner::Nobody);
        Self { work, window: None, owner, holds_permit: false, status: Ok(()), is_finished: true }
    }
}

impl Descriptor {
    fn end_window(&mut self) {
        // SAFETY: both callers know that the binding has finished, or that its queue has stopped.
        if self.window.take().is_some_and(|window| unsafe { window.end() }.is_err()) {
            self.work.buffers.leak();
        }
    }
}

#[inline]
fn fence(work: &Work, offset: u64) -> SendFlags {
    if work.is_fenced && offset == 0 { SendFlags::FENCE } else { SendFlags::empty() }
}

/// The request for the part of `work` that starts at `offset`.
#[inline]
fn describe(
    work: &Work,
    window: Option<&Window>,
    offset: u64,
    ends_work: bool,
) -> (Operation, Objects) {
    let immediate = work.immediate.filter(|_| ends_work).map(|it| Immediate(it.to_be_bytes()));
    let operation = match work.action {
        Action::Send => {
            let invalidate = work.invalidate.map(|key| Trailer::Invalidate(Key(key)));
            Operation::Send(immediate.map(Trailer::Immediate).or(invalidate).unwrap_or_default())
        }
        Action::Write(to) => Operation::Write { to: to.at(offset), immediate },
        Action::Read(from) => Operation::Read { from: from.at(offset) },
        Action::Atomic(word, operation) => Operation::Atomic { at: word.at(0), operation },
        Action::Bind(access) => {
            let (window, buffer) = (window.expect("a binding has a window").keys, &work.buffers[0]);
            let (region, address, length) = (buffer.keys(), buffer.address(), buffer.size() as u64);
            let binding =
                WindowBinding { key: window.remote, region: region.local, address, length, access };
            return (Operation::Bind(binding), Objects::Binding { window, region });
        }
    };
    let objects = work.destination.as_ref().map_or(Objects::None, |destination| {
        Objects::Datagram(destination.0.path, Qpn::new(destination.address().number()))
    });
    (operation, objects)
}
