//! libibverbs.

mod adapter;
mod address;
mod buffer;
mod builder;
mod context;
mod cq;
mod cq_ex;
mod device;
mod device_memory;
mod domain;
mod events;
mod gid;
mod memory;
mod names;
mod object;
mod portal;
mod post;
mod qp;
mod qp_attributes;
mod qp_ex;
mod query;
mod quota;
mod registry;
mod session;
mod srq;
mod window;
mod xrc;

use adapter::Adapter;
pub use address::*;
use builder::Builder;
pub use context::*;
pub use cq::*;
pub use cq_ex::*;
pub use device::*;
use device_memory::{DeviceMemory, alloc_dm, free_dm, reg_dm_mr};
pub use domain::*;
pub use events::*;
pub use memory::*;
pub use portal::{shared_context, shared_contexts};
pub use post::*;
pub use qp::*;
pub use qp_attributes::*;
pub use qp_ex::*;
pub use query::*;
use quota::Ticket;
use session::Session;
pub use srq::*;
pub use window::*;
pub use xrc::*;

use std::sync::Once;

use softrdma_device::{Error, Verb};

use crate::entry::Errno;

/// The number of the device's only port.
pub const PORT: u8 = 1;

impl From<softrdma_device::Error> for Errno {
    #[inline(never)]
    fn from(error: softrdma_device::Error) -> Self {
        // An errno cannot say what to change.
        static TOLD: Once = Once::new();
        if error.is_port_taken()
            || matches!(error, Error::NotRoutable(_) | Error::LockedMemory { .. })
        {
            TOLD.call_once(|| softrdma_os::tell_user(&error));
        }
        Self(error.errno()).because(error)
    }
}

impl From<softrdma_transport::VerbError> for Errno {
    fn from(error: softrdma_transport::VerbError) -> Self {
        softrdma_device::Error::Verb(error).into()
    }
}
