//! Buffers that the library allocates for registering, which here are ordinary pages.

use std::alloc::{self, Layout};
use std::ffi::{c_int, c_void};

use super::*;
use crate::entry::*;
use crate::sys::*;

/// `ibv_buf`. It is the program's until it is freed, even if its context closes first.
pub(super) struct Buffer {
    start: *mut u8,
    layout: Layout,
    /// Only compared, never followed.
    pd: *mut ibv_pd,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `start` was allocated with this layout.
        unsafe { alloc::dealloc(self.start, self.layout) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_alloc_buf(
    pd: *mut ibv_pd,
    size: usize,
    handle: *mut *mut Buffer,
) -> *mut u8 {
    null_or(|| {
        Errno::INVALID.unless(
            !pd.is_null() && !handle.is_null() && size > 0,
            "a pointer is null, or the size is zero",
        )?;
        let layout = Layout::from_size_align(size, rustix::param::page_size());
        let layout = layout.map_err(|_| Errno::NO_MEMORY.because("the size is too large"))?;
        // SAFETY: the size is not zero, and `handle` is the caller's place for the result.
        unsafe {
            let start = alloc::alloc_zeroed(layout);
            Errno::NO_MEMORY.unless(!start.is_null(), "there is no memory for the buffer")?;
            handle.write(Box::into_raw(Box::new(Buffer { start, layout, pd })));
            Ok(start)
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_free_buf(buffer: *mut Buffer) {
    if !buffer.is_null() {
        // SAFETY: it came from `ibv_alloc_buf`.
        drop(unsafe { Box::from_raw(buffer) });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_buf_mr(
    pd: *mut ibv_pd,
    buffer: *mut Buffer,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: the handles are null or live, and the range is checked to lie in the buffer.
    null_or(|| unsafe {
        check_range(buffer, pd, addr, length)?;
        register(pd, addr, length, addr as u64, access)
    })
}

/// # Safety
/// `buffer` is null or live.
pub(super) unsafe fn check_range(
    buffer: *mut Buffer,
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
) -> Result<()> {
    // SAFETY: it is null or live.
    let buffer = unsafe { input(buffer) }?;
    let end = addr.addr().checked_sub(buffer.start.addr()).and_then(|at| at.checked_add(length));
    Errno::INVALID.unless(
        pd == buffer.pd && end.is_some_and(|it| it <= buffer.layout.size()),
        "the range is outside the buffer, or the domain is another",
    )
}

/// The answer for a buffer that is not backed by a DMA-buf.
#[unsafe(no_mangle)]
extern "C" fn ibv_export_buf_dmabuf_fd(_: *mut Buffer) -> c_int {
    minus_one_or_zero(|| Err(Errno(libc::ENODATA).because("the buffer is no dma-buf")))
}
