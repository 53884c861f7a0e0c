//! A program's memory, with a record of every change that the transport makes.

use std::ops::Range;

use softrdma_transport::{KeyError, Memory, Sge, Source, Span};
use softrdma_wire::AtomicOperation;

pub struct Change {
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// Addresses count from zero.
pub struct Arena {
    bytes: Vec<u8>,
    pub journal: Vec<Change>,
    pub unmapped: Range<u64>,
}

impl Arena {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, journal: Vec::new(), unmapped: 0..0 }
    }

    pub fn read(&self, address: u64, length: u32) -> &[u8] {
        &self.bytes[address as usize..][..length as usize]
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[address as usize..][..bytes.len()].copy_from_slice(bytes);
        self.journal.push(Change { address, bytes: bytes.to_vec() });
    }

    pub fn word(&self, address: u64) -> u64 {
        u64::from_ne_bytes(self.read(address, 8).try_into().unwrap())
    }

    /// Returns the earlier value.
    pub fn apply(&mut self, address: u64, operation: AtomicOperation) -> u64 {
        let before = self.word(address);
        let after = match operation {
            AtomicOperation::FetchAdd { add } => before.wrapping_add(add),
            AtomicOperation::CompareSwap { compare, swap } if compare == before => swap,
            AtomicOperation::CompareSwap { .. } => before,
        };
        self.write(address, &after.to_ne_bytes());
        before
    }

    pub fn gather(&self, list: &[Sge]) -> Vec<u8> {
        list.iter().map(|sge| self.read(sge.address, sge.length)).collect::<Vec<_>>().concat()
    }

    pub fn payload(&self, source: Source<'_>) -> Vec<u8> {
        let read = |span: &Span| self.read(self.usable(*span), span.length());
        match source {
            Source::Inline(bytes) => bytes.to_vec(),
            Source::Spans(spans) => spans.iter().map(read).collect::<Vec<_>>().concat(),
        }
    }

    fn usable(&self, span: Span) -> u64 {
        assert!(!span.is_on_demand() || self.is_mapped(span, false), "{span:?} is not mapped");
        span.address()
    }

    fn usable_word(&self, span: Span) -> u64 {
        assert_eq!((span.address() % 8, span.length()), (0, 8), "not an aligned word");
        self.usable(span)
    }
}

impl Memory for Arena {
    type Payload<'a> = &'a [u8];

    fn copy_payload(payload: &[u8], offset: u32, into: &mut [u8]) {
        into.copy_from_slice(&payload[offset as usize..][..into.len()]);
    }

    fn payload_of(bytes: &[u8]) -> &[u8] {
        bytes
    }

    fn is_mapped(&self, span: Span, _for_writing: bool) -> bool {
        !overlap(&extent(span.address(), span.length()), &self.unmapped)
    }

    fn place(&mut self, into: Span, payload: &[u8], offset: u32) -> Result<(), KeyError> {
        self.write(self.usable(into), &payload[offset as usize..][..into.length() as usize]);
        Ok(())
    }

    fn atomic(&mut self, at: Span, operation: AtomicOperation) -> Result<u64, KeyError> {
        Ok(self.apply(self.usable_word(at), operation))
    }

    fn atomic_write(&mut self, at: Span, payload: &[u8]) -> Result<(), KeyError> {
        assert_eq!(payload.len(), 8);
        self.write(self.usable_word(at), payload);
        Ok(())
    }
}

impl Change {
    pub fn extent(&self) -> Range<u64> {
        extent(self.address, self.bytes.len() as u32)
    }
}

pub fn extent(address: u64, length: u32) -> Range<u64> {
    address..address + u64::from(length)
}

pub fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

pub fn within(inner: &Range<u64>, outer: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}
