//! The context that librdmacm hands out. Programs never close it, and keep its pointer for good. So that
//! pointer leads to a portal, behind which the device is open only while something uses it. A daemon can then
//! close all descriptors or change its user in between.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex, Weak};

use softrdma_device::AsyncEvent;
use softrdma_os::{EventQueue, PerProcess, Process, lock};

use super::context::{Context, Front};
use crate::entry::Result;

#[repr(C)]
pub(super) struct Portal {
    pub front: Front,
    owner: Process,
    behind: Mutex<Behind>,
}

#[derive(Default)]
struct Behind {
    context: Weak<Context>,
    /// Its descriptor stays open, since the program may have noted the number.
    events: Option<Arc<EventQueue<AsyncEvent>>>,
    /// For a program that waits for asynchronous events.
    kept: Option<Arc<Context>>,
}

pub fn shared_context() -> Result<Arc<Context>> {
    static PORTAL: PerProcess<Portal> = PerProcess::new();
    PORTAL.get().context()
}

impl Default for Portal {
    fn default() -> Self {
        Self { front: Front::of_portal(), owner: Process::current(), behind: Mutex::default() }
    }
}

impl Portal {
    pub fn context(&'static self) -> Result<Arc<Context>> {
        let inherited = || self.behind.try_lock().or(Err(softrdma_device::Error::Forked));
        let mut behind = if self.owner.is_current() { lock(&self.behind) } else { inherited()? };
        if let Some(context) = behind.context.upgrade() {
            return Ok(context);
        }
        // The program has closed the descriptor, and the number may be one of its own now.
        std::mem::forget(behind.events.take_if(|events| !events.has_mark()));
        let events = behind.events.clone().map_or_else(|| EventQueue::new().map(Arc::new), Ok)?;
        events.mark();
        self.front.set_descriptor(events.as_fd().as_raw_fd());
        let context = Context::open(Arc::clone(behind.events.insert(events)), Some(self))?;
        behind.context = Arc::downgrade(&context);
        Ok(context)
    }

    pub fn keep_open(&self) {
        let mut behind = lock(&self.behind);
        behind.kept = behind.context.upgrade();
    }
}
