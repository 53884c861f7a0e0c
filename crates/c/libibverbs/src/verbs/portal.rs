//! The context that librdmacm hands out for a device. Programs never close it, and keep its pointer for good. So that
//! pointer leads to a portal, behind which the device is open only while something uses it. A daemon can then
//! close all descriptors or change its user in between.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use softrdma_device::{AsyncEvent, MAX_NICS};
use softrdma_os::{EventQueue, PerProcess, Process, lock};

use super::Nic;
use super::context::{Context, Front};
use crate::entry::Result;

#[repr(C)]
pub(super) struct Portal {
    pub front: Front,
    nic: Nic,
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

pub fn shared_context(nic: Nic) -> Result<Arc<Context>> {
    static PORTALS: PerProcess<[OnceLock<Box<Portal>>; MAX_NICS]> = PerProcess::new();
    let new = || {
        let (front, owner) = (Front::of_portal(nic), Process::current());
        Box::new(Portal { front, nic, owner, behind: Mutex::default() })
    };
    PORTALS.get()[nic.index()].get_or_init(new).context()
}

/// Those of the devices that can be opened, of which there is at least one.
pub fn shared_contexts() -> Result<Vec<Arc<Context>>> {
    let all: Vec<_> = Nic::all().map(shared_context).collect();
    if all.iter().any(Result::is_ok) {
        Ok(all.into_iter().flatten().collect())
    } else {
        all.into_iter().collect()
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
        let context =
            Context::open(self.nic, Arc::clone(behind.events.insert(events)), Some(self))?;
        behind.context = Arc::downgrade(&context);
        Ok(context)
    }

    pub fn keep_open(&self) {
        let mut behind = lock(&self.behind);
        behind.kept = behind.context.upgrade();
    }
}
