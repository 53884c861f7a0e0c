//! What a queue pair is given to work with, and what passes between it and a link.

use std::time::Instant;

use softrdma_wire::{AtomicOperation, Body, Headers, PathMtu, Position, Route};

use crate::resources::{KeyError, Order, Span};
use crate::{Access, DomainId, Resources, Sge};

/// The program's memory. Every [`Span`] has passed the key table's checks. An on-demand one can still be gone by
/// the time that it is used.
pub trait Memory {
    /// The bytes of a received packet, wherever the link keeps them.
    type Payload<'a>: Copy;

    /// Fills `into` from `payload`, starting `offset` bytes in, to keep it for later.
    fn copy_payload(payload: Self::Payload<'_>, offset: u32, into: &mut [u8]);
    /// The way back from [`Self::copy_payload`].
    fn payload_of(bytes: &[u8]) -> Self::Payload<'_>;

    /// Asked only of on-demand spans, before each use.
    fn is_mapped(&self, span: Span, for_writing: bool) -> bool;
    /// Fills `into` from `payload`, starting `offset` bytes in.
    fn place(
        &mut self,
        into: Span,
        payload: Self::Payload<'_>,
        offset: u32,
    ) -> Result<(), KeyError>;
    /// Acts on eight aligned bytes, in the host's byte order, and returns their earlier value.
    fn atomic(&mut self, at: Span, operation: AtomicOperation) -> Result<u64, KeyError>;
    /// Stores an eight-byte `payload` into eight aligned bytes in one step.
    fn atomic_write(&mut self, at: Span, payload: Self::Payload<'_>) -> Result<(), KeyError>;
}

pub struct Context<'a, M> {
    pub now: Instant,
    pub resources: &'a mut Resources,
    pub memory: &'a mut M,
}

/// A received packet, or a burst of consecutive packets of one message under one set of headers.
#[derive(Clone, Copy)]
pub struct Incoming<'a, P> {
    pub route: &'a Route,
    pub headers: Headers,
    pub payload: P,
    pub length: u32,
    /// The sender's path MTU, from a link that carries bursts whole.
    pub burst_mtu: Option<PathMtu>,
}

