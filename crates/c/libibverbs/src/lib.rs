//! The C interfaces of libibverbs and librdmacm, on the software device. Internal to softrdma.
//!
//! `softrdma-bundle` links this crate into `libibverbs.so.1`, with the symbol versions that it lists.
//!
//! # Safety
//! Every entry point has the contract of its manual page in rdma-core: each pointer is null, or
//! is what the page says it is, and a handle is not destroyed while a call uses it. Null gives
//! `EINVAL`.

#![allow(clippy::missing_safety_doc, reason = "the entry points share the contract above")]

#[macro_use]
mod unsupported;

mod entry;
mod errno;
mod memory_calls;
mod rdmacm;
mod rsocket;
mod vendor;
mod verbs;

use softrdma_verbs_sys as sys;

#[cfg(panic = "abort")]
compile_error!(
    "a panic must fail one call and not end the program, so build with panic = \"unwind\""
);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        softrdma_os::end_with_programs_threads();
    }
    start
};
