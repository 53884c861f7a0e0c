//! What all of a process's ids share.

use std::collections::HashMap;
use std::ffi::c_int;
use std::os::fd::RawFd;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use softrdma_check::handles;
use softrdma_device::MAX_NICS;
use softrdma_device::cm::{Channel, ConnectionManager, IdKey};
use softrdma_os::{PerProcess, lock, without_cancellation};

use super::handle::Handle;
use super::made;
use crate::entry::*;
use crate::sys::*;
use crate::verbs::{
    Context, Nic, close_xrcd, ibv_alloc_pd, ibv_dealloc_pd, open_xrcd, shared_context,
    shared_contexts,
};

static LIBRARY: PerProcess<Library> = PerProcess::new();

#[derive(Default)]
pub struct Library {
    /// From the first id until no id or channel is left.
    contexts: Mutex<Vec<Arc<Context>>>,
    /// By descriptor, which is all that a C channel holds.
    pub channels: Mutex<HashMap<RawFd, Channel>>,
    /// Held while an event is taken and acted on, so that one id's events keep their order.
    ids: Mutex<Ids>,
    acknowledged: Condvar,
    domains: [Mutex<AtomicPtr<ibv_pd>>; MAX_NICS],
    xrc_domains: [Mutex<AtomicPtr<ibv_xrcd>>; MAX_NICS],
}

pub type Ids = HashMap<IdKey, Tracked>;

pub struct Tracked {
    /// Null once the id is being destroyed, and takes no more events.
    pub handle: *const Handle,
    /// The handle's, which is the checker's name for the id.
    pub address: usize,
    pub unacknowledged: usize,
}

// SAFETY: any thread may use a handle.
unsafe impl Send for Tracked {}

pub fn library() -> &'static Library {
    LIBRARY.get()
}

impl Library {
    /// Opens the devices if need be. The caller has an event channel, which keeps them open.
    pub fn manager(&self) -> Result<ConnectionManager> {
        let mut contexts = lock(&self.contexts);
        if contexts.is_empty() {
            *contexts = shared_contexts()?;
        }
        contexts[0].adapter().manager(&contexts[1..])
    }

    /// Lets go of the device if the program has no id or channel. What it has made itself keeps that open.
    pub fn rest_if_idle(&self, ending_channel: Option<RawFd>) {
        let mut contexts = lock(&self.contexts);
        let is_idle = !contexts.is_empty()
            && lock(&self.channels).keys().all(|fd| Some(*fd) == ending_channel);
        if !is_idle || !self.ids.try_lock().is_ok_and(|ids| ids.is_empty()) {
            return;
        }
        for context in contexts.drain(..) {
            let index = context.adapter().nic.index();
            // SAFETY: each was made here, and stays if anything uses it.
            context.device().exempt_from_rules(|| unsafe {
                destroy_if_unused(&self.xrc_domains[index], |domain| close_xrcd(domain));
                destroy_if_unused(&self.domains[index], |domain| ibv_dealloc_pd(domain));
            });
        }
    }

    pub fn ids(&self) -> MutexGuard<'_, Ids> {
        lock(&self.ids)
    }

    pub fn acknowledge(&self, key: IdKey) {
        self.ids().entry(key).and_modify(|tracked| {
            // A forked child may acknowledge an event of its parent's id with the same key.
            tracked.unacknowledged = tracked.unacknowledged.saturating_sub(1);
            handles::events_acknowledged(tracked.address, 1);
        });
        self.acknowledged.notify_all();
    }

    /// False if the checker has given up the wait.
    pub fn await_acknowledgements(&self, handle: &Handle) -> bool {
        let key = handle.id.key();
        let is_owed =
            |ids: &mut Ids| ids.get(&key).is_some_and(|tracked| tracked.unacknowledged > 0);
        let waiting = (&self.acknowledged, self.ids());
        handles::await_acknowledgements(handle.as_c().addr(), waiting, is_owed).is_some()
    }

    /// For programs that bring no protection domain of their own.
    pub fn domain(&self, nic: Nic) -> Result<*mut ibv_pd> {
        // SAFETY: the shared context is never closed.
        made_once(&self.domains, nic, |context| unsafe { ibv_alloc_pd(context) })
    }

    pub fn xrc_domain(&self, nic: Nic) -> Result<*mut ibv_xrcd> {
        let comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
        let mut attributes = ibv_xrcd_init_attr { comp_mask, fd: -1, oflags: libc::O_CREAT };
        // SAFETY: the shared context is never closed, and the attributes are complete.
        made_once(&self.xrc_domains, nic, |context| unsafe {
            open_xrcd(context, &raw mut attributes)
        })
    }
}

fn destroy_if_unused<T>(place: &Mutex<AtomicPtr<T>>, destroy: impl FnOnce(*mut T) -> c_int) {
    let mut place = lock(place);
    if !place.get_mut().is_null() && destroy(*place.get_mut()) == 0 {
        *place.get_mut() = ptr::null_mut();
    }
}

fn made_once<T>(
    places: &[Mutex<AtomicPtr<T>>],
    nic: Nic,
    make: impl FnOnce(*mut ibv_context) -> *mut T,
) -> Result<*mut T> {
    let place = lock(&places[nic.index()]);
    if place.load(Ordering::Relaxed).is_null() {
        place.store(made(make(shared_context(nic)?.as_c()))?, Ordering::Relaxed);
        handles::forget(place.load(Ordering::Relaxed).addr());
    }
    Ok(place.load(Ordering::Relaxed))
}

#[repr(C)]
struct DeviceList {
    c: [*mut ibv_context; MAX_NICS + 1],
    _contexts: Vec<Arc<Context>>,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_get_devices(count: *mut c_int) -> *mut *mut ibv_context {
    let mut length = 0;
    let list = null_or(|| {
        let contexts = shared_contexts()?;
        length = contexts.len().try_into()?;
        let c = std::array::from_fn(|index| {
            contexts.get(index).map_or(ptr::null_mut(), |it| it.as_c())
        });
        Ok(Box::into_raw(Box::new(DeviceList { c, _contexts: contexts })))
    });
    // SAFETY: the count is null, or the caller's to be written.
    let _ = unsafe { output(count, length) };
    list.cast()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_free_devices(list: *mut *mut ibv_context) {
    if !list.is_null() {
        // SAFETY: it came from `rdma_get_devices`.
        without_cancellation(|| drop(unsafe { Box::from_raw(list.cast::<DeviceList>()) }));
    }
}
