//! Registered bytes with one owner.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, slice};

use softrdma_device::Sge;

use super::pool::Chunk;
use crate::backend::{Adapter, AdapterId, Extent, Keys};

/// Bytes that a [`Device`](crate::Device) can send from and receive into. It is a `[u8]` for as long
/// as you hold it: neither the device nor a peer touches it until you give it away.
///
/// Dropping it returns it to the device's pool. A newly allocated one starts on a multiple of 64
/// bytes, and of 4096 if its length is one. Its pieces can go different ways without a copy:
///
/// ```
/// # let device = softrdma::DeviceOptions::new().address([127, 0, 0, 1]).open()?;
/// let mut body = device.allocate_from(b"head:body")?;
/// let mut whole = body.split_to(5);
/// assert_eq!((&whole[..], &body[..]), (&b"head:"[..], &b"body"[..]));
/// whole.unsplit(body).unwrap();
/// assert_eq!(&whole[..], b"head:body");
/// # Ok::<(), softrdma::Error>(())
/// ```
pub struct Buffer {
    chunk: Arc<Chunk>,
    start: NonNull<u8>,
    length: u32,
    slot: u32,
}

// SAFETY: like a `Box<[u8]>`, a buffer is the only way to its bytes.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer only reads its bytes, as a `Box<[u8]>` does.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(super) const MAX_LENGTH: usize = softrdma_device::MAX_MESSAGE_LENGTH as usize;

    /// # Safety
    /// The range must lie in `slot`, overlap no other buffer, and be counted as one of its pieces.
    pub(super) unsafe fn new(
        chunk: Arc<Chunk>,
        slot: u32,
        start: NonNull<u8>,
        length: u32,
    ) -> Self {
        Self { chunk, start, length, slot }
    }

    /// Keeps only the first `length` bytes, if there are more.
    #[inline]
    pub fn truncate(&mut self, length: usize) {
        self.length = length.min(self.size()) as u32;
    }

    /// Keeps the first `at` bytes, and returns the rest.
    ///
    /// # Panics
    /// If `at` is more than the length.
    #[must_use = "truncate drops the rest"]
    pub fn split_off(&mut self, at: usize) -> Self {
        assert!(at <= self.size(), "cannot split a buffer of {} bytes at {at}", self.length);
        self.chunk.add_piece(self.slot);
        let rest = std::mem::replace(&mut self.length, at as u32) - at as u32;
        // SAFETY: the rest was part of `self`, no longer is, and has just been counted.
        unsafe { Self::new(Arc::clone(&self.chunk), self.slot, self.start.add(at), rest) }
    }

    /// Returns the first `at` bytes, and keeps the rest.
    ///
    /// # Panics
    /// If `at` is more than the length.
    pub fn split_to(&mut self, at: usize) -> Self {
        let rest = self.split_off(at);
        std::mem::replace(self, rest)
    }

    /// Undoes a split. Gives `next` back unless it is the piece that follows this one.
    pub fn unsplit(&mut self, next: Self) -> Result<(), Self> {
        let is_sibling = Arc::ptr_eq(&self.chunk, &next.chunk) && self.slot == next.slot;
        if !is_sibling || self.address() + u64::from(self.length) != next.address() {
            return Err(next);
        }
        self.length += next.length;
        Ok(())
    }

    // The rest make no reference to the bytes, which the device may be using.

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.length as usize
    }

    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.start.addr().get() as u64
    }

    pub(super) fn chunk(&self) -> &Arc<Chunk> {
        &self.chunk
    }

    pub(super) fn pointer(&self) -> NonNull<u8> {
        self.start
    }

    pub(super) fn extent(&self) -> Extent<'_> {
        self.chunk.mapping.extent(self.start, self.size())
    }

    pub(crate) fn keys(&self) -> Keys {
        self.chunk.keys
    }

    #[inline]
    pub(crate) fn sge(&self) -> Sge {
        Sge { address: self.address(), length: self.length, key: self.chunk.keys.local }
    }

    #[inline]
    pub(crate) fn check_owner(&self, adapter: &Arc<dyn Adapter>) -> crate::Result<()> {
        match self.chunk.adapter == AdapterId::of(adapter) {
            true => Ok(()),
            false => Err(crate::Error::invalid("the buffer was allocated by another device")),
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the chunk keeps the range mapped, and mappings start as zeroes. While the device
        // or a peer may write it, a queue or a region owns the buffer and does not call this.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.size()) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the chunk keeps the range mapped, no other buffer overlaps it, and the device
        // writes it only while a queue or a region owns the buffer.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.size()) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("length", &self.length).finish_non_exhaustive()
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        self.chunk.drop_piece(self.slot);
    }
}
