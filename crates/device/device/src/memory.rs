//! Every access to the program's registered memory.
//!
//! All of it rests on one promise: a [`Span`] that is not on-demand lies in a region whose owner, by calling the
//! unsafe [`Device::register`](crate::Device::register), agreed to let the device touch it, and to keep it mapped
//! or tell [`unmapping`](crate::unmapping) first. Spans are used at once, under the lock that both take.

use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::mm::{Advice, madvise};
use softrdma_link::{Outbound, SharedBytes};
use softrdma_transport::{KeyError, Memory, OneSided, Source, Span};
use softrdma_wire::AtomicOperation;

use crate::{Error, Result, careful};

/// While the kernel populates pages, no thread of the process can map memory.
const POPULATE_STEP: usize = 2 << 20;

pub(crate) struct ProcessMemory;

fn pointer(span: Span) -> *mut u8 {
    ptr::with_exposed_provenance_mut(span.address() as usize)
}

#[inline]
fn bytes_of<'a>(span: Span) -> SharedBytes<'a> {
    // SAFETY: a span lies in a registered region, which stays mapped while the engine is locked.
    unsafe { SharedBytes::new(pointer(span), span.length() as usize) }
}

/// Faults the pages in, as pinning them would, which also proves that they allow the access.
pub(crate) fn populate(address: u64, length: u64, for_writing: bool) -> Result<()> {
    let (advice, purpose) = match for_writing {
        true => (Advice::LinuxPopulateWrite, "writing"),
        false => (Advice::LinuxPopulateRead, "reading"),
    };
    let lead = address % rustix::param::page_size() as u64;
    let pages = address - lead..address.saturating_add(length);
    let mut starts = pages.clone().step_by(POPULATE_STEP).filter(|_| length > 0);
    let outcome = starts.try_for_each(|start| {
        let step = POPULATE_STEP.min((pages.end - start) as usize);
        // SAFETY: this advice changes no byte and no mapping, whatever the range.
        unsafe { madvise(ptr::without_provenance_mut(start as usize), step, advice) }
    });
    outcome.map_err(|_| Error::Unmapped { address, length, purpose })
}

/// A burst's payload, piece by piece.
#[inline]
pub(crate) fn pieces(source: Source<'_>) -> impl Iterator<Item = SharedBytes<'_>> + Clone {
    let (inline, spans) = match source {
        Source::Inline(bytes) => (Some(bytes.into()), &[][..]),
        Source::Spans(spans) => (None, spans),
    };
    inline.into_iter().chain(spans.iter().map(|span| bytes_of(*span)))
}

/// Has the ring carry out `request`, whose local memory is `source`.
#[inline]
pub(crate) fn copy_directly(ring: &mut Outbound, request: &OneSided, source: Source<'_>) -> bool {
    let is_on_demand =
        matches!(source, Source::Spans(spans) if spans.iter().any(|it| it.is_on_demand()));
    // SAFETY: the spans lie in registered regions. A read is never inline, and its spans allow
    // local writes.
    !is_on_demand && unsafe { ring.copy(request, pieces(source)) }
}

fn with_word<T>(at: Span, act: impl Fn(&AtomicU64) -> T) -> Result<T, KeyError> {
    assert!(at.length() == 8 && at.address().is_multiple_of(8));
    if at.is_on_demand() {
        return careful::with_word(at, act).ok_or(KeyError::Unmapped);
    }
    // SAFETY: the span lies in a registered region, and its size and alignment were just checked.
    Ok(act(unsafe { AtomicU64::from_ptr(pointer(at).cast()) }))
}

impl Memory for ProcessMemory {
    type Payload<'a> = SharedBytes<'a>;

    fn copy_payload(payload: SharedBytes<'_>, offset: u32, into: &mut [u8]) {
        payload.split(offset as usize).1.copy_to(into);
    }

    fn payload_of(bytes: &[u8]) -> SharedBytes<'_> {
        bytes.into()
    }

    fn is_mapped(&self, span: Span, for_writing: bool) -> bool {
        careful::is_mapped(span, for_writing)
    }

    #[inline]
    fn place(&mut self, into: Span, payload: SharedBytes<'_>, offset: u32) -> Result<(), KeyError> {
        let (bytes, _) = payload.split(offset as usize).1.split(into.length() as usize);
        if into.is_on_demand() {
            return careful::place(into, bytes).then_some(()).ok_or(KeyError::Unmapped);
        }
        // SAFETY: the span lies in a registered, writable region, and `bytes` is no longer than it.
        unsafe { bytes.copy_tail_last(pointer(into)) };
        Ok(())
    }

    fn atomic(&mut self, at: Span, operation: AtomicOperation) -> Result<u64, KeyError> {
        let order = Ordering::SeqCst;
        with_word(at, |word| match operation {
            AtomicOperation::FetchAdd { add } => word.fetch_add(add, order),
            AtomicOperation::CompareSwap { compare, swap } => {
                word.compare_exchange(compare, swap, order, order).unwrap_or_else(|found| found)
            }
        })
    }

    fn atomic_write(&mut self, at: Span, payload: SharedBytes<'_>) -> Result<(), KeyError> {
        let mut value = [0; 8];
        payload.copy_to(&mut value);
        with_word(at, |word| word.store(u64::from_ne_bytes(value), Ordering::SeqCst))
    }
}
