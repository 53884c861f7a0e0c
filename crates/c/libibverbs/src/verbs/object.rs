//! What every handle is: a C structure, followed by our own state.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::ops::Deref;
use std::ptr;
use std::sync::Arc;

use softrdma_check::handles;
use softrdma_device::Device;

use super::context::Context;
use super::registry::{Live, Serial};
use crate::entry::{Errno, Result, guarded_as, input, status};

/// Our side of one type of handle.
pub trait Resource: Send + Sync + Sized + 'static {
    /// What the program's pointer points at.
    type C;
    /// The structure that we allocate, which starts with a [`Self::C`].
    type Extended;
    /// For the checker's reports.
    const NOUN: &'static str;

    /// Takes the object out of the device. On failure it must stay usable.
    fn release(&self, _: &Device) -> Result<()> {
        Ok(())
    }

    /// Undoes whatever would make [`Self::release`] fail, because the context is closing.
    fn abandon(&self, _: &Device) {}
}

/// The context's registry owns it. An object that depends on it keeps a [`Held`].
#[repr(C)]
pub struct Object<R: Resource> {
    c: UnsafeCell<R::Extended>,
    state: R,
    serial: Serial,
    context: Arc<Context>,
}

/// While this exists, destroying the object gives `EBUSY`.
pub type Held<R> = Arc<Object<R>>;

// SAFETY: `R` is `Send` and `Sync`, and the C structure is shared under the rules of verbs.
unsafe impl<R: Resource> Send for Object<R> {}
// SAFETY: `R` is `Send` and `Sync`, and the C structure is shared under the rules of verbs.
unsafe impl<R: Resource> Sync for Object<R> {}

impl<R: Resource> Object<R> {
    /// Makes the object, and gives the program's pointer to it.
    pub fn create(
        context: &Arc<Context>,
        make: impl FnOnce(Serial) -> Result<(R::Extended, R)>,
    ) -> Result<*mut R::C> {
        let (registry, serial) = (context.registry()?, Serial::next());
        let (c, state) = make(serial)?;
        let object = Arc::new(Self { c: c.into(), state, serial, context: context.clone() });
        let pointer = Arc::as_ptr(&object).cast_mut().cast::<R::C>();
        handles::created(pointer.addr(), R::NOUN);
        registry.insert(serial, object);
        Ok(pointer)
    }

    /// # Safety
    /// `handle` is null, or came from [`Self::create`] and is not destroyed during `'a`.
    #[inline(always)]
    pub unsafe fn from_c<'a>(handle: *mut R::C) -> Result<&'a Self> {
        // SAFETY: `handle` is null or live for `'a`, and the C structure is at the start of `Self`.
        unsafe { input(handle.cast()) }
    }

    /// Keeps the object for another one, which must be of the same context.
    ///
    /// # Safety
    /// As for [`Self::from_c`].
    pub unsafe fn hold(handle: *mut R::C, context: &Arc<Context>) -> Result<Held<R>> {
        // SAFETY: `handle` is null or came from `create`, so it points into a live `Arc`.
        unsafe {
            Errno::INVALID.unless(
                Arc::ptr_eq(&Self::from_c(handle)?.context, context),
                "the objects belong to different contexts",
            )?;
            Arc::increment_strong_count(handle.cast::<Self>());
            Ok(Arc::from_raw(handle.cast()))
        }
    }

    /// # Safety
    /// As for [`Self::from_c`].
    pub unsafe fn hold_if_given(
        handle: *mut R::C,
        context: &Arc<Context>,
    ) -> Result<Option<Held<R>>> {
        // SAFETY: `handle` is null or live.
        (!handle.is_null()).then(|| unsafe { Self::hold(handle, context) }).transpose()
    }

    /// The whole of a destroying entry point.
    ///
    /// # Safety
    /// As for [`Self::from_c`]. After success, the handle must not be used.
    pub unsafe fn destroy(handle: *mut R::C, call: &'static str) -> std::ffi::c_int {
        status(guarded_as(call, || {
            // SAFETY: `handle` is null or live, and the reference ends before the object does.
            let (context, serial) =
                unsafe { Self::from_c(handle) }.map(|it| (it.context.clone(), it.serial))?;
            context.registry()?.destroy(serial)
        }))
    }

    pub fn acknowledge(&self, events: u32) -> Result<()> {
        // The last acknowledgement lets another thread free `self`.
        let (context, serial) = (self.context.clone(), self.serial);
        context.registry().map(|registry| registry.acknowledge(serial, events))
    }

    pub fn as_c(&self) -> *mut R::C {
        self.c.get().cast()
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    #[inline(always)]
    pub fn device(&self) -> &Device {
        self.context.device()
    }
}

/// The program's pointer to an object that may be absent.
pub fn pointer_to<R: Resource>(held: &Option<Held<R>>) -> *mut R::C {
    held.as_ref().map_or(ptr::null_mut(), |object| object.as_c())
}

impl<R: Resource> Deref for Object<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.state
    }
}

impl<R: Resource> Live for Object<R> {
    fn address(&self) -> *mut c_void {
        self.as_c().cast()
    }

    fn release(&self) -> Result<()> {
        self.state.release(self.device())
    }

    fn abandon(&self) {
        self.state.abandon(self.device());
    }
}
