//! How the preloaded shim tells `libibverbs.so.1` of the calls that give memory back. One build makes
//! both libraries, so they can share Rust's types.

use std::ffi::c_int;

#[derive(Clone, Copy, Debug)]
pub enum MemoryCall {
    /// For a block of glibc's own allocator. Others get their memory through the calls below.
    Free(u64),
    Reallocate {
        block: u64,
        size: u64,
    },
    Trim,
    Map {
        address: u64,
        length: u64,
        flags: c_int,
    },
    Unmap {
        address: u64,
        length: u64,
    },
    Remap {
        address: u64,
        length: u64,
        new_length: u64,
        flags: c_int,
        new_address: u64,
    },
    Protect {
        address: u64,
        length: u64,
        protection: c_int,
    },
    Detach(u64),
    SetBreak(u64),
    MoveBreak(i64),
}

/// Makes the call once, by its second argument, and returns the result with `errno` intact.
pub type MemoryWatcher = fn(MemoryCall, &dyn Fn() -> i64) -> i64;

/// The shim's `softrdma_memory_hooks`.
pub struct MemoryHooks {
    pub watch: fn(&'static MemoryWatcher),
    /// False if no file that could shrink was ever mapped at this address and length.
    pub may_map_file: fn(u64, u64) -> bool,
}
