//! Wraps the calls that give memory back, so that the device can keep its regions' pages. Until a region is
//! registered, each goes straight on. `libibverbs.so.1` cannot wrap them itself: its own calls to `free` would
//! then pass by a program's allocator.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::Relaxed};

use libc::off_t;
use softrdma_os::{MemoryCall, MemoryHooks, MemoryWatcher};

use crate::next::Next;

const GRANULE: u64 = 256 << 10;
const GRANULES: usize = 1 << 16;

static WATCHER: AtomicPtr<MemoryWatcher> = AtomicPtr::new(ptr::null_mut());
/// A bit for each granule in which a file was ever mapped, by its number's low bits.
static FILES: [AtomicU64; GRANULES / 64] = [const { AtomicU64::new(0) }; GRANULES / 64];

#[unsafe(export_name = "softrdma_memory_hooks")]
static HOOKS: MemoryHooks = MemoryHooks {
    watch: |watcher| {
        // Another library's constructor may register memory before ours has run.
        find_free();
        WATCHER.store(ptr::from_ref(watcher).cast_mut(), Relaxed);
    },
    may_map_file,
};

fn bits(address: u64, length: u64) -> impl Iterator<Item = (&'static AtomicU64, u64)> {
    let granules = address / GRANULE..address.saturating_add(length).div_ceil(GRANULE);
    granules
        .take(GRANULES)
        .map(|granule| (&FILES[granule as usize % GRANULES / 64], 1 << (granule % 64)))
}

fn may_map_file(address: u64, length: u64) -> bool {
    bits(address, length).any(|(word, bit)| word.load(Relaxed) & bit != 0)
}

fn note_file(address: u64, length: u64) {
    bits(address, length).for_each(|(word, bit)| _ = word.fetch_or(bit, Relaxed));
}

#[inline(always)]
fn watched(call: MemoryCall, make: impl Fn() -> i64) -> i64 {
    // SAFETY: only a static's address is ever stored.
    match unsafe { WATCHER.load(Relaxed).as_ref() } {
        Some(watcher) => watcher(call, &make),
        None => make(),
    }
}

static FREE: Next = Next::new("free\0");

static IS_GLIBCS: AtomicBool = AtomicBool::new(false);

/// Finding it may free something, which is then lost.
#[cold]
fn find_free() -> Option<NonNull<c_void>> {
    static IS_LOOKING: AtomicBool = AtomicBool::new(false);
    let free = (!IS_LOOKING.swap(true, Relaxed)).then(|| FREE.look_up())??;
    // Other allocators take over glibc's private names too, so only the file tells.
    let file_of = |function: *const c_void| {
        let mut place = MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: the call fills in the structure, for which all zeroes are valid too.
        unsafe {
            libc::dladdr(function, place.as_mut_ptr());
            place.assume_init().dli_fbase
        }
    };
    IS_GLIBCS.store(
        file_of(free.as_ptr()) == file_of(libc::gnu_get_libc_version as *const c_void),
        Relaxed,
    );
    Some(free)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    let Some(address) = FREE.known().or_else(|| FREE.private_alias()).or_else(find_free) else {
        return;
    };
    // SAFETY: the next function has this one's type and contract.
    let next = || unsafe {
        std::mem::transmute::<NonNull<c_void>, unsafe extern "C" fn(*mut c_void)>(address)(block)
    };
    if WATCHER.load(Relaxed).is_null() || block.is_null() || !IS_GLIBCS.load(Relaxed) {
        return next();
    }
    watched(MemoryCall::Free(block as u64), || {
        next();
        0
    });
}

/// Defines a wrapper whose body has `$make`, which calls the next function, and gives its result as a number.
macro_rules! wrap {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = |$make:ident| $body:expr;)*) => {
        mod next {
            $(#[expect(non_upper_case_globals, reason = "named after its function")]
            pub static $name: super::Next = super::Next::new(concat!(stringify!($name), "\0"));)*
        }

        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            let Some(address) = next::$name.get() else { return -1i64 as $result };
            // SAFETY: the next function has this one's type and contract.
            let $make = || unsafe {
                std::mem::transmute::<NonNull<c_void>, unsafe extern "C" fn($($type),*) -> $result>(address)($($argument),*) as i64
            };
            ($body) as $result
        })*

        /// It runs before this library's other constructors, whose lookups may fail and then free.
        #[used]
        #[unsafe(link_section = ".init_array.00101")]
        static CONSTRUCTOR: extern "C" fn() = {
            extern "C" fn find_all() {
                find_free();
                $(next::$name.look_up();)*
            }
            find_all
        };
    };
}

wrap! {
    fn realloc(block: u64, size: u64) -> u64 = |make| match block != 0 && IS_GLIBCS.load(Relaxed) {
        true => watched(MemoryCall::Reallocate { block, size }, make),
        false => make(),
    };
    fn malloc_trim(pad: u64) -> c_int = |make| watched(MemoryCall::Trim, make);
    fn mmap(address: u64, length: u64, protection: c_int, flags: c_int, file: c_int, offset: off_t) -> u64 =
        |make| map(address, length, flags, file, make);
    fn mmap64(address: u64, length: u64, protection: c_int, flags: c_int, file: c_int, offset: off_t) -> u64 =
        |make| map(address, length, flags, file, make);
    fn munmap(address: u64, length: u64) -> c_int = |make| watched(MemoryCall::Unmap { address, length }, make);
    // C's is variadic, which passes integers in the same way on both of our processors.
    fn mremap(address: u64, length: u64, new_length: u64, flags: c_int, new_address: u64) -> u64 = |make| {
        let result = watched(MemoryCall::Remap { address, length, new_length, flags, new_address }, make);
        if result != -1 && may_map_file(address, length.max(1)) {
            note_file(result.cast_unsigned(), new_length);
        }
        result
    };
    fn mprotect(address: u64, length: u64, protection: c_int) -> c_int =
        |make| watched(MemoryCall::Protect { address, length, protection }, make);
    fn shmdt(address: u64) -> c_int = |make| watched(MemoryCall::Detach(address), make);
    fn brk(address: u64) -> c_int = |make| watched(MemoryCall::SetBreak(address), make);
    fn sbrk(change: i64) -> u64 = |make| watched(MemoryCall::MoveBreak(change), make);
}

fn map(address: u64, length: u64, flags: c_int, file: c_int, make: impl Fn() -> i64) -> i64 {
    let result = watched(MemoryCall::Map { address, length, flags }, make);
    if result != -1 && flags & libc::MAP_ANONYMOUS == 0 {
        // SAFETY: the call has just shown that the descriptor is open.
        let seals = rustix::fs::fcntl_get_seals(unsafe { BorrowedFd::borrow_raw(file) });
        if !seals.is_ok_and(|seals| seals.contains(rustix::fs::SealFlags::SHRINK)) {
            note_file(result.cast_unsigned(), length);
        }
    }
    result
}
