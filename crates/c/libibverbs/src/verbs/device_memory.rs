//! Device memory, which here is a little of the process's own that the program cannot address.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU64;

use softrdma_transport::Access;

use super::object::{Object, Resource};
use super::*;
use crate::entry::*;
use crate::sys::*;

/// Adapters copy whole words.
const WORD: u64 = 4;

pub(super) struct DeviceMemory {
    /// Aligned for atomics, and shared with the device.
    words: Box<[AtomicU64]>,
    length: u64,
    _ticket: Ticket,
}

impl Resource for DeviceMemory {
    type C = ibv_dm;
    type Extended = ibv_dm;
    const NOUN: &'static str = "piece of device memory";
}

impl DeviceMemory {
    fn at(&self, offset: u64, length: usize) -> Result<*mut u8> {
        let fits = offset.checked_add(length as u64).is_some_and(|end| end <= self.length);
        Errno::INVALID.unless(fits, "the range is outside the device memory")?;
        Ok(self.words.as_ptr().cast::<u8>().cast_mut().wrapping_add(offset as usize))
    }

    fn words_at(&self, offset: u64, length: usize) -> Result<*mut u8> {
        let is_aligned = (offset | length as u64).is_multiple_of(WORD);
        Errno::INVALID.unless(is_aligned, "the offset or the length is no multiple of four")?;
        self.at(offset, length)
    }
}

pub(super) unsafe extern "C" fn alloc_dm(
    context: *mut ibv_context,
    given: *mut ibv_alloc_dm_attr,
) -> *mut ibv_dm {
    null_or(|| {
        // SAFETY: the caller gives an open context and its attributes, or null.
        let (context, given) = unsafe { (Context::from_c(context)?, input(given)?) };
        let (length, most) = (given.length as u64, context.device().limits().device_memory_bytes);
        Errno::UNSUPPORTED.unless(most > 0, "this profile has no device memory")?;
        Errno::INVALID.unless(given.comp_mask == 0, "comp_mask is not zero")?;
        Errno::INVALID.unless(
            (1..=most.into()).contains(&length),
            "the length is zero, or above max_dm_size",
        )?;
        Object::create(&context, |serial| {
            let c = ibv_dm {
                context: context.as_c(),
                memcpy_to_dm: Some(memcpy_to_dm),
                memcpy_from_dm: Some(memcpy_from_dm),
                comp_mask: 0,
                handle: serial.handle(),
            };
            let _ticket = context.adapter().device_memory.take_many(length as u32)?;
            let words = (0..length.div_ceil(8)).map(|_| AtomicU64::new(0)).collect();
            Ok((c, DeviceMemory { words, length, _ticket }))
        })
    })
}

pub(super) unsafe extern "C" fn free_dm(dm: *mut ibv_dm) -> c_int {
    // SAFETY: the caller gives live device memory or null, and does not use it again.
    unsafe { Object::<DeviceMemory>::destroy(dm, "ibv_free_dm") }
}

unsafe extern "C" fn memcpy_to_dm(
    dm: *mut ibv_dm,
    offset: u64,
    from: *const c_void,
    length: usize,
) -> c_int {
    // SAFETY: the caller gives live device memory and `length` bytes of its own, and our range has been checked.
    errno_or_zero(|| unsafe {
        Errno::INVALID.unless(!from.is_null() || length == 0, NULL)?;
        Object::<DeviceMemory>::from_c(dm)?
            .words_at(offset, length)?
            .copy_from(from.cast(), length);
        Ok(())
    })
}

unsafe extern "C" fn memcpy_from_dm(
    to: *mut c_void,
    dm: *mut ibv_dm,
    offset: u64,
    length: usize,
) -> c_int {
    // SAFETY: `dm` is null or live, `to` has room for `length` bytes, and `words_at` checks our
    // range.
    errno_or_zero(|| unsafe {
        Errno::INVALID.unless(!to.is_null() || length == 0, NULL)?;
        Object::<DeviceMemory>::from_c(dm)?.words_at(offset, length)?.copy_to(to.cast(), length);
        Ok(())
    })
}

pub(super) unsafe extern "C" fn reg_dm_mr(
    pd: *mut ibv_pd,
    dm: *mut ibv_dm,
    offset: u64,
    length: usize,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: the caller gives live objects or null, and the region keeps the memory.
    null_or(|| unsafe {
        let rights = Access::from_bits_truncate(access) & (Access::ZERO_BASED | Access::ON_DEMAND);
        Errno::INVALID.unless(
            rights == Access::ZERO_BASED,
            "the region must be zero-based, and not on-demand",
        )?;
        let memory = Object::<DeviceMemory>::hold(dm, Object::<Domain>::from_c(pd)?.context())?;
        register_in(Some(memory.clone()), pd, memory.at(offset, length)?.cast(), length, 0, access)
    })
}
