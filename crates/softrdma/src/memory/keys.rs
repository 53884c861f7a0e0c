//! Owners of the device's keys.

use std::sync::Arc;

use softrdma_device::Access;

use crate::Result;
use crate::backend::{Adapter, Extent, Keys};

/// A memory region. It has no `Drop`: its owner must know whether [`Self::end`] worked, before it
/// lets go of the memory.
pub(crate) struct Registration {
    pub adapter: Arc<dyn Adapter>,
    pub keys: Keys,
}

impl Registration {
    /// # Safety
    /// As for [`Adapter::register`], until [`Self::end`] succeeds.
    pub unsafe fn new(
        adapter: &Arc<dyn Adapter>,
        extent: Extent<'_>,
        access: Access,
    ) -> Result<Self> {
        // SAFETY: the extent stays mapped, and its file open, until `end` succeeds.
        let keys = unsafe { adapter.register(extent, access) }?;
        Ok(Self { adapter: Arc::clone(adapter), keys })
    }

    pub fn end(self) -> Result<()> {
        // SAFETY: the adapter made the keys, and taking `self` makes this their only release.
        unsafe { self.adapter.deregister(self.keys) }
    }
}

/// A type 2 memory window. As for a [`Registration`], its owner calls [`Self::end`].
pub(crate) struct Window {
    adapter: Arc<dyn Adapter>,
    pub keys: Keys,
}

impl Window {
    pub fn new(adapter: &Arc<dyn Adapter>) -> Result<Self> {
        Ok(Self { keys: adapter.create_window()?, adapter: Arc::clone(adapter) })
    }

    /// # Safety
    /// No request that binds the window may be in a working queue.
    pub unsafe fn end(self) -> Result<()> {
        // SAFETY: the adapter made the keys, and taking `self` makes this their only release.
        unsafe { self.adapter.destroy_window(self.keys) }
    }
}
