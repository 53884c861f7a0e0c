//! One end of a connected stream.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use softrdma_wire::{Immediate, RemoteAddress};

use crate::formats::{BUFFER_LENGTH, ByteOrder, Mapping, Message};
use crate::layout::{CLOSING_SLOTS, CONTROL_SLOTS, TARGETS};
use crate::{Buffer, ENTRY_LENGTH, Greeting, Layout, Violation};

/// Short enough for the two ends to copy at the same time.
const MAX_WRITE: u32 = 32 << 10;

/// An RDMA write to post, signalled. First fill `from`, which is in the region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub from: Range<u32>,
    pub to: RemoteAddress,
    pub immediate: Option<Immediate>,
}

/// What an unfinished write holds.
#[derive(Clone, Copy)]
enum Posted {
    Data(u32),
    Control,
    Closing,
}

/// The driver keeps the receive queue full, and reports each completion. After any call, it posts what
/// [`Self::poll_control`] gives.
pub struct Stream {
    layout: Layout,
    region: RemoteAddress,
    peer: Greeting,
    /// Oldest first.
    posted: VecDeque<Posted>,

    /// The free parts of the peer's buffers, in order.
    targets: VecDeque<Buffer>,
    targets_taken: u32,
    /// Data messages that were sent, and that may be.
    sent: u16,
    send_limit: u16,
    data_writes: u32,
    /// Where the next data goes in the send buffer, and how much before that is in use.
    send_offset: u32,
    bytes_in_flight: u32,

    /// Where the oldest unread byte is in the receive buffer.
    receive_offset: u32,
    unread: u32,
    /// The bytes that the peer may yet write, and those that are free but not offered.
    offered: u32,
    unoffered: u32,
    halves_offered: u32,
    received: u16,
    /// `received`, when credits were last given.
    credited: u16,

    controls_in_flight: u32,
    controls_sent: u32,
    /// By their entries in the peer's table, of which the `stale` ones have yet to be written.
    own_mappings: BTreeMap<u32, Mapping>,
    stale: BTreeSet<u32>,
    peer_mappings: BTreeMap<u32, Mapping>,

    is_writable: bool,
    has_peer_shut_down: bool,
    has_peer_disconnected: bool,
    has_disconnected: bool,
    closing: VecDeque<Message>,
}

impl Layout {
    /// `region` is where the peer finds this end's memory.
    pub fn greeting(&self, region: RemoteAddress) -> Greeting {
        Greeting {
            order: ByteOrder::OWN,
            credits: self.credits(),
            mappings: self.sizes.mappings as u16,
            table: Buffer { start: region, length: TARGETS },
            first_buffer: self.half(region, 0),
        }
    }

    fn half(&self, region: RemoteAddress, number: u32) -> Buffer {
        let length = self.sizes.receive_buffer / 2;
        Buffer { start: region.advance(self.receive_buffer.start + number % 2 * length), length }
    }
}

impl Stream {
    pub fn new(layout: Layout, region: RemoteAddress, peer: Greeting) -> Self {
        let half = layout.sizes.receive_buffer / 2;
        Self {
            layout,
            region,
            peer,
            posted: VecDeque::new(),
            targets: [peer.first_buffer].into_iter().filter(|buffer| buffer.length > 0).collect(),
            targets_taken: 1,
            sent: 0,
            send_limit: peer.credits,
            data_writes: 0,
            send_offset: 0,
            bytes_in_flight: 0,
            receive_offset: 0,
            unread: 0,
            offered: half,
            unoffered: half,
            halves_offered: 1,
            received: 0,
            credited: 0,
            controls_in_flight: 0,
            controls_sent: 0,
            own_mappings: BTreeMap::new(),
            stale: BTreeSet::new(),
            peer_mappings: BTreeMap::new(),
            is_writable: true,
            has_peer_shut_down: false,
            has_peer_disconnected: false,
            has_disconnected: false,
            closing: VecDeque::new(),
        }
    }

