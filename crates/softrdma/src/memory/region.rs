//! Buffers that are open to peers.

use std::ops::BitOr;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::{fmt, mem};

use softrdma_device::Access as Rights;

use super::{Buffer, Registration, RemoteBuffer};
use crate::backend::Adapter;
use crate::engine::Engine;
use crate::{Error, Result, Returned};

/// What peers may do to a [`Region`]. Combine them with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(Rights);

impl Access {
    /// RDMA reads.
    pub const READ: Self = Self(Rights::REMOTE_READ);
    /// RDMA writes.
    pub const WRITE: Self = Self(Rights::REMOTE_WRITE);
    /// Fetch-and-add and compare-and-swap.
    pub const ATOMIC: Self = Self(Rights::REMOTE_ATOMIC);
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A [`Buffer`] that is open to peers, from [`Device::expose`](crate::Device::expose) or
/// [`Endpoint::expose`](crate::Endpoint::expose).
///
/// A peer may change it at any moment, so it is no slice. Copy in and out, or
/// [`revoke`](Self::revoke) it to have the buffer back. Dropping it revokes it too.
pub struct Region {
    start: NonNull<u8>,
    remote: RemoteBuffer,
    keeper: Keeper,
}

enum Keeper {
    Registration(Registration, Buffer),
    /// The descriptor of the request that binds a window owns the buffer.
    Window(Arc<Engine>, usize),
    Revoked,
}

// SAFETY: the keeper owns the bytes, and only `&mut self` writes them from this side.
unsafe impl Send for Region {}
// SAFETY: only `&mut self` writes the bytes from this side.
unsafe impl Sync for Region {}

impl Region {
    pub(crate) fn register(
        adapter: &Arc<dyn Adapter>,
        buffer: Buffer,
        access: Access,
    ) -> Result<Self, Returned<Buffer>> {
        let (address, length) = (buffer.address(), buffer.size());
        // SAFETY: the region owns the buffer, and gives it up only when the registration has ended.
        let register = |()| unsafe {
            Registration::new(adapter, buffer.extent(), access.0 | Rights::LOCAL_WRITE)
        };
        match check(adapter, &buffer).and_then(register) {
            Ok(registration) => Ok(Self {
                start: buffer.pointer(),
                remote: RemoteBuffer::new(address, length as u64, registration.keys.remote.0),
                keeper: Keeper::Registration(registration, buffer),
            }),
            Err(error) => Err(Returned::new(error, buffer)),
        }
    }

    pub(crate) fn bind(
        engine: &Arc<Engine>,
        buffer: Buffer,
        access: Access,
    ) -> Result<Self, Returned<Buffer>> {
        if let Err(error) = check(engine.device.adapter(), &buffer) {
            return Err(Returned::new(error, buffer));
        }
        let (start, address, length) = (buffer.pointer(), buffer.address(), buffer.size() as u64);
        let (descriptor, key) = engine.lock().bind(buffer, access.0)?;
        let keeper = Keeper::Window(Arc::clone(engine), descriptor);
        Ok(Self { start, remote: RemoteBuffer::new(address, length, key.0), keeper })
    }

    /// What a peer needs to reach the region.
    pub fn remote(&self) -> RemoteBuffer {
        self.remote
    }

    /// Copies bytes out. Those that a peer is writing meanwhile may be old or new.
    ///
    /// # Panics
    /// If the range runs past the region's end.
    pub fn read_at(&self, offset: usize, into: &mut [u8]) {
        let from = self.locate(offset, into.len());
        let (head, rest) = into.split_at_mut(from.align_offset(WORD).min(into.len()));
        let (words, tail) = rest.as_chunks_mut::<WORD>();
        // SAFETY: `locate` has checked the range, which the three parts cover in order. The words
        // start on a multiple of their size.
        unsafe {
            let from = read_each(from, head, |byte: u8| byte);
            let from = read_each(from, words, u64::to_ne_bytes);
            read_each(from, tail, |byte: u8| byte);
        }
        fence(Ordering::Acquire);
    }

    /// Copies bytes in. A peer that is reading meanwhile may see some old and some new.
    ///
    /// # Panics
    /// If the range runs past the region's end.
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) {
        let into = self.locate(offset, bytes.len());
        let (head, rest) = bytes.split_at(into.align_offset(WORD).min(bytes.len()));
        let (words, tail) = rest.as_chunks::<WORD>();
        fence(Ordering::Release);
        // SAFETY: `locate` has checked the range, which the three parts cover in order. The words
        // start on a multiple of their size.
        unsafe {
            let into = write_each(into, head.iter().copied());
            let into = write_each(into, words.iter().copied().map(u64::from_ne_bytes));
            write_each(into, tail.iter().copied());
        }
    }

    /// Shuts peers out, and returns the bytes. A peer that then uses the key breaks its connection.
    ///
    /// It waits only for a process of this host that is in the middle of copying the bytes. If the
    /// request that opens an endpoint's region is still in the send queue, you get a copy, and the
    /// original is revoked when that request completes.
    pub fn revoke(mut self) -> Result<Buffer> {
        if let Keeper::Window(engine, descriptor) = &self.keeper
            && !engine.is_finished(*descriptor)
        {
            let mut copy = engine.device.allocate_dirty(self.remote.length() as usize)?;
            self.read_at(0, &mut copy);
            return Ok(copy);
        }
        self.release()?.ok_or(Error::fixed(crate::ErrorKind::Other, "the device kept the region"))
    }

    fn release(&mut self) -> Result<Option<Buffer>> {
        match mem::replace(&mut self.keeper, Keeper::Revoked) {
            Keeper::Registration(registration, buffer) => match registration.end() {
                Ok(()) => Ok(Some(buffer)),
                Err(error) => {
                    mem::forget(buffer);
                    Err(error)
                }
            },
            Keeper::Window(engine, descriptor) => Ok(engine.lock().sends.disown(descriptor).pop()),
            Keeper::Revoked => Ok(None),
        }
    }

    fn locate(&self, offset: usize, length: usize) -> NonNull<u8> {
        let size = self.remote.length();
        assert!(
            offset.checked_add(length).is_some_and(|end| end as u64 <= size),
            "{length} bytes at {offset} run past a region of {size}",
        );
        // SAFETY: the offset is within the buffer.
        unsafe { self.start.add(offset) }
    }
}

const WORD: usize = size_of::<u64>();

fn check(adapter: &Arc<dyn Adapter>, buffer: &Buffer) -> Result<()> {
    if buffer.size() == 0 {
        return Err(Error::invalid("an empty buffer cannot be exposed"));
    }
    buffer.check_owner(adapter)
}

/// Returns where it stopped.
///
/// # Safety
/// Unless `into` is empty, `from` must be aligned and readable for as many `T`, all integers.
unsafe fn read_each<T, U>(from: NonNull<u8>, into: &mut [U], convert: fn(T) -> U) -> NonNull<u8> {
    // SAFETY: `from` is aligned, and readable for a `T` for each place.
    into.iter_mut().fold(from, |from, place| unsafe {
        *place = convert(from.cast().read_volatile());
        from.add(size_of::<T>())
    })
}

/// # Safety
/// As for [`read_each`], but writable.
unsafe fn write_each<T>(into: NonNull<u8>, values: impl Iterator<Item = T>) -> NonNull<u8> {
    // SAFETY: `into` is aligned, and writable for a `T` for each value.
    values.fold(into, |into, value| unsafe {
        into.cast().write_volatile(value);
        into.add(size_of::<T>())
    })
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Region").field(&self.remote).finish()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let _ = self.release();
    }
}
