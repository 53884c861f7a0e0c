//! The memory of one message.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::{fmt, mem};

use softrdma::Buffer;
use softrdma_os::lock;

/// Shorter frames are cheap to get from the heap.
const WORTH_KEEPING: usize = 16 << 10;
const MAX_SPARES: usize = 16;

/// How far into its memory a frame of `length` bytes starts.
///
/// Some AMD processors copy four times more slowly to an address that is 1 to 31 bytes past the
/// source's, modulo a page. Without this, 9P's headers would put a file's data just there.
pub(super) fn lead(length: usize) -> usize {
    if length >= WORTH_KEEPING { 64 } else { 0 }
}

/// The bytes of one message, where its transport can use them without a copy.
pub struct Frame(pub(super) Memory);

pub(super) enum Memory {
    Registered(Buffer),
    Heap(HeapFrame),
}

impl Frame {
    /// Keeps only the first `length` bytes, if there are more.
    pub fn truncate(&mut self, length: usize) {
        match &mut self.0 {
            Memory::Registered(buffer) => buffer.truncate(length),
            Memory::Heap(heap) => heap.length = heap.length.min(length),
        }
    }
}

impl Deref for Frame {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Memory::Registered(buffer) => buffer,
            Memory::Heap(heap) => &heap.bytes[heap.start..][..heap.length],
        }
    }
}

impl DerefMut for Frame {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Memory::Registered(buffer) => buffer,
            Memory::Heap(heap) => &mut heap.bytes[heap.start..][..heap.length],
        }
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame").field("length", &self.len()).finish_non_exhaustive()
    }
}

/// Long frames that have been used, which need neither clearing nor new pages.
#[derive(Clone, Default)]
pub(super) struct Spares(Arc<Mutex<Vec<Vec<u8>>>>);

impl Spares {
    pub fn take(&self, length: usize) -> Frame {
        let home = (length >= WORTH_KEEPING).then(|| self.clone());
        let mut bytes = home.as_ref().and_then(|home| lock(&home.0).pop()).unwrap_or_default();
        let start = lead(length);
        if bytes.len() < start + length {
            bytes = vec![0; start + length];
        }
        Frame(Memory::Heap(HeapFrame { bytes, start, length, home }))
    }
}

pub(super) struct HeapFrame {
    bytes: Vec<u8>,
    start: usize,
    length: usize,
    home: Option<Spares>,
}

impl Drop for HeapFrame {
    fn drop(&mut self) {
        let spares = self.home.as_ref().map(|home| lock(&home.0));
        if let Some(mut spares) = spares.filter(|spares| spares.len() < MAX_SPARES) {
            spares.push(mem::take(&mut self.bytes));
        }
    }
}