    /// A receive has completed, for a write of `length` bytes. `read` fills its argument from that offset in the region.
    pub fn handle_message(
        &mut self,
        immediate: Immediate,
        length: u32,
        read: impl FnOnce(u32, &mut [u8]),
    ) -> Result<(), Violation> {
        let mut entry = [0; ENTRY_LENGTH];
        match Message::parse(immediate)? {
            Message::Data(length) => {
                self.offered = self
                    .offered
                    .checked_sub(length)
                    .ok_or(Violation("it sends more than it has room for"))?;
                self.unread += length;
                self.received = self.received.wrapping_add(1);
            }
            Message::Credit(limit) if length == 0 => self.send_limit = limit,
            Message::Credit(_) if self.targets.len() == TARGETS as usize => {
                return Err(Violation("it offers a buffer in the place of one that is in use"));
            }
            Message::Credit(limit) => {
                read(Layout::target(self.targets_taken % TARGETS), &mut entry[..BUFFER_LENGTH]);
                self.targets.extend(
                    Some(ByteOrder::OWN.read_buffer(&entry)).filter(|buffer| buffer.length > 0),
                );
                (self.targets_taken, self.send_limit) = (self.targets_taken.wrapping_add(1), limit);
            }
            Message::Mapped(index) if index < self.layout.sizes.mappings => {
                read(Layout::mapping(index), &mut entry);
                self.peer_mappings.insert(index, ByteOrder::OWN.read_mapping(&entry));
            }
            Message::Mapped(_) => return Err(Violation("it maps more buffers than it may")),
            Message::Disconnect => self.has_peer_disconnected = true,
            Message::Shutdown => self.has_peer_shut_down = true,
            Message::KeepAlive => {}
        }
        Ok(())
    }

    /// The oldest write has completed.
    pub fn handle_sent(&mut self) {
        match self.posted.pop_front() {
            Some(Posted::Data(length)) => {
                self.data_writes -= 1;
                self.bytes_in_flight -= length;
            }
            Some(Posted::Control) => self.controls_in_flight -= 1,
            Some(Posted::Closing) | None => {}
        }
    }

    /// The next write that is not data, with the bytes for its `from`.
    pub fn poll_control(&mut self) -> Option<(Write, Vec<u8>)> {
        if self.has_peer_disconnected {
            return None;
        }
        if let Some(message) = self.closing.pop_front() {
            self.posted.push_back(Posted::Closing);
            return Some((
                Write {
                    from: 0..0,
                    to: self.peer.table.start,
                    immediate: Some(message.to_immediate()),
                },
                Vec::new(),
            ));
        }
        if self.controls_in_flight == CONTROL_SLOTS || self.has_disconnected {
            return None;
        }
        let (message, place, bytes) = self.next_credit().or_else(|| self.next_mapping())?;
        let start = self.layout.control + self.controls_sent % CONTROL_SLOTS * ENTRY_LENGTH as u32;
        self.controls_sent = self.controls_sent.wrapping_add(1);
        self.controls_in_flight += 1;
        self.posted.push_back(Posted::Control);
        let table = self.peer.table.start;
        let to = RemoteAddress { address: table.address.wrapping_add(place), ..table };
        Some((
            Write {
                from: start..start + bytes.len() as u32,
                to,
                immediate: Some(message.to_immediate()),
            },
            bytes,
        ))
    }

    /// With its entry's offset in the peer's table, and its bytes.
    fn next_credit(&mut self) -> Option<(Message, u64, Vec<u8>)> {
        let depth = self.layout.credits();
        let half = self.layout.half(self.region, self.halves_offered);
        let has_buffer = self.unoffered >= half.length;
        if !has_buffer && self.received.wrapping_sub(self.credited) < depth / 2 {
            return None;
        }
        self.credited = self.received;
        let message = Message::Credit(self.received.wrapping_add(depth));
        if !has_buffer {
            return Some((message, 0, Vec::new()));
        }
        let place = u64::from(self.halves_offered % self.peer.table.length) * BUFFER_LENGTH as u64;
        // Both the half and the entry must follow from this count.
        self.halves_offered =
            ((u64::from(self.halves_offered) + 1) % (2 * u64::from(self.peer.table.length))) as u32;
        self.unoffered -= half.length;
        self.offered += half.length;
        Some((message, place, self.peer.order.buffer_bytes(half)))
    }

    fn next_mapping(&mut self) -> Option<(Message, u64, Vec<u8>)> {
        let index = self.stale.pop_first()?;
        let place = u64::from(self.peer.table.length) * BUFFER_LENGTH as u64
            + u64::from(index) * ENTRY_LENGTH as u64;
        let mapping = self.own_mappings.get(&index).copied().unwrap_or_default();
        Some((Message::Mapped(index), place, self.peer.order.mapping_bytes(mapping)))
    }

    /// Where the oldest unread bytes are in the region. More may follow once they are consumed.
    pub fn unread(&self, skipped: u32) -> Range<u32> {
        let (buffer, length) = (&self.layout.receive_buffer, self.layout.sizes.receive_buffer);
        let start = buffer.start + (self.receive_offset + skipped.min(self.unread)) % length;
        start..buffer.end.min(start + self.unread.saturating_sub(skipped))
    }

