//! librdmacm, on [`softrdma_device::cm`]. Events, statuses and `errno` values are Linux's.
//!
//! An entry point that may wait is `extern "C-unwind"`, so that its thread can be cancelled.

/// Reads one field of an id's C structure. Other threads may be writing others.
macro_rules! get {
    ($handle:ident.$($field:ident).+) => {{
        let c = $handle.as_c();
        // SAFETY: the handle keeps the structure alive.
        unsafe { (*c).$($field).+ }
    }};
}

/// Writes one field of an id's C structure.
macro_rules! set {
    ($handle:ident.$($field:ident).+ = $value:expr) => {{
        let (c, value) = ($handle.as_c(), $value);
        // SAFETY: the handle keeps the structure alive, and C's rules keep two calls off one field.
        unsafe { (*c).$($field).+ = value }
    }};
}

mod address;
mod address_info;
mod channel;
mod connect;
mod endpoint;
mod event;
mod handle;
mod library;
mod multicast;
mod qp;
mod queues;
pub mod socket_address;

use softrdma_verbs_sys::cm as sys;

pub use self::connect::ACK_DELAY;
use crate::entry::Errno;

impl From<softrdma_device::cm::Error> for Errno {
    fn from(error: softrdma_device::cm::Error) -> Self {
        match error {
            softrdma_device::cm::Error::Device(error) => error.into(),
            other => Self(other.errno()).because(other),
        }
    }
}

/// The result of an entry point that gives -1 and `errno`.
fn checked(status: std::ffi::c_int) -> crate::entry::Result<()> {
    if status == 0 { Ok(()) } else { Err(std::io::Error::last_os_error().into()) }
}

/// The result of an entry point that gives null and `errno`.
fn made<T>(object: *mut T) -> crate::entry::Result<*mut T> {
    checked(object.is_null().into()).map(|()| object)
}

/// The result of an entry point that gives the error's number.
fn succeeded(status: std::ffi::c_int) -> crate::entry::Result<()> {
    Errno(status).unless(status == 0, "a verb that it called has failed")
}
