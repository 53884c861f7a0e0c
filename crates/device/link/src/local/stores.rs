//! Chooses how to copy long payloads into a ring.
//!
//! If the two cores share a cache, ordinary stores are fastest. If they do not, each line must be
//! fetched from the other core and back, and stores that bypass the cache are about three times as
//! fast. Which is the case changes whenever a thread or a virtual processor moves, so both are timed.

use std::time::Instant;

use crate::SharedBytes;

/// Shorter payloads are not worth timing, and their latency matters more.
const MIN_TIMED: usize = 16 << 10;
const COPIES_PER_TRIAL: u32 = 128;

#[derive(Default)]
pub(super) struct Stores {
    /// Recent nanoseconds for 64 KiB: with ordinary stores, and past the cache.
    costs: [u64; 2],
    copies: u32,
}

impl Stores {
    /// # Safety
    /// `into` must be valid for writing all of `bytes`.
    #[inline]
    pub unsafe fn copy(&mut self, bytes: SharedBytes<'_>, into: *mut u8) {
        if bytes.len() < MIN_TIMED {
            // SAFETY: `into` is valid for writing all of `bytes`.
            return unsafe { bytes.copy_short(into) };
        }
        // SAFETY: `into` is valid for writing all of `bytes`.
        unsafe { self.copy_timed(bytes, into) }
    }

    /// # Safety
    /// As for [`Self::copy`].
    #[inline(never)]
    unsafe fn copy_timed(&mut self, bytes: SharedBytes<'_>, into: *mut u8) {
        self.copies = (self.copies + 1) % COPIES_PER_TRIAL;
        // Bypassing also costs the consumer, who must then read from memory, so it has to win clearly.
        let bypasses = (3 * self.costs[1] < 2 * self.costs[0]) != (self.copies == 0);
        let start = Instant::now();
        // SAFETY: `into` is valid for writing all of `bytes`.
        unsafe {
            if bypasses { copy_past_cache(bytes, into) } else { bytes.copy_to_pointer(into) }
        };
        let sample = ((start.elapsed().as_nanos() as u64) << 16) / bytes.len() as u64;
        // A copy that was interrupted must not count for much.
        let cost = &mut self.costs[usize::from(bypasses)];
        *cost = if sample < *cost || *cost == 0 {
            sample
        } else {
            *cost + (sample - *cost).min(*cost) / 4
        };
    }
}

/// # Safety
/// As for [`Stores::copy`].
#[cfg(target_arch = "x86_64")]
unsafe fn copy_past_cache(bytes: SharedBytes<'_>, into: *mut u8) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    const LINE: usize = 64;
    let (head, rest) = bytes.split(into.align_offset(LINE));
    let (body, tail) = rest.split(rest.len() / LINE * LINE);
    // SAFETY: the three parts make up `bytes`, and the body's destination is aligned. The fence
    // orders these stores before later ones, as ordinary stores would be.
    unsafe {
        head.copy_to_pointer(into);
        let from = body.as_ptr().cast::<[__m128i; 4]>();
        let to = into.add(head.len()).cast::<__m128i>();
        for line in 0..body.len() / LINE {
            for (index, value) in from.add(line).read_unaligned().into_iter().enumerate() {
                _mm_stream_si128(to.add(4 * line + index), value);
            }
        }
        _mm_sfence();
        tail.copy_to_pointer(into.add(head.len() + body.len()));
    }
}

/// # Safety
/// As for [`Stores::copy`].
#[cfg(not(target_arch = "x86_64"))]
unsafe fn copy_past_cache(bytes: SharedBytes<'_>, into: *mut u8) {
    // SAFETY: `into` is valid for writing all of `bytes`.
    unsafe { bytes.copy_to_pointer(into) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_past_the_cache_is_exact_at_every_alignment() {
        let source: Vec<u8> = (1..=250).cycle().take(400).collect();
        for (offset, length) in
            (0..64).flat_map(|offset| [0, 1, 63, 64, 65, 300].map(|length| (offset, length)))
        {
            let (mut target, mut expected) = (vec![0; 400], vec![0; 400]);
            expected[offset..][..length].copy_from_slice(&source[3..][..length]);
            // SAFETY: the offset and the length together are less than the target's length.
            unsafe {
                copy_past_cache(source[3..][..length].into(), target.as_mut_ptr().add(offset))
            };
            assert_eq!(target, expected);
        }
    }
}
