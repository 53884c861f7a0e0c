//! A way to post a receive without the device's lock, for a caller that has a lock of its own. The
//! usual program posts one between a request and its reply, where each step adds to the latency.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use softrdma_transport::{QueuePair, ReceiveRequest, ReceiveTarget, Sge, WorkId};
use softrdma_wire::{Key, Qpn};

use crate::verbs::add_receives;
use crate::{Device, Result};

/// Holds one receive, which counts as posted: the device takes it before any later receive, and
/// before any message that could need it.
#[derive(Default)]
pub(crate) struct Tray {
    is_full: AtomicBool,
    id: AtomicU64,
    address: AtomicU64,
    length: AtomicU32,
    key: AtomicU32,
}

impl Tray {
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.is_full.load(Acquire)
    }

    /// The caller holds the device's lock.
    #[inline]
    pub fn empty_into(&self, qp: &mut QueuePair) {
        if self.is_full() {
            let (address, key) = (self.address.load(Relaxed), Key(self.key.load(Relaxed)));
            let list = &[Sge { address, length: self.length.load(Relaxed), key }];
            // The owner has made sure of the room. If memory has run out, the receive stays here.
            let posted =
                qp.post_receive(&ReceiveRequest { id: WorkId(self.id.load(Relaxed)), list });
            self.is_full.store(posted.is_err(), Release);
        }
    }
}

/// The only way to fill a queue pair's tray.
pub struct ReceiveTray {
    device: Device,
    qpn: Qpn,
    tray: Arc<Tray>,
}

impl ReceiveTray {
    pub fn new(device: &Device, qpn: Qpn) -> Result<Self> {
        let tray = Arc::<Tray>::default();
        device.lock()?.engine.queues.pairs.get(qpn)?.tray = Some(Arc::clone(&tray));
        Ok(Self { device: device.clone(), qpn, tray })
    }

    /// False if the receive must be posted in the ordinary way. The queue must have room for it.
    /// If the queue pair has failed, it is not flushed until [`Self::hand_in`].
    #[inline(always)]
    pub fn put(&mut self, id: WorkId, sge: Sge) -> bool {
        let (device, tray) = (&self.device, &*self.tray);
        if device.watchers().load(Relaxed) != 0 || device.is_inherited() || tray.is_full() {
            return false;
        }
        tray.id.store(id.0, Relaxed);
        tray.address.store(sge.address, Relaxed);
        tray.length.store(sge.length, Relaxed);
        tray.key.store(sge.key.0, Relaxed);
        tray.is_full.store(true, Release);
        true
    }

    /// Makes room for the next, at a time when nothing waits for the caller.
    #[inline(always)]
    pub fn hand_in(&mut self) {
        if self.tray.is_full() {
            self.post_nothing();
        }
    }

    #[inline(never)]
    fn post_nothing(&self) {
        // Only a forked child fails, or a queue pair that is gone, and neither will get a message.
        if let Ok(shared) = self.device.shared() {
            _ = add_receives(shared, shared.lock(), ReceiveTarget::Qp(self.qpn), false, |_| Ok(()));
        }
    }
}
