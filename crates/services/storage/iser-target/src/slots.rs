//! The connections of a target: their number, who has logged in, and orders to end.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::Instant;

use softrdma_iscsi::Name;
use softrdma_scsi::Nexus;
use softrdma_service::{ArmedBell, Log};

use crate::Config;

/// Connections beyond the sessions: those that log in or discover.
const SPARE_SLOTS: usize = 64;
/// And beyond those: connections that have been told to end.
const LEAVING_SLOTS: usize = 64;

/// What all connections share.
pub struct ConnectionSlots {
    pub config: Config,
    pub log: Log,
    /// The bytes in all sessions' buffers.
    pub leased: Arc<AtomicUsize>,
    taken: Mutex<BTreeMap<u16, Occupant>>,
    vacated: Condvar,
}

struct Occupant {
    orders: Arc<Orders>,
    session: Option<(Name, [u8; 6])>,
    /// Until it has logged in to the disks.
    stranger_since: Option<Instant>,
}

/// What other threads ask of a connection.
pub struct Orders {
    pub bell: ArmedBell,
    pub should_log_out: AtomicBool,
    pub eviction: OnceLock<Eviction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Eviction {
    #[error("the initiator has logged in again")]
    Reinstated,
    #[error("an initiator has reset the target")]
    ColdReset,
    #[error("it has not logged in, and a newer connection needs its place")]
    Crowded,
}

impl Orders {
    fn evict(&self, why: Eviction) {
        self.eviction.get_or_init(|| why);
        self.bell.ring();
    }
}

impl ConnectionSlots {
    pub fn new(config: Config) -> Arc<Self> {
        let (leased, taken, vacated) = Default::default();
        Arc::new(Self { config, log: Log::default(), leased, taken, vacated })
    }

    pub fn take(self: &Arc<Self>) -> io::Result<Arc<ConnectionSlot>> {
        let mut taken = self.taken.lock().unwrap();
        let limit = self.config.max_sessions.saturating_add(SPARE_SLOTS);
        // Otherwise anyone could keep every initiator out, by connecting and saying nothing.
        let staying = taken.values().filter(|other| other.orders.eviction.get().is_none());
        let strangers = staying.clone().filter(|other| other.stranger_since.is_some());
        if staying.count() >= limit
            && let Some(oldest) = strangers.min_by_key(|other| other.stranger_since)
        {
            oldest.orders.evict(Eviction::Crowded);
        }
        let mut numbers = (1..=u16::MAX).take(limit.saturating_add(LEAVING_SLOTS));
        let number = numbers.find(|number| !taken.contains_key(number));
        let number = number.ok_or_else(|| io::Error::other("there are too many connections"))?;
        let (should_log_out, eviction) = Default::default();
        let orders = Arc::new(Orders { bell: ArmedBell::new()?, should_log_out, eviction });
        let stranger_since = Some(Instant::now());
        taken.insert(
            number,
            Occupant { orders: Arc::clone(&orders), session: None, stranger_since },
        );
        Ok(Arc::new(ConnectionSlot { number, orders, slots: Arc::clone(self) }))
    }

    /// Asks every connection to end, and waits until all have, with their workers.
    pub fn empty(&self) {
        let taken = self.taken.lock().unwrap();
        for Occupant { orders, .. } in taken.values() {
            orders.should_log_out.store(true, Ordering::Relaxed);
            orders.bell.ring();
        }
        drop(self.vacated.wait_while(taken, |taken| !taken.is_empty()));
    }
}

/// One connection's place, which its thread and its workers hold.
pub struct ConnectionSlot {
    /// Also the session's handle, the TSIH.
    pub number: u16,
    pub orders: Arc<Orders>,
    pub slots: Arc<ConnectionSlots>,
}

impl ConnectionSlot {
    /// Starts a session, in place of any with this name and ISID (6.3.5), if there is room.
    pub fn log_in(&self, initiator: &Name, isid: [u8; 6]) -> Option<Nexus> {
        let session = Some((initiator.clone(), isid));
        let mut taken = self.slots.taken.lock().unwrap();
        if let Some(old) = taken.values_mut().find(|other| other.session == session) {
            old.session = None;
            old.orders.evict(Eviction::Reinstated);
        }
        let sessions = taken.values().filter(|other| other.session.is_some()).count();
        if sessions >= self.slots.config.max_sessions {
            return None;
        }
        let occupant = taken.get_mut(&self.number)?;
        (occupant.session, occupant.stranger_since) = (session, None);
        // Under the lock, so that the disks agree with us on which login came last.
        Some(self.slots.config.disks.connect(initiator.as_str(), isid))
    }

    pub fn log_out(&self) {
        self.slots.taken.lock().unwrap().entry(self.number).and_modify(|it| it.session = None);
    }

    pub fn evict_others(&self) {
        let taken = self.slots.taken.lock().unwrap();
        let others = taken.iter().filter(|(number, _)| **number != self.number);
        others.for_each(|(_, other)| other.orders.evict(Eviction::ColdReset));
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.slots.taken.lock().unwrap().remove(&self.number);
        self.slots.vacated.notify_all();
    }
}
