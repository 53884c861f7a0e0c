//! The sizes of one end's queues and buffers, and where each part lies in its one region.

use std::ops::Range;

use crate::formats::{BUFFER_LENGTH, ENTRY_LENGTH, mappings_code, mappings_of};

/// One entry for each half of the peer's receive buffer.
pub(crate) const TARGETS: u32 = 2;
/// Requests for credits and mappings, which have a place each for their entry.
pub(crate) const CONTROL_SLOTS: u32 = 4;
/// Requests that are kept for a shutdown and a disconnection.
pub(crate) const CLOSING_SLOTS: u32 = 2;

/// Receives that data may not take, so that credits and a disconnection reach a peer that is not polling.
const SPARE_RECEIVES: u32 = 8;

const MIN_DEPTH: u32 = 16;
/// Credits are counted in sixteen bits, and compared with a sign.
const MAX_DEPTH: u32 = 0x7ffe;
const MIN_BUFFER: u32 = 4 << 10;
const MAX_BUFFER: u32 = 256 << 20;
const CACHE_LINE: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub send_queue: u32,
    pub receive_queue: u32,
    pub send_buffer: u32,
    pub receive_buffer: u32,
    /// How many buffers the peer may map.
    pub mappings: u32,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            send_queue: 384,
            receive_queue: 384,
            send_buffer: 256 << 10,
            receive_buffer: 512 << 10,
            mappings: 0,
        }
    }
}

impl Sizes {
    /// The nearest that work, on a device whose queues are at most so deep.
    #[must_use]
    pub fn fitted(self, most_requests: u32) -> Self {
        let depth = |asked: u32| asked.min(most_requests).clamp(MIN_DEPTH, MAX_DEPTH);
        let length =
            |asked: u32| asked.clamp(MIN_BUFFER, MAX_BUFFER).next_multiple_of(2 * CACHE_LINE);
        Self {
            send_queue: depth(self.send_queue),
            receive_queue: depth(self.receive_queue),
            send_buffer: length(self.send_buffer),
            receive_buffer: length(self.receive_buffer),
            mappings: mappings_of(mappings_code(self.mappings.try_into().unwrap_or(u16::MAX)))
                .into(),
        }
    }
}

/// Offsets in the region. The table of targets comes first, and the peer's mappings follow it.
#[derive(Clone, Debug)]
pub struct Layout {
    pub sizes: Sizes,
    pub(crate) control: u32,
    pub(crate) send_buffer: Range<u32>,
    pub(crate) receive_buffer: Range<u32>,
}

impl Layout {
    pub fn new(sizes: Sizes, most_requests: u32) -> Self {
        let sizes = sizes.fitted(most_requests);
        let control = Self::mapping(sizes.mappings);
        let start = (control + CONTROL_SLOTS * ENTRY_LENGTH as u32).next_multiple_of(CACHE_LINE);
        let middle = start + sizes.send_buffer;
        Self {
            sizes,
            control,
            send_buffer: start..middle,
            receive_buffer: middle..middle + sizes.receive_buffer,
        }
    }

    pub fn length(&self) -> u32 {
        self.receive_buffer.end
    }

    /// How many data messages the peer may send before it hears from us.
    pub(crate) fn credits(&self) -> u16 {
        (self.sizes.receive_queue - SPARE_RECEIVES) as u16
    }

    pub(crate) fn target(index: u32) -> u32 {
        index * BUFFER_LENGTH as u32
    }

    pub(crate) fn mapping(index: u32) -> u32 {
        Self::target(TARGETS) + index * ENTRY_LENGTH as u32
    }
}
