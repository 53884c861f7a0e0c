//! Bytes that someone else may be writing.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{Ordering, fence};

/// A range of registered or shared memory. It can only be copied, never borrowed as a slice: the
/// program or a peer may change it at any moment, and then the copy holds some mix of old and new.
#[derive(Clone, Copy, Debug)]
pub struct SharedBytes<'a> {
    start: *const u8,
    length: usize,
    memory: PhantomData<&'a [u8]>,
}

impl<'a> From<&'a [u8]> for SharedBytes<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), length: bytes.len(), memory: PhantomData }
    }
}

impl SharedBytes<'_> {
    /// Programs poll on the end of a write, so this many bytes are copied after the rest.
    pub const TAIL: usize = 8;

    /// # Safety
    /// The range must stay mapped and readable for the value's lifetime.
    #[inline]
    pub unsafe fn new(start: *const u8, length: usize) -> Self {
        Self { start, length, memory: PhantomData }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.length
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    #[inline]
    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    /// The first `length` bytes, or all if there are fewer, and the rest.
    #[inline]
    pub fn split(self, length: usize) -> (Self, Self) {
        let length = length.min(self.length);
        let rest =
            Self { start: self.start.wrapping_add(length), length: self.length - length, ..self };
        (Self { length, ..self }, rest)
    }

    /// Copies as much as fits, and returns how much that was.
    #[inline]
    pub fn copy_to(self, into: &mut [u8]) -> usize {
        let (fitting, _) = self.split(into.len());
        // SAFETY: `into` has room for `fitting`.
        unsafe { fitting.copy_to_pointer(into.as_mut_ptr()) };
        fitting.length
    }

    /// # Safety
    /// `into` must be valid for writing `self.len()` bytes.
    #[inline]
    pub unsafe fn copy_to_pointer(self, into: *mut u8) {
        // SAFETY: the source is readable while `self` lives, and `into` has room for it.
        unsafe { ptr::copy(self.start, into, self.length) };
    }

    /// As [`Self::copy_to_pointer`], with no call for a few bytes.
    ///
    /// # Safety
    /// As for that, and the two ranges must not overlap.
    #[inline(always)]
    pub unsafe fn copy_short(self, into: *mut u8) {
        // SAFETY: `into` has room for all the bytes and does not overlap them. Each of the two
        // words lies within the whole.
        unsafe {
            match self.length {
                0 => {}
                8..=16 => [0, self.length - 8].into_iter().for_each(|at| {
                    into.add(at)
                        .cast::<[u8; 8]>()
                        .write(self.start.add(at).cast::<[u8; 8]>().read());
                }),
                _ => self.copy_to_pointer(into),
            }
        }
    }

    /// Programs poll on the end of a write, so this stores the end last, and in one piece.
    ///
    /// # Safety
    /// As for [`Self::copy_to_pointer`].
    #[inline]
    pub unsafe fn copy_tail_last(self, into: *mut u8) {
        // SAFETY: `into` has room for all the bytes, and each tail is no longer than the whole.
        unsafe {
            match self.length {
                8.. => self.copy_with_tail::<8>(into),
                4.. => self.copy_with_tail::<4>(into),
                1.. => self.copy_with_tail::<1>(into),
                0 => {}
            }
        }
    }

    /// # Safety
    /// As for [`Self::copy_to_pointer`], and there must be at least `N` bytes.
    #[inline]
    unsafe fn copy_with_tail<const N: usize>(self, into: *mut u8) {
        let (body, tail) = self.split(self.length - N);
        // SAFETY: `into` has room for the body and the tail.
        unsafe {
            if !body.is_empty() {
                body.copy_to_pointer(into);
            }
            let last = tail.start.cast::<[u8; N]>().read();
            fence(Ordering::Release);
            into.add(body.length).cast::<[u8; N]>().write(last);
        }
    }
}

/// Reads a payload that comes in pieces as one stream.
pub(crate) struct Gather<'a, I> {
    current: SharedBytes<'a>,
    rest: I,
}

impl<'a, I: Iterator<Item = SharedBytes<'a>>> Gather<'a, I> {
    pub fn new(pieces: I) -> Self {
        Self { current: SharedBytes::from(&[][..]), rest: pieces }
    }

    #[inline]
    pub fn fill(&mut self, mut into: &mut [u8]) {
        while !into.is_empty() {
            if self.current.is_empty() {
                let Some(next) = self.rest.next() else { return };
                self.current = next;
            }
            let copied = self.current.copy_to(into);
            self.current = self.current.split(copied).1;
            into = &mut into[copied..];
        }
    }
}
