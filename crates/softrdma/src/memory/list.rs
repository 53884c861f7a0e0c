//! Scatter/gather lists.

use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::Adapter;
use crate::{Buffer, Result};

/// A scatter/gather list: buffers that a request treats as one run of bytes.
///
/// A buffer, an array or a `Vec` converts to one. Up to two buffers need no heap memory, and a longer
/// list keeps its memory on the way through a queue. Iterating over `&list` borrows the buffers, and
/// over `list` takes them. So does [`drain`](Self::drain), which keeps the list's memory.
#[derive(Default)]
pub struct BufferList(ManuallyDrop<Buffers>);

type Buffers = SmallVec<[Buffer; 2]>;

/// It drops a moved copy. A drop in place would take the address of any `Completion` around the list,
/// which would then have to be copied whole, on every path.
impl Drop for BufferList {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release(_: Buffers) {}
        release(mem::take(&mut *self.0));
    }
}

impl BufferList {
    /// An empty list, which makes a message of no bytes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a buffer at the end.
    #[inline]
    pub fn push(&mut self, buffer: Buffer) {
        self.0.push(buffer);
    }

    /// Takes the last buffer.
    #[inline]
    pub fn pop(&mut self) -> Option<Buffer> {
        self.0.pop()
    }

    /// Takes all the buffers, in order.
    pub fn drain(&mut self) -> impl DoubleEndedIterator<Item = Buffer> + ExactSizeIterator {
        self.0.drain(..)
    }

    /// The bytes in all the buffers.
    #[inline]
    pub fn total_length(&self) -> usize {
        self.iter().map(Buffer::size).sum()
    }

    #[inline]
    pub(crate) fn check_owner(&self, adapter: &Arc<dyn Adapter>) -> Result<()> {
        self.iter().try_for_each(|buffer| buffer.check_owner(adapter))
    }

    /// Empty buffers need no SGE, and get none: some adapters take length zero for 2 GiB.
    #[inline]
    pub(crate) fn sges(&self) -> impl Iterator<Item = softrdma_device::Sge> {
        self.iter().map(Buffer::sge).filter(|sge| sge.length > 0)
    }

    /// For memory that the device may never let go of.
    pub(crate) fn leak(&mut self) {
        mem::forget(mem::take(self));
    }
}

impl fmt::Debug for BufferList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BufferList").field(&&self[..]).finish()
    }
}

impl Deref for BufferList {
    type Target = [Buffer];

    #[inline]
    fn deref(&self) -> &[Buffer] {
        &self.0
    }
}

impl DerefMut for BufferList {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Buffer] {
        &mut self.0
    }
}

impl From<Buffer> for BufferList {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        let mut list = Self::new();
        list.push(buffer);
        list
    }
}

impl<const N: usize> From<[Buffer; N]> for BufferList {
    fn from(buffers: [Buffer; N]) -> Self {
        buffers.into_iter().collect()
    }
}

impl From<Vec<Buffer>> for BufferList {
    fn from(buffers: Vec<Buffer>) -> Self {
        Self(ManuallyDrop::new(buffers.into()))
    }
}

impl FromIterator<Buffer> for BufferList {
    fn from_iter<I: IntoIterator<Item = Buffer>>(buffers: I) -> Self {
        Self(ManuallyDrop::new(buffers.into_iter().collect()))
    }
}

/// The buffers of a [`BufferList`], in order.
#[derive(Debug)]
pub struct IntoBuffers(smallvec::IntoIter<[Buffer; 2]>);

impl Iterator for IntoBuffers {
    type Item = Buffer;

    fn next(&mut self) -> Option<Buffer> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl IntoIterator for BufferList {
    type Item = Buffer;
    type IntoIter = IntoBuffers;

    fn into_iter(mut self) -> IntoBuffers {
        IntoBuffers(mem::take(&mut *self.0).into_iter())
    }
}

impl<'a> IntoIterator for &'a BufferList {
    type Item = &'a Buffer;
    type IntoIter = std::slice::Iter<'a, Buffer>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
