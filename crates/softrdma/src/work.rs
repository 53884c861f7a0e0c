//! Requests for the send queue.

use softrdma_device::Access;
use softrdma_device::wire::AtomicOperation;

use crate::{Buffer, BufferList, Destination, RemoteBuffer};

/// A send, write, read or atomic, with the buffers that it owns until it has completed.
///
/// A combination that makes no sense, such as a read with immediate data, is refused when it is
/// posted.
#[derive(Debug)]
#[must_use = "nothing happens until it is posted or submitted"]
pub struct Work {
    pub(crate) action: Action,
    pub(crate) buffers: BufferList,
    pub(crate) immediate: Option<u32>,
    pub(crate) invalidate: Option<u32>,
    pub(crate) destination: Option<Destination>,
    pub(crate) is_fenced: bool,
    pub(crate) has_more: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    Send,
    Write(RemoteBuffer),
    Read(RemoteBuffer),
    Atomic(RemoteBuffer, AtomicOperation),
    /// Binds the descriptor's window to the one buffer.
    Bind(Access),
}

impl Work {
    #[inline]
    pub(crate) fn new(action: Action, buffers: BufferList) -> Self {
        Self {
            action,
            buffers,
            immediate: None,
            invalidate: None,
            destination: None,
            is_fenced: false,
            has_more: false,
        }
    }

    /// One message, which uses up one of the peer's receives.
    #[inline]
    pub fn send(buffers: impl Into<BufferList>) -> Self {
        Self::new(Action::Send, buffers.into())
    }

    /// Copies the buffers to the start of `to`.
    #[inline]
    pub fn write(buffers: impl Into<BufferList>, to: RemoteBuffer) -> Self {
        Self::new(Action::Write(to), buffers.into())
    }

    /// Fills the buffers from the start of `from`.
    #[inline]
    pub fn read(buffers: impl Into<BufferList>, from: RemoteBuffer) -> Self {
        Self::new(Action::Read(from), buffers.into())
    }

    /// Adds to the aligned 64-bit word at `at`. The eight bytes of `old` get its earlier value.
    pub fn fetch_add(old: Buffer, at: RemoteBuffer, add: u64) -> Self {
        Self::new(Action::Atomic(at, AtomicOperation::FetchAdd { add }), old.into())
    }

    /// Stores `swap` in the aligned 64-bit word at `at`, if that holds `compare`. The eight bytes of
    /// `old` get its earlier value.
    pub fn compare_swap(old: Buffer, at: RemoteBuffer, compare: u64, swap: u64) -> Self {
        Self::new(Action::Atomic(at, AtomicOperation::CompareSwap { compare, swap }), old.into())
    }

    /// Adds four bytes, big-endian on the wire, to a send or a write. Such a write uses up a receive.
    /// If a channel splits it, only the last part carries them.
    #[inline]
    pub fn with_immediate(mut self, immediate: u32) -> Self {
        self.immediate = Some(immediate);
        self
    }

    /// Has a send close one of the peer's keys as it arrives. Both ends need
    /// [`Limits::invalidation`](crate::Limits::invalidation).
    #[inline]
    pub fn invalidating(mut self, key: u32) -> Self {
        self.invalidate = Some(key);
        self
    }

    /// Says where a datagram goes.
    #[inline]
    pub fn to(mut self, destination: &Destination) -> Self {
        self.destination = Some(destination.clone());
        self
    }

    /// Starts only when earlier reads and atomics have completed. Otherwise it may overtake them.
    #[inline]
    pub fn fenced(mut self) -> Self {
        self.is_fenced = true;
        self
    }

    /// Says that more follows at once, like `MSG_MORE`. The work is held back, and reaches the device
    /// in one batch with the next that does not say so, or when the endpoint is next polled. It then
    /// needs no completion from the device of its own.
    #[inline]
    pub fn more(mut self) -> Self {
        self.has_more = true;
        self
    }

    /// Takes the buffers back from work that was not posted.
    pub fn into_buffers(self) -> BufferList {
        self.buffers
    }
}
