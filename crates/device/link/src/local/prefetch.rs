//! Asks for a cache line early. That is only a hint, so any address will do, and so will doing nothing.

/// The intrinsic would give this only in a build for newer processors. The older ones ignore it.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn for_writing(address: *const u8) {
    // SAFETY: a prefetch changes nothing and cannot fault.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn for_writing(_address: *const u8) {}
