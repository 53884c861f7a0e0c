//! Finding the function that a wrapper stands in front of.

use std::ffi::{CStr, c_void};
use std::hint::black_box;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::RTLD_NEXT;

/// Before glibc 2.36, `RTLD_NEXT` finds a function's oldest version, and these behave differently.
const REVISED: [(&CStr, &CStr); 3] =
    [(c"realpath", c"GLIBC_2.3"), (c"glob", c"GLIBC_2.27"), (c"glob64", c"GLIBC_2.27")];
const OLDEST: &CStr = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };

unsafe extern "C" {
    fn __libc_malloc(size: usize) -> *mut c_void;
    fn __libc_realloc(block: *mut c_void, size: usize) -> *mut c_void;
    fn __libc_free(block: *mut c_void);
}

/// The next function with this name and type, if there is one. A constructor looks it up.
macro_rules! next {
    ($name:ident: $type:ty) => {{
        static NEXT: crate::next::Next = crate::next::Next::new(concat!(stringify!($name), "\0"));
        extern "C" fn look_up() {
            NEXT.get();
        }
        #[used]
        #[unsafe(link_section = ".init_array")]
        static LOOK_UP_EARLY: extern "C" fn() = look_up;

        NEXT.get().map(|it| {
            // SAFETY: a function of the C library has the type that its manual gives.
            unsafe { std::mem::transmute::<*mut std::ffi::c_void, $type>(it.as_ptr()) }
        })
    }};
}

pub struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Next {
    /// `name` ends in a zero byte.
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("not a C string") };
        Self { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    #[inline]
    pub fn get(&self) -> Option<NonNull<c_void>> {
        self.known().or_else(|| self.private_alias()).or_else(|| self.look_up())
    }

    #[inline]
    pub fn known(&self) -> Option<NonNull<c_void>> {
        NonNull::new(self.address.load(Ordering::Relaxed))
    }

    /// `dlsym` and `dlerror` free and reallocate, and before glibc 2.34 they crash if that leads to
    /// another `dlsym`. So until a constructor has looked those two up, glibc's private names stand
    /// in, if they go with `malloc`.
    #[cold]
    pub fn private_alias(&self) -> Option<NonNull<c_void>> {
        let alias = match self.name.to_bytes() {
            b"free" => __libc_free as *mut c_void,
            b"realloc" => __libc_realloc as *mut c_void,
            _ => return None,
        };
        // The compiler takes two names for two functions.
        let malloc = black_box(libc::malloc as *const ());
        NonNull::new(alias).filter(|_| malloc == __libc_malloc as *const ())
    }

    /// Takes the dynamic linker's lock, so a constructor does it ahead of any signal handler. Only
    /// constructors that run before that one get here by themselves.
    #[cold]
    pub fn look_up(&self) -> Option<NonNull<c_void>> {
        let name = self.name.as_ptr();
        // SAFETY: the names are C strings.
        let address = unsafe {
            let versioned = |version: &CStr| libc::dlvsym(RTLD_NEXT, name, version.as_ptr());
            let mut address = libc::dlsym(RTLD_NEXT, name);
            if let Some((_, version)) = REVISED.iter().find(|(revised, _)| *revised == self.name)
                && address == versioned(OLDEST)
            {
                address = NonNull::new(versioned(version)).map_or(address, NonNull::as_ptr);
            }
            // A failure here must not be taken for one of the program's.
            libc::dlerror();
            address
        };
        self.address.store(address, Ordering::Relaxed);
        NonNull::new(address)
    }
}