    pub fn consume(&mut self, length: u32) {
        let length = length.min(self.unread);
        self.receive_offset = (self.receive_offset + length) % self.layout.sizes.receive_buffer;
        self.unread -= length;
        self.unoffered += length;
    }

    pub fn has_room(&self) -> bool {
        self.local_room() > 0 && self.sent != self.send_limit && !self.targets.is_empty()
    }

    /// Data must not pass the mappings that were made before it.
    fn local_room(&self) -> u32 {
        let (slots, length) = (
            self.layout.sizes.send_queue - CONTROL_SLOTS - CLOSING_SLOTS,
            self.layout.sizes.send_buffer,
        );
        if self.data_writes == slots || !self.stale.is_empty() || !self.is_writable() {
            return 0;
        }
        MAX_WRITE.min(length - self.bytes_in_flight).min(length - self.send_offset)
    }

    /// Takes room for the first of `length` bytes of the stream.
    pub fn write(&mut self, length: usize) -> Option<Write> {
        let room = if self.has_room() { self.local_room() } else { 0 };
        let target = self.targets.front_mut()?;
        let length = Some(length.min(room.min(target.length) as usize) as u32)
            .filter(|length| *length > 0)?;
        let to = target.start;
        *target = Buffer { start: to.advance(length), length: target.length - length };
        self.targets.pop_front_if(|target| target.length == 0);
        self.sent = self.sent.wrapping_add(1);
        Some(Write {
            from: self.take_room(length),
            to,
            immediate: Some(Message::Data(length).to_immediate()),
        })
    }

    /// The rest of the peer's buffer that is mapped at `offset`.
    pub fn mapped_at(&self, offset: u64) -> Option<Buffer> {
        self.peer_mappings.values().find_map(|Mapping { offset: first, buffer }| {
            let skipped =
                u32::try_from(offset.checked_sub(*first)?).ok().filter(|it| *it < buffer.length)?;
            Some(Buffer { start: buffer.start.advance(skipped), length: buffer.length - skipped })
        })
    }

    /// Takes room for the first of `length` bytes for that buffer. The peer is not told of them.
    pub fn write_to(&mut self, buffer: Buffer, length: usize) -> Option<Write> {
        let length = length.min(self.local_room().min(buffer.length) as usize) as u32;
        (length > 0).then(|| Write {
            from: self.take_room(length),
            to: buffer.start,
            immediate: None,
        })
    }

    fn take_room(&mut self, length: u32) -> Range<u32> {
        // Memory that was used last is still in the cache.
        if self.bytes_in_flight == 0 {
            self.send_offset = 0;
        }
        let start = self.layout.send_buffer.start + self.send_offset;
        self.send_offset = (self.send_offset + length) % self.layout.sizes.send_buffer;
        self.bytes_in_flight += length;
        self.data_writes += 1;
        self.posted.push_back(Posted::Data(length));
        start..start + length
    }

    /// Gives the mapping's index, unless the peer has room for no more.
    pub fn map(&mut self, offset: u64, buffer: Buffer) -> Option<u32> {
        let index =
            (0..self.peer.mappings.into()).find(|index| !self.own_mappings.contains_key(index))?;
        self.own_mappings.insert(index, Mapping { offset, buffer });
        self.stale.insert(index);
        Some(index)
    }

    pub fn unmap(&mut self, index: u32) {
        self.stale.extend(self.own_mappings.remove(&index).map(|_| index));
    }

    /// Ends this direction. If the other has ended already, so does the connection.
    pub fn shut_down(&mut self) {
        if self.has_peer_shut_down {
            self.disconnect();
        } else if std::mem::take(&mut self.is_writable) {
            self.closing.push_back(Message::Shutdown);
        }
    }

    pub fn disconnect(&mut self) {
        self.is_writable = false;
        if !std::mem::replace(&mut self.has_disconnected, true) {
            self.closing.push_back(Message::Disconnect);
        }
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable && !self.has_peer_disconnected
    }

    /// Whether no more data will come.
    pub fn has_input_ended(&self) -> bool {
        self.has_peer_shut_down || self.has_peer_disconnected || self.has_disconnected
    }

    pub fn has_peer_disconnected(&self) -> bool {
        self.has_peer_disconnected
    }

    /// Whether the peer has all that was written, or wants no more.
    pub fn is_drained(&self) -> bool {
        self.has_peer_disconnected || self.posted.is_empty() && self.closing.is_empty()
    }
}
