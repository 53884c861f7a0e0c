//! Posted sends, from their checks to their completions.

use std::collections::{TryReserveError, VecDeque};
use std::ops::Range;

use softrdma_wire::{AtomicOperation, Key, Service, Trailer};

use crate::context::total_length;
use crate::qp::Settings;
use crate::{
    Capacities, Completed, Completion, Context, Data, MAX_MESSAGE_LENGTH, Operation, QpKind,
    Recipient, SendFlags, SendRequest, Sge, Status, VerbError, WorkId,
};

/// A packet's place among all that a queue pair has sent. Unlike a PSN, it never wraps.
pub(super) type Sequence = u64;

pub(super) struct SendWqe {
    pub id: WorkId,
    pub operation: Operation,
    pub flags: SendFlags,
    pub recipient: Recipient,
    /// `None` if the request cannot have the length that its data has.
    pub length: Option<u32>,
    /// Its packets, or for a read its responses. Empty if it sends nothing.
    pub packets: Range<Sequence>,
    pub is_inline: bool,
    /// The status that a fault rule has chosen for it.
    pub injected_error: Option<Status>,
    slot: u32,
    sge_count: u32,
}

impl SendWqe {
    /// An ACK cannot complete it: only its own response can.
    pub fn awaits_response(&self) -> bool {
        use Operation::{Atomic, AtomicWrite, Flush, Read};
        matches!(self.operation, Read { .. } | Atomic { .. } | AtomicWrite { .. } | Flush { .. })
    }
}

const NO_MEMORY: VerbError = VerbError::Exhausted("send request");

pub(super) struct SendQueue {
    works: VecDeque<SendWqe>,
    /// Each slot's part of these is as long as `capacities` allows. They grow as slots are used.
    sges: Vec<Sge>,
    inline: Vec<u8>,
    capacities: Capacities,
    next_slot: u32,
    /// Finished unsignalled requests. As on an adapter, they keep their slots until a later
    /// request completes.
    unreported: u32,
    end: Sequence,
}

impl SendQueue {
    pub fn new(capacities: &Capacities) -> Self {
        Self {
            works: VecDeque::new(),
            sges: Vec::new(),
            inline: Vec::new(),
            capacities: *capacities,
            next_slot: 0,
            unreported: 0,
            end: 0,
        }
    }

    /// Claims the address space for a full queue, so that asking for too much fails at once.
    pub fn reserve(&mut self) -> Result<(), TryReserveError> {
        let slots = self.capacities.send_requests as usize;
        self.sges.try_reserve_exact(slots * self.capacities.send_sges as usize)?;
        self.inline.try_reserve_exact(slots * self.capacities.inline_bytes as usize)
    }

    #[inline]
    pub fn taken_slots(&self) -> u32 {
        self.works.len() as u32 + self.unreported
    }

    /// The unfinished requests.
    pub fn len(&self) -> usize {
        self.works.len()
    }

    /// Counted from the oldest unfinished request.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&SendWqe> {
        self.works.get(index)
    }

    #[inline]
    pub fn list(&self, work: &SendWqe) -> &[Sge] {
        let start = self.list_start(work.slot);
        self.sges.get(start..start + work.sge_count as usize).unwrap_or_default()
    }

    /// Where `work`'s data starts, for [`Self::inline`].
    #[inline]
    pub fn inline_start(&self, work: &SendWqe) -> usize {
        work.slot as usize * self.capacities.inline_bytes as usize
    }

    #[inline]
    pub fn inline(&self, start: usize, length: u32) -> &[u8] {
        &self.inline[start..][..length as usize]
    }

    /// The first `length` bytes of `work`'s inline data, if it has any.
    #[inline]
    pub fn inline_part(&self, work: &SendWqe, length: u32) -> &[u8] {
        if work.is_inline { self.inline(self.inline_start(work), length) } else { &[] }
    }

    #[inline]
    fn list_start(&self, slot: u32) -> usize {
        slot as usize * self.capacities.send_sges as usize
    }

    #[inline(always)]
    pub fn post(
        &mut self,
        settings: &Settings,
        request: &SendRequest<'_>,
    ) -> Result<(), VerbError> {
        check_operation(settings.setup.kind, request)?;
        if self.taken_slots() >= self.capacities.send_requests {
            return Err(VerbError::Full("send queue"));
        }
        if self.works.len() == self.works.capacity() {
            std::hint::cold_path();
            self.works.try_reserve(1).or(Err(NO_MEMORY))?;
        }
        let &SendRequest { id, operation, data, flags, recipient } = request;
        let (length, sge_count) = self.keep(data)?;
        let length = checked_length(settings, operation, length);
        let packets = match length {
            Some(length) if !is_local(operation) => settings.mtu().packets(length),
            _ => 0,
        };
        let packets = self.end..self.end + Sequence::from(packets);
        self.end = packets.end;
        let (slot, is_inline) = (self.next_slot, matches!(data, Data::Inline(_)));
        self.next_slot = if slot + 1 == self.capacities.send_requests { 0 } else { slot + 1 };
        self.works.push_back(SendWqe {
            id,
            operation,
            flags,
            recipient,
            length,
            packets,
            is_inline,
            injected_error: None,
            slot,
            sge_count,
        });
        Ok(())
    }

    /// Copies `data` to the next slot, and returns its length in bytes and in SGEs.
    #[inline(always)]
    fn keep(&mut self, data: Data<'_>) -> Result<(u64, u32), VerbError> {
        let Capacities { send_sges, inline_bytes, .. } = self.capacities;
        match data {
            Data::List(list) => {
                VerbError::at_most("the number of SGEs", list.len() as u64, send_sges)?;
                let start = self.list_start(self.next_slot);
                store(&mut self.sges, start, list)?;
                Ok((total_length(list), list.len() as u32))
            }
            Data::Inline(bytes) => {
                VerbError::at_most("the inline length", bytes.len() as u64, inline_bytes)?;
                let start = self.next_slot as usize * inline_bytes as usize;
                store(&mut self.inline, start, bytes)?;
                Ok((bytes.len() as u64, 0))
            }
        }
    }

    /// The request sends nothing, unless a wrong key makes the peer itself give that status.
    pub fn fail_newest(&mut self, settings: &Settings, status: Status) {
        let Some(work) = self.works.back_mut() else { return };
        work.injected_error = Some(status);
        if status == Status::RemoteAccess
            && settings.service().is_reliable()
            && work.length.is_some_and(|length| length > 0)
            && let Operation::Write { to: remote, .. }
            | Operation::Read { from: remote }
            | Operation::Atomic { at: remote, .. }
            | Operation::AtomicWrite { to: remote } = &mut work.operation
        {
            remote.key = Key::INJECTED;
        } else {
            work.length = None;
            (work.packets.end, self.end) = (work.packets.start, work.packets.start);
        }
    }

    pub fn take_back_newest(&mut self) {
        if let Some(work) = self.works.pop_back() {
            (self.next_slot, self.end) = (work.slot, work.packets.start);
        }
    }

    /// Where the next request's packets will start.
    pub fn end(&self) -> Sequence {
        self.end
    }

    /// Finishes the oldest request.
    #[inline(always)]
    pub fn complete<M>(&mut self, settings: &Settings, status: Status, cx: &mut Context<'_, M>) {
        let Some(work) = self.works.front() else { return };
        let signalled = settings.setup.signal_all || work.flags.contains(SendFlags::SIGNALLED);
        if signalled || status != Status::Success {
            let completion = Completion {
                id: work.id,
                status,
                operation: completed(work.operation),
                qpn: settings.qpn,
                length: work.length.unwrap_or(0),
                trailer: Trailer::None,
                datagram_source: None,
                over_ipv4: false,
                source_suffix: 0,
                time: cx.now,
            };
            cx.resources.complete(settings.setup.send_cq, completion, false);
            self.unreported = 0;
        } else {
            self.unreported += 1;
        }
        self.works.pop_front();
    }
}

