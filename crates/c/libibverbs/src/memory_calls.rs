//! Tells the device which pages each of the program's calls takes away. The shim wraps the calls.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::sync::{LazyLock, OnceLock};

use softrdma_device::Region;
use softrdma_device::unmapping::{self, Change, page_end, program_break};
use softrdma_os::sanitizer::Unwatched;
use softrdma_os::{MemoryCall, MemoryHooks, MemoryWatcher, without_cancellation};

type Make<'a> = &'a dyn Fn() -> i64;

const FAILED: i64 = -1;

/// Not a thread-local variable, since glibc may call `free` while it finds one.
static IS_OURS: LazyLock<libc::pthread_key_t> = LazyLock::new(|| {
    let mut key = libc::pthread_key_t::MAX;
    // SAFETY: `key` is a place for the key. After a failure, its value is one that the other calls refuse.
    unsafe { libc::pthread_key_create(&raw mut key, None) };
    key
});

fn is_ours() -> bool {
    // SAFETY: the call checks its key.
    !unsafe { libc::pthread_getspecific(*IS_OURS) }.is_null()
}

/// The program's allocator, with the calls marked as ours. We may hold any lock during them.
struct Marked;

#[global_allocator]
static ALLOCATOR: Marked = Marked;

fn as_ours<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the call checks its key, and the value is never followed.
    let mark = |is_ours: bool| unsafe {
        libc::pthread_setspecific(*IS_OURS, ptr::without_provenance(is_ours.into()))
    };
    let before = is_ours();
    mark(true);
    let result = work();
    mark(before);
    result
}

// SAFETY: each call goes to the system's allocator as it is.
#[expect(clippy::undocumented_unsafe_blocks, reason = "each has its function's contract")]
unsafe impl GlobalAlloc for Marked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        as_ours(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        as_ours(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        as_ours(|| unsafe { System.dealloc(block, layout) });
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        as_ours(|| unsafe { System.realloc(block, layout, size) })
    }
}

/// Call before registering. Says whether the memory may vanish with no call at all, as a file's does.
pub fn watch(region: &Region) -> bool {
    static WATCHER: MemoryWatcher = around;
    static HOOKS: OnceLock<Option<&MemoryHooks>> = OnceLock::new();
    // SAFETY: the name is a C string, and the shim defines it with this type.
    let find = || unsafe {
        libc::dlsym(libc::RTLD_DEFAULT, c"softrdma_memory_hooks".as_ptr())
            .cast::<MemoryHooks>()
            .as_ref()
    };
    let Region { address, length, access, .. } = *region;
    HOOKS.get_or_init(|| find().inspect(|hooks| (hooks.watch)(&WATCHER))).is_some_and(|hooks| {
        !access.contains(softrdma_device::Access::ON_DEMAND)
            && (hooks.may_map_file)(address, length)
            && unmapping::has_file_mapping(&(address..address.saturating_add(length)))
    })
}

fn around(call: MemoryCall, make: Make<'_>) -> i64 {
    // SAFETY: the address is that of this thread's `errno`.
    let errno = unsafe { Cell::from_mut(&mut *libc::__errno_location()) };
    let saved = Cell::new(errno.get());
    let unwatched = Unwatched::begin();
    let make = || {
        errno.set(saved.get());
        let result = unwatched.except(make);
        saved.set(errno.get());
        unmapping::note_break();
        result
    };
    // SAFETY: the call is the program's own.
    let result = if is_ours() { make() } else { unsafe { follow(call, &make) } };
    errno.set(saved.get());
    result
}

/// # Safety
/// `make` makes `call`, whose arguments are as its manual page says.
#[inline(always)]
unsafe fn follow(call: MemoryCall, make: Make<'_>) -> i64 {
    const OPEN: i32 = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: each arm names only pages that its call unmaps, and blocks that glibc made.
    unsafe {
        match call {
            MemoryCall::Free(block) => release(block, 0, make),
            MemoryCall::Reallocate { block, size } => release(block, size, make),
            MemoryCall::Unmap { address, length } => unmap(pages(address, length), make),
            MemoryCall::Map { address, length, flags } if flags & libc::MAP_FIXED != 0 => {
                unmap(pages(address, length), make)
            }
            MemoryCall::Map { length, .. } => {
                let result = make();
                unmapping::appeared(pages(result.cast_unsigned(), length));
                result
            }
            MemoryCall::Remap { address, length, new_length, flags, new_address } => {
                let replaced = pages(
                    new_address,
                    if flags & libc::MREMAP_FIXED != 0 { new_length } else { 0 },
                );
                unmap(replaced, &|| remap(pages(address, length), page_end(new_length), make))
            }
            MemoryCall::Protect { address, length, protection } if protection & OPEN != OPEN => {
                let _change = Change::begin(pages(address, length));
                make()
            }
            MemoryCall::Detach(address) => {
                unmap(without_cancellation(|| unmapping::segment_at(address)), make)
            }
            MemoryCall::SetBreak(address) if address > 0 => {
                unmap(page_end(address)..page_end(program_break()), make)
            }
            MemoryCall::MoveBreak(change @ ..0) => follow_break(change, make),
            _ => make(),
        }
    }
}

