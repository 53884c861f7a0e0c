//! Where every buffer comes from: registered shared mappings, cut into slots of one size each.

use std::array;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};

use softrdma_device::Access;
use softrdma_os::{Process, lock};

use super::mapping::Mapping;
use super::{Buffer, Registration};
use crate::backend::{Adapter, AdapterId, Keys};
use crate::{Error, Result};

const ALIGNMENT: usize = 64;
const FIRST_CHUNK: usize = 64 << 10;
/// Chunks double in size so many times, to 32 MiB.
const DOUBLINGS: usize = 9;
/// A larger buffer has a chunk to itself, which ends with it.
const LARGEST_SLOT: usize = 4 << 20;
const SIZES_PER_STEP: usize = 8;
const CLASSES: usize = size_class(LARGEST_SLOT).0 + 1;

/// The index and size of the slots for `length` bytes. They waste at most a quarter.
const fn size_class(length: usize) -> (usize, usize) {
    let step = length.next_power_of_two() / SIZES_PER_STEP;
    let step = if step < ALIGNMENT { ALIGNMENT } else { step };
    let steps = length.saturating_sub(1) / step + 1;
    ((step / ALIGNMENT).ilog2() as usize * SIZES_PER_STEP + steps - 1, steps * step)
}

pub(crate) struct Pool {
    adapter: Arc<dyn Adapter>,
    access: Access,
    owner: Process,
    classes: [Mutex<Vec<Arc<Chunk>>>; CLASSES],
    large: Mutex<Vec<Weak<Chunk>>>,
}

impl Pool {
    /// A chunk's own key gives a peer no rights.
    pub fn new(adapter: Arc<dyn Adapter>, has_windows: bool) -> Self {
        let mut access = Access::LOCAL_WRITE;
        access.set(Access::BIND, has_windows);
        let classes = array::from_fn(|_| Mutex::default());
        Self { adapter, access, owner: Process::current(), classes, large: Mutex::default() }
    }

    /// The bytes are whatever the slot last held.
    pub fn allocate(&self, length: usize) -> Result<Buffer> {
        Error::at_most("the buffer's length", length, Buffer::MAX_LENGTH)?;
        if !self.owner.is_current() {
            return Err(Error::of_device(softrdma_device::Error::Forked));
        }
        if length > LARGEST_SLOT {
            let (chunk, buffer) = self.grow(length, 1, length)?;
            let mut large = lock(&self.large);
            large.retain(|chunk| chunk.strong_count() > 0);
            large.push(Arc::downgrade(&chunk));
            return Ok(buffer);
        }
        let (class, size) = size_class(length);
        let mut chunks = lock(&self.classes[class]);
        if let Some(buffer) = chunks.iter().find_map(|chunk| chunk.take(length)) {
            return Ok(buffer);
        }
        let slots = (FIRST_CHUNK.max(size) << chunks.len().min(DOUBLINGS))
            .min(FIRST_CHUNK << DOUBLINGS)
            / size;
        let (chunk, buffer) = self.grow(size, slots as u32, length)?;
        chunks.push(chunk);
        Ok(buffer)
    }

    /// A chunk that has no buffer out, and supplies no queue, is held by its class alone.
    pub fn trim(&self) {
        for class in &self.classes {
            let unused: Vec<_> =
                lock(class).extract_if(.., |it| Arc::strong_count(it) == 1).collect();
            drop(unused);
        }
    }

    pub fn slots_in_use(&self) -> usize {
        let in_use = |chunk: &Arc<Chunk>| chunk.pieces.len() - lock(&chunk.free).len();
        let small = self.classes.iter().map(|class| lock(class).iter().map(in_use).sum::<usize>());
        small.sum::<usize>() + lock(&self.large).iter().filter(|it| it.strong_count() > 0).count()
    }

