//! The system's libibverbs and librdmacm, loaded on first use and never unloaded.

use std::ffi::{c_char, c_int, c_void};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::OnceLock;

use libc::sockaddr;
use rustix::fs::{OFlags, fcntl_setfl};
use softrdma_verbs_sys::cm::*;
use softrdma_verbs_sys::*;

use crate::{Error, ErrorKind, Result};

macro_rules! library {
    ($name:ident in $file:literal: $($function:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct $name {
            $(pub $function: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $name {
            pub fn get() -> Result<&'static Self> {
                static LOADED: OnceLock<Result<$name>> = OnceLock::new();
                // SAFETY: the library is rdma-core's, whose headers declare these signatures. It is
                // leaked, so the functions stay.
                let load = || unsafe {
                    let library = Box::leak(Box::new(libloading::Library::new($file)?));
                    Ok(Self { $($function: *library.get(stringify!($function).as_bytes())?,)* })
                };
                let explain = |error: libloading::Error| {
                    Error::new(ErrorKind::NoDevice, format!("cannot load {}: {error}", $file))
                };
                LOADED.get_or_init(|| load().map_err(explain)).as_ref().map_err(Error::clone)
            }
        }
    };
}

library! { Verbs in "libibverbs.so.1":
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_get_device_name(*mut ibv_device) -> *const c_char;
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
    ibv_destroy_ah(*mut ibv_ah) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, u32);
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_attach_mcast(*mut ibv_qp, *const ibv_gid, u16) -> c_int;
    ibv_detach_mcast(*mut ibv_qp, *const ibv_gid, u16) -> c_int;
}

library! { Manager in "librdmacm.so.1":
    rdma_create_event_channel() -> *mut rdma_event_channel;
    rdma_destroy_event_channel(*mut rdma_event_channel);
    rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
    rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
    rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, u32) -> c_int;
    rdma_destroy_id(*mut rdma_cm_id) -> c_int;
    rdma_migrate_id(*mut rdma_cm_id, *mut rdma_event_channel) -> c_int;
    rdma_bind_addr(*mut rdma_cm_id, *const sockaddr) -> c_int;
    rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
    rdma_resolve_addr(*mut rdma_cm_id, *const sockaddr, *const sockaddr, c_int) -> c_int;
    rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
    rdma_init_qp_attr(*mut rdma_cm_id, *mut ibv_qp_attr, *mut c_int) -> c_int;
    rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
    rdma_accept(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
    rdma_reject(*mut rdma_cm_id, *const c_void, u8) -> c_int;
    rdma_establish(*mut rdma_cm_id) -> c_int;
    rdma_notify(*mut rdma_cm_id, u32) -> c_int;
    rdma_disconnect(*mut rdma_cm_id) -> c_int;
}

/// For calls that return an error number, or -1 with `errno` set.
#[inline]
pub fn succeeded(action: &str, code: c_int) -> Result<()> {
    let error = match code {
        0 => return Ok(()),
        -1 => io::Error::last_os_error(),
        _ => io::Error::from_raw_os_error(code.saturating_abs()),
    };
    Err(Error::failed_to(action)(error))
}

/// Turns an entry of the context's table that the provider left empty into an error.
#[inline]
pub fn provided<F>(function: Option<F>) -> Result<F> {
    function.ok_or(Error::fixed(ErrorKind::Unsupported, "the device's driver lacks a verb"))
}

/// An object of one of the libraries, and the call that destroys it.
pub struct Owned<T, R = c_int> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> R,
}

// SAFETY: both libraries may be called from any thread, and lock what their objects share.
unsafe impl<T, R> Send for Owned<T, R> {}
// SAFETY: both libraries lock what their objects share.
unsafe impl<T, R> Sync for Owned<T, R> {}

impl<T, R> Owned<T, R> {
    /// # Safety
    /// `object` must be null with `errno` set, or new. It must be dropped before what it was made from.
    pub unsafe fn new(
        action: &str,
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> R,
    ) -> Result<Self> {
        Ok(Self { object: created(action, object)?, destroy })
    }

    #[inline]
    pub fn get(&self) -> *mut T {
        self.object.as_ptr()
    }

    /// Dropping, with the result.
    pub fn destroy(self) -> R {
        let this = std::mem::ManuallyDrop::new(self);
        // SAFETY: `this` owns the object, and will not be dropped.
        unsafe { (this.destroy)(this.get()) }
    }
}

impl<T, R> Drop for Owned<T, R> {
    fn drop(&mut self) {
        // SAFETY: `self` owns the object.
        unsafe { (self.destroy)(self.get()) };
    }
}

/// For calls that return null with `errno` set.
pub fn created<T>(action: &str, object: *mut T) -> Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(|| Error::failed_to(action)(io::Error::last_os_error()))
}

pub fn set_nonblocking(descriptor: BorrowedFd<'_>) -> Result<()> {
    fcntl_setfl(descriptor, OFlags::NONBLOCK).map_err(Error::failed_to("set up an event channel"))
}
