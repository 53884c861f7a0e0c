//! Finding the function that a wrapper stands in front of.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::RTLD_NEXT;

/// Before glibc 2.36, `RTLD_NEXT` finds a function's oldest version, and these behave differently.
const REVISED: [(&CStr, &CStr); 3] =
    [(c"realpath", c"GLIBC_2.3"), (c"glob", c"GLIBC_2.27"), (c"glob64", c"GLIBC_2.27")];
const OLDEST: &CStr = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };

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
        self.known().or_else(|| self.look_up())
    }

    #[inline]
    pub fn known(&self) -> Option<NonNull<c_void>> {
        NonNull::new(self.address.load(Ordering::Relaxed))
    }

    /// Takes the dynamic linker's lock, so a constructor does it ahead of any signal handler. Only
    /// constructors that run before that one get here by themselves.
    #[cold]
    fn look_up(&self) -> Option<NonNull<c_void>> {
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