    #[cold]
    fn grow(&self, slot_size: usize, slots: u32, length: usize) -> Result<(Arc<Chunk>, Buffer)> {
        let bytes = slot_size * slots as usize;
        let mapping =
            Mapping::new(bytes).map_err(Error::failed_to(format_args!("map {bytes} bytes")))?;
        let extent = mapping.extent(mapping.start(), bytes);
        // SAFETY: the chunk keeps the mapping until it has ended the registration. The device
        // touches only what a request names, and a request owns its buffers.
        let registration = unsafe { Registration::new(&self.adapter, extent, self.access) }?;
        let chunk = Arc::new(Chunk {
            keys: registration.keys,
            adapter: AdapterId::of(&self.adapter),
            slot_size,
            pieces: (0..slots).map(|_| AtomicU32::new(0)).collect(),
            free: Mutex::new((0..slots).rev().collect()),
            registration: Some(registration),
            mapping: ManuallyDrop::new(mapping),
        });
        let buffer = chunk.take(length).expect("a new chunk has a free slot");
        Ok((chunk, buffer))
    }
}

/// A quicker way to many buffers of one length: the chunk that gave the last.
#[derive(Default)]
pub(crate) struct Supply(Option<Arc<Chunk>>);

impl Supply {
    /// `length` must be that of the buffer that was last given to [`Self::renew`].
    #[inline(always)]
    pub fn take(&self, length: usize) -> Option<Buffer> {
        self.0.as_ref().filter(|chunk| length <= chunk.slot_size)?.take(length)
    }

    pub fn renew(&mut self, buffer: Buffer) -> Buffer {
        // A large buffer's chunk must end with it.
        self.0 = Some(buffer.chunk()).filter(|chunk| chunk.slot_size <= LARGEST_SLOT).cloned();
        buffer
    }
}

pub(super) struct Chunk {
    pub keys: Keys,
    pub adapter: AdapterId,
    pub mapping: ManuallyDrop<Mapping>,
    slot_size: usize,
    /// For each slot, the buffers that it has been split into.
    pieces: Box<[AtomicU32]>,
    free: Mutex<Vec<u32>>,
    registration: Option<Registration>,
}

impl Chunk {
    #[inline(always)]
    fn take(self: &Arc<Self>, length: usize) -> Option<Buffer> {
        let slot = lock(&self.free).pop()?;
        self.pieces[slot as usize].store(1, Ordering::Relaxed);
        // SAFETY: the slot is in the mapping, holds `length` bytes, and was free until now.
        Some(unsafe {
            let start = self.mapping.start().add(slot as usize * self.slot_size);
            Buffer::new(Arc::clone(self), slot, start, length as u32)
        })
    }

    pub fn add_piece(&self, slot: u32) {
        // As with `Arc`, only leaking can get this far, and wrapping would free the slot too early.
        if self.pieces[slot as usize].fetch_add(1, Ordering::Relaxed) > u32::MAX / 2 {
            std::process::abort();
        }
    }

    #[inline]
    pub fn drop_piece(&self, slot: u32) {
        // Nobody else can split the last piece, so that needs no counting down.
        let pieces = &self.pieces[slot as usize];
        if pieces.load(Ordering::Acquire) == 1 || pieces.fetch_sub(1, Ordering::AcqRel) == 1 {
            lock(&self.free).push(slot);
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if self.registration.take().is_some_and(|registration| registration.end().is_ok()) {
            // SAFETY: this is its only drop. The device has let go, and each buffer held the chunk.
            unsafe { ManuallyDrop::drop(&mut self.mapping) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_gets_a_slot_that_fits_and_each_class_has_one_size() {
        let mut sizes = [None; CLASSES];
        for length in 0..=LARGEST_SLOT {
            let (class, size) = size_class(length);
            assert!(length <= size && size <= length + ALIGNMENT.max(length / 4), "{length}");
            let alignment = if length > 0 && length % 4096 == 0 { 4096 } else { ALIGNMENT };
            assert_eq!(size % alignment, 0, "{length}");
            assert_eq!(*sizes[class].get_or_insert(size), size, "{length}");
        }
    }
}