/// A burst of consecutive packets of one message. A link sends it whole, or as
/// [`Headers::packets`] splits it; either way at once, before the queue pair is used again.
#[derive(Debug)]
pub struct Transmit<'a> {
    pub route: &'a Route,
    pub headers: Headers,
    pub mtu: PathMtu,
    pub length: u32,
    pub source: Source<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    Inline(&'a [u8]),
    Spans(&'a [Span]),
}

/// What the link can take now.
#[derive(Clone, Copy, Debug)]
pub struct SendBudget {
    /// The most packets in one burst; at least one.
    pub burst: u32,
    /// How many more request packets may be unacknowledged. Responses need none.
    pub window: u32,
    /// The most response packets that one read request asks for; at least one.
    pub read: u32,
}

/// An [`Incoming`] as the transport works on it: its start can be skipped.
#[derive(Clone, Copy)]
pub(crate) struct Burst<P> {
    pub headers: Headers,
    pub payload: P,
    pub offset: u32,
    pub length: u32,
    pub packets: u32,
    /// Every packet but a message's last is one path MTU long, and none is longer.
    pub well_sized: bool,
}

impl<P: Copy> Burst<P> {
    #[inline(always)]
    pub fn new(incoming: &Incoming<'_, P>, mtu: PathMtu) -> Self {
        let &Incoming { headers, payload, length, burst_mtu, .. } = incoming;
        let packets = burst_mtu.map_or(1, |sender_mtu| sender_mtu.packets(length));
        let well_sized = (packets == 1 || burst_mtu == Some(mtu))
            && packets == mtu.packets(length)
            && match headers.position {
                Position::Only => true,
                Position::Last => length > 0,
                Position::First | Position::Middle => {
                    length > 0 && length.is_multiple_of(mtu.bytes())
                }
            };
        Self { headers, payload, offset: 0, length, packets, well_sized }
    }

    /// The burst without its first `packets`, if any are left.
    pub fn after(mut self, packets: u32, mtu: PathMtu) -> Option<Self> {
        let is_divisible =
            matches!(self.headers.body, Body::Send(_) | Body::Write { .. } | Body::ReadResponse(_));
        if packets >= self.packets || !self.well_sized || !is_divisible {
            return None;
        }
        self.headers.psn = self.headers.psn.advance(packets);
        self.headers.position = Position::new(false, self.headers.position.ends());
        self.offset += packets * mtu.bytes();
        self.length -= packets * mtu.bytes();
        self.packets -= packets;
        Some(self)
    }
}

impl<M: Memory> Context<'_, M> {
    /// Passes a span that can be touched now.
    #[inline]
    pub(crate) fn mapped(&self, span: Span, for_writing: bool) -> Result<Span, KeyError> {
        let usable = !span.is_on_demand() || self.memory.is_mapped(span, for_writing);
        if usable { Ok(span) } else { Err(KeyError::Unmapped) }
    }

    /// Fills `into` from `payload`, starting `offset` bytes in.
    #[inline(always)]
    pub(crate) fn place(
        &mut self,
        into: Span,
        payload: M::Payload<'_>,
        offset: u32,
        order: Order,
    ) -> Result<(), KeyError> {
        let Some(buffer) = &mut self.resources.write_buffer else {
            return self.memory.place(into, payload, offset);
        };
        buffer.add::<M>(into, payload, offset, order);
        Ok(())
    }

    /// The memory, for an atomic. No write passes one of those, even with relaxed ordering (ibv_reg_mr(3)).
    pub(crate) fn settled_memory(&mut self) -> &mut M {
        self.resources
            .write_buffer
            .iter_mut()
            .for_each(|buffer| buffer.land(usize::MAX, self.memory));
        self.memory
    }

    /// Visits the memory behind `length` bytes of `list`, from `offset` on, with each piece's
    /// distance from that offset.
    #[inline(always)]
    pub(crate) fn walk(
        &mut self,
        (domain, list): (DomainId, &[Sge]),
        (mut offset, length): (u32, u32),
        access: Access,
        mut visit: impl FnMut(&mut Self, Span, u32) -> Result<(), KeyError>,
    ) -> Result<(), KeyError> {
        let mut done = 0;
        for sge in list {
            let skipped = offset.min(sge.length);
            offset -= skipped;
            let piece = (sge.length - skipped).min(length - done);
            if piece > 0 {
                let address = sge.address.wrapping_add(skipped.into());
                let sge = Sge { address, length: piece, key: sge.key };
                let span = self.resources.local(domain, sge, access)?;
                let span = self.mapped(span, access.contains(Access::LOCAL_WRITE))?;
                visit(self, span, done)?;
                done += piece;
            }
        }
        Ok(())
    }

    /// Adds the memory behind a part of `list` to `spans`.
    #[inline(always)]
    pub(crate) fn collect(
        &mut self,
        list: (DomainId, &[Sge]),
        part: (u32, u32),
        access: Access,
        spans: &mut Vec<Span>,
    ) -> Result<(), KeyError> {
        self.walk(list, part, access, |_, span, _| {
            spans.push(span);
            Ok(())
        })
    }

    /// Copies a burst's payload into `list`, from `offset` on.
    #[inline(always)]
    pub(crate) fn scatter(
        &mut self,
        list: (DomainId, &[Sge]),
        offset: u32,
        burst: &Burst<M::Payload<'_>>,
    ) -> Result<(), KeyError> {
        self.walk(list, (offset, burst.length), Access::LOCAL_WRITE, |cx, span, done| {
            cx.place(span, burst.payload, burst.offset + done, order_at(offset + done))
        })
    }

    /// Copies `bytes` to the start of `list`.
    pub(crate) fn scatter_bytes(
        &mut self,
        list: (DomainId, &[Sge]),
        bytes: &[u8],
    ) -> Result<(), KeyError> {
        self.walk(list, (0, bytes.len() as u32), Access::LOCAL_WRITE, |cx, span, done| {
            cx.place(span, M::payload_of(bytes), done, order_at(done))
        })
    }
}

/// For the data that is so far into its message.
#[inline(always)]
pub(crate) fn order_at(offset: u32) -> Order {
    if offset == 0 { Order::NewMessage } else { Order::SameMessage }
}

#[inline]
pub(crate) fn total_length(list: &[Sge]) -> u64 {
    list.iter().map(|sge| u64::from(sge.length)).sum()
}
