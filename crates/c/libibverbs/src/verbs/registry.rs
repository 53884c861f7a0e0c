//! A context's live objects, and the events that each has yet to have acknowledged.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use softrdma_check::handles;
use softrdma_os::{Adoption, lock};

use crate::entry::{Errno, Result};

/// Names an object to the device, and in events. Unlike an address, it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serial(pub u64);

impl Serial {
    pub fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// For the `handle` fields, which mean something only to a kernel.
    pub fn handle(self) -> u32 {
        self.0 as u32
    }
}

/// An object of any type.
pub trait Live: Send + Sync {
    fn address(&self) -> *mut c_void;
    fn release(&self) -> Result<()>;
    fn abandon(&self);
}

struct Entry {
    /// Objects that depend on this one hold the other references.
    object: Arc<dyn Live>,
    unacknowledged: u64,
    released: bool,
}

impl Entry {
    fn address(&self) -> usize {
        self.object.address().addr()
    }

    /// The object, if it is still in the device and nothing depends on it.
    fn unused(&self) -> Result<Arc<dyn Live>> {
        Errno::INVALID.unless(!self.released, "the object is being destroyed already")?;
        Errno::BUSY
            .unless(Arc::strong_count(&self.object) == 1, "another object still uses this one")?;
        Ok(Arc::clone(&self.object))
    }
}

#[derive(Default)]
pub struct Registry {
    entries: Mutex<BTreeMap<Serial, Entry>>,
    acknowledged: Condvar,
    adoption: Adoption,
}

impl Registry {
    /// In a forked child, a thread that it lacks may hold the lock.
    pub fn is_usable(&self) -> bool {
        self.adoption.allows(&self.entries)
    }

    pub fn insert(&self, serial: Serial, object: Arc<dyn Live>) {
        lock(&self.entries).insert(serial, Entry { object, unacknowledged: 0, released: false });
    }

    /// Counts an event as handed to the program, and gives its object, which then stays until the
    /// event is acknowledged. `None` if the object has been destroyed.
    pub fn report_event(&self, serial: Serial) -> Option<*mut c_void> {
        let mut entries = lock(&self.entries);
        let entry = entries.get_mut(&serial).filter(|entry| !entry.released)?;
        entry.unacknowledged += 1;
        handles::event_taken(entry.address());
        Some(entry.object.address())
    }

    pub fn acknowledge(&self, serial: Serial, events: u32) {
        if let Some(entry) = lock(&self.entries).get_mut(&serial) {
            entry.unacknowledged = entry.unacknowledged.saturating_sub(events.into());
            handles::events_acknowledged(entry.address(), events);
            if entry.released {
                self.acknowledged.notify_all();
            }
        }
    }

    /// Frees an object that nothing depends on, once its events have been acknowledged.
    pub fn destroy(&self, serial: Serial) -> Result<()> {
        let object = lock(&self.entries)
            .get(&serial)
            .ok_or_else(|| Errno::INVALID.because("the object has been destroyed"))?
            .unused()?;
        // Without the lock, since this may wait for a peer that is stopped.
        object.release()?;
        drop(object);
        let mut entries = lock(&self.entries);
        let entry = entries
            .get_mut(&serial)
            .ok_or_else(|| Errno::INVALID.because("the object has been destroyed"))?;
        entry.released = true;
        let address = entry.address();
        let is_owed = |entries: &mut BTreeMap<_, Entry>| {
            entries.get(&serial).is_some_and(|entry| entry.unacknowledged > 0)
        };
        let waited =
            handles::await_acknowledgements(address, (&self.acknowledged, entries), is_owed);
        if let Some(mut entries) = waited {
            handles::forget(address);
            entries.remove(&serial);
        }
        Ok(())
    }

    /// Frees whatever the program left, as the kernel does when a context closes.
    pub fn destroy_all(&self) {
        let mut entries = std::mem::take(&mut *lock(&self.entries));
        for entry in entries.values() {
            handles::abandoned(entry.address());
            entry.object.abandon();
        }
        // Each pass frees the objects that only those of the pass before depended on.
        let mut before = usize::MAX;
        while entries.len() < before {
            before = entries.len();
            entries.retain(|_, entry| entry.unused().and_then(|object| object.release()).is_err());
        }
    }
}