/// # Safety
/// `make` moves the break by `change`.
unsafe fn follow_break(change: i64, make: Make<'_>) -> i64 {
    let now = program_break();
    // SAFETY: lowering the break unmaps just these pages.
    unsafe { unmap(page_end(now.checked_add_signed(change).unwrap_or(now))..page_end(now), make) }
}

/// None for an address that the kernel would refuse.
fn pages(address: u64, length: u64) -> Range<u64> {
    address
        .checked_add(length)
        .filter(|_| page_end(address) == address)
        .map_or(0..0, |end| address..page_end(end))
}

/// # Safety
/// `make` unmaps `pages`, or fails.
unsafe fn unmap(pages: Range<u64>, make: Make<'_>) -> i64 {
    // SAFETY: `make` unmaps all of `pages`, and so keeps none.
    unsafe { remap(pages, 0, make) }
}

/// # Safety
/// `make` keeps the first `kept` bytes of `pages` at the address that it gives and unmaps the rest, or fails.
unsafe fn remap(pages: Range<u64>, kept: u64, make: Make<'_>) -> i64 {
    let Some(mut change) = Change::begin(pages.clone()) else { return make() };
    // SAFETY: `make` is about to unmap what lies past the kept bytes.
    unsafe { change.take_aside(pages.start.saturating_add(kept)) };
    let result = make();
    if result != FAILED {
        change.finish(result.cast_unsigned(), kept);
    }
    result
}

/// The two words before a block of glibc's.
#[derive(Clone, Copy)]
#[repr(C)]
struct ChunkHeader {
    /// For a block with a mapping of its own, how far into that the header is.
    lead: u64,
    size_and_flags: u64,
}

impl ChunkHeader {
    const LENGTH: u64 = size_of::<Self>() as u64;

    fn of(block: u64) -> *mut Self {
        ptr::with_exposed_provenance_mut(block.wrapping_sub(Self::LENGTH) as usize)
    }

    fn end(self, block: u64) -> u64 {
        block.wrapping_sub(Self::LENGTH).wrapping_add(self.size_and_flags & !7)
    }

    fn own_mapping(self, block: u64) -> Option<Range<u64>> {
        (self.size_and_flags & 2 != 0)
            .then(|| block.wrapping_sub(Self::LENGTH).wrapping_sub(self.lead)..self.end(block))
    }
}

/// glibc's allocator unmaps by itself, so this must foresee what it will do.
///
/// # Safety
/// `make` frees `block`, which is glibc's, or reallocates it if `size` is not zero.
#[inline(always)]
unsafe fn release(block: u64, size: u64, make: Make<'_>) -> i64 {
    // SAFETY: `block` is a live block of glibc's, so its header lies before it.
    let header = unsafe { ChunkHeader::of(block).read() };
    let Some(mapping) = header.own_mapping(block) else {
        // A block in a heap also has the first word of the next header.
        unmapping::freed(block..header.end(block).wrapping_add(8));
        return make();
    };
    let Some(mut change) = Change::begin(mapping.clone()) else { return make() };
    let kept_until = if size == 0 {
        mapping.start
    } else {
        page_end(block.saturating_add(size).saturating_add(2 * ChunkHeader::LENGTH))
    };
    // SAFETY: the rest is given up, and the header's page is still mapped, if empty.
    unsafe {
        change.take_aside(kept_until);
        ChunkHeader::of(block).write(header);
    }
    match (make().cast_unsigned(), size) {
        (result, 0) => {
            change.finish(0, 0);
            result.cast_signed()
        }
        (0, _) => 0,
        (moved, _) => {
            // SAFETY: the allocator has just made that block.
            let now = unsafe { ChunkHeader::of(moved).read() }.own_mapping(moved);
            let now = now.filter(|now| moved - now.start == block - mapping.start).unwrap_or(0..0);
            change.finish(now.start, now.end - now.start);
            moved.cast_signed()
        }
    }
}