#[inline(always)]
fn store<T: Copy + Default>(
    slots: &mut Vec<T>,
    start: usize,
    items: &[T],
) -> Result<(), VerbError> {
    let end = start + items.len();
    if slots.len() < end {
        slots.try_reserve(end - slots.len()).or(Err(NO_MEMORY))?;
        slots.resize(end, T::default());
    }
    match (&mut slots[start..end], items) {
        // The usual list is too short to be worth a call.
        ([slot], [item]) => *slot = *item,
        (slots, _) => slots.copy_from_slice(items),
    }
    Ok(())
}

fn is_local(operation: Operation) -> bool {
    matches!(operation, Operation::Invalidate(_) | Operation::Bind(_))
}

#[inline(always)]
fn check_operation(kind: QpKind, request: &SendRequest<'_>) -> Result<(), VerbError> {
    let reliable = kind.service().is_reliable();
    let (allowed, action) = match request.operation {
        _ if kind == QpKind::XrcReceive => (false, "send"),
        Operation::Send(Trailer::Invalidate(_)) => (reliable, "send with invalidate"),
        Operation::Send(_) => (true, "send"),
        Operation::Write { .. } => (kind != QpKind::Ud, "write"),
        Operation::Read { .. } => (reliable, "read"),
        Operation::Flush { .. } => (reliable, "flush"),
        Operation::Atomic { .. } | Operation::AtomicWrite { .. } => (reliable, "do atomics"),
        Operation::Invalidate(_) | Operation::Bind(_) => (kind != QpKind::Ud, "handle windows"),
    };
    if !allowed {
        return Err(VerbError::WrongKind { kind, action });
    }
    if let (Operation::Read { .. } | Operation::Atomic { .. }, Data::Inline(_)) =
        (request.operation, request.data)
    {
        return Err(VerbError::Invalid("a read or an atomic cannot be inline"));
    }
    match (kind.service(), request.recipient) {
        (Service::Rc | Service::Uc, Recipient::Peer)
        | (Service::Ud, Recipient::Datagram { .. })
        | (Service::Xrc, Recipient::SharedQueue(_)) => Ok(()),
        _ if is_local(request.operation) => Ok(()),
        _ => Err(VerbError::Invalid("the request's recipient does not suit the queue pair")),
    }
}

#[inline(always)]
fn checked_length(settings: &Settings, operation: Operation, length: u64) -> Option<u32> {
    let (least, most) = match operation {
        Operation::Invalidate(_) | Operation::Bind(_) => return Some(0),
        Operation::Atomic { .. } | Operation::AtomicWrite { .. } => (8, 8),
        Operation::Flush { .. } => (0, 0),
        _ if settings.setup.kind == QpKind::Ud => (0, settings.mtu().bytes()),
        _ => (0, MAX_MESSAGE_LENGTH),
    };
    u32::try_from(length).ok().filter(|length| (least..=most).contains(length))
}

fn completed(operation: Operation) -> Completed {
    match operation {
        Operation::Send(_) => Completed::Send,
        Operation::Write { .. } => Completed::Write,
        Operation::Read { .. } => Completed::Read,
        Operation::Atomic { operation: AtomicOperation::FetchAdd { .. }, .. } => {
            Completed::FetchAdd
        }
        Operation::Atomic { .. } => Completed::CompareSwap,
        Operation::AtomicWrite { .. } => Completed::AtomicWrite,
        Operation::Flush { .. } => Completed::Flush,
        Operation::Invalidate(_) => Completed::Invalidate,
        Operation::Bind(_) => Completed::Bind,
    }
}
