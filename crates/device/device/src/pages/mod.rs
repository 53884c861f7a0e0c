//! `--share-pages`: keeps a program's registered pages on a file that its peers can map.

mod fork;
mod hold;
mod layout;
mod mover;
mod store;

use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::FxHashMap;
use softrdma_link::{Backing, Revoked};
use softrdma_os::{PerProcess, lock};
use softrdma_transport::Region;
use softrdma_wire::Key;
use tracing::debug;

pub(crate) use self::layout::Layout;
use self::store::{Lease, Store};
use crate::engine::{Egress, Engine};
use crate::shard::{Shard, State};
use crate::shared::Shared;

/// Locked before any device.
static SHARING: PerProcess<Mutex<Sharing>> = PerProcess::new();

#[derive(Default)]
struct Sharing {
    /// One for each device that shares pages.
    sharers: Vec<Sharer>,
    /// Those under way. Nothing is shared while there is one.
    forks: u32,
}

struct Sharer {
    device: Arc<Shared>,
    store: Store,
    regions: FxHashMap<Key, (Region, Lease)>,
    /// To be shared when no fork is under way.
    withdrawn: FxHashMap<Key, Region>,
}

/// Says whether this process can share pages.
pub(crate) fn start(device: &Arc<Shared>) -> bool {
    let store = Store::new().inspect_err(|error| debug!("no pages will be shared: {error}"));
    let Ok(store) = store else { return false };
    fork::watch();
    let (regions, withdrawn) = Default::default();
    let sharer = Sharer { device: Arc::clone(device), store, regions, withdrawn };
    lock(SHARING.get()).sharers.push(sharer);
    true
}

/// Makes the device's pages private again.
pub(crate) fn stop(device: &Shared) {
    let sharers = &mut lock(SHARING.get()).sharers;
    sharers.extract_if(.., |it| it.serves(device)).for_each(|mut sharer| sharer.withdraw_all());
}

/// Runs `change`, which lists `new` under the key that it returns, or else ends that key. The
/// pages of `new` are shared first, and those that the key had are given back afterwards.
///
/// # Safety
/// `new` must stay mapped during the call.
pub(crate) unsafe fn around<E>(
    device: &Shared,
    new: Option<Region>,
    change: impl FnOnce(Option<Backing>) -> Result<Key, E>,
) -> Result<Key, E> {
    let Sharing { sharers, forks } = &mut *lock(SHARING.get());
    let Some(sharer) = sharers.iter_mut().find(|sharer| sharer.serves(device)) else {
        return change(None);
    };
    if *forks > 0 {
        return change(None).inspect(|key| {
            sharer.withdrawn.remove(key);
            sharer.withdrawn.extend(new.map(|region| (*key, region)));
        });
    }
    // SAFETY: the region stays mapped during the call.
    let new = new.and_then(|region| unsafe { sharer.share(region, &mut Pause::new(device)) });
    let outcome = change(new.as_ref().map(|(_, lease)| lease.backing));
    let unused = match (&outcome, new) {
        (Ok(key), Some(new)) => sharer.regions.insert(*key, new),
        (Ok(key), None) => sharer.regions.remove(key),
        (Err(_), new) => new,
    };
    if let Some((_, lease)) = unused {
        sharer.store.release(lease, &mut Pause::new(device));
    }
    outcome
}

impl Sharer {
    fn serves(&self, device: &Shared) -> bool {
        std::ptr::eq(&*self.device, device)
    }

    /// # Safety
    /// The region must stay mapped during the call.
    unsafe fn share(&mut self, region: Region, pause: &mut Pause<'_>) -> Option<(Region, Lease)> {
        let Region { address, length, .. } = Some(region).filter(Egress::lists)?;
        // SAFETY: the region stays mapped during the call.
        let lease = unsafe { self.store.share(address..address.checked_add(length)?, pause) };
        match &lease {
            Ok(lease) => {
                debug!("{} of the {length} bytes at {address:#x} are shared", lease.backing.length)
            }
            Err(reason) => debug!("the {length} bytes at {address:#x} stay private: {reason}"),
        }
        Some((region, lease.ok()?))
    }

    /// Makes every page private.
    fn withdraw_all(&mut self) {
        let pause = &mut Pause::new(&self.device);
        for (key, (region, lease)) in self.regions.drain() {
            pause.republish(key, region, None);
            self.withdrawn.extend(self.store.is_in_place(&lease).then_some((key, region)));
            self.store.release(lease, pause);
        }
    }
}

/// Keeps peers from copying, from its first use until it is dropped. They use the ring meanwhile.
///
/// Holding pages is not enough: the kernel goes on copying to one that it has found already.
struct Pause<'a> {
    device: &'a Shared,
    has_begun: bool,
}

impl<'a> Pause<'a> {
    fn new(device: &'a Shared) -> Self {
        Self { device, has_begun: false }
    }

    /// While the result lives, the device itself touches no registered memory either.
    fn lock(&mut self) -> Vec<MutexGuard<'a, State>> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.device.first().lock().engine.egress.pause_direct_path(true);
            self.device.wait_out(Revoked::Everything);
        }
        self.device.all().for_each(Shard::let_others_lock);
        self.device.all().map(Shard::lock).collect()
    }

    fn republish(&mut self, key: Key, region: Region, backing: Option<Backing>) {
        let Engine { egress, queues, .. } = &self.lock()[0].engine;
        egress.withdraw_region(key);
        // Unless it has been diverted meanwhile.
        if queues.resources.view(key).is_some_and(|view| Egress::lists(&view)) {
            egress.publish_region(key, region, backing);
        }
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        if self.has_begun {
            self.device.first().lock().engine.egress.pause_direct_path(false);
        }
    }
}
