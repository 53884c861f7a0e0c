//! The connections of a server: their number, who has logged in, and orders to end.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

use softrdma_iscsi::Name;
use softrdma_os::lock;
use softrdma_scsi::{Disk, Nexus};
use softrdma_service::{ArmedBell, Log};

use crate::access::Visitor;
use crate::catalog::{self, Catalog, Served};
use crate::session::Refusal;
use crate::{Config, Counters, TargetConfig};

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
    pub refused_logins: AtomicU64,
    /// Replaced only under `taken`, so that no login slips past a change.
    catalog: Mutex<Arc<Catalog>>,
    taken: Mutex<BTreeMap<u16, Occupant>>,
    vacated: Condvar,
}

struct Occupant {
    orders: Arc<Orders>,
    session: Option<Admission>,
    /// Until it has logged in to the disks.
    stranger_since: Option<Instant>,
}

struct Admission {
    visitor: Visitor,
    isid: [u8; 6],
    since: Instant,
    status: SessionStatus,
}

#[derive(Clone, Debug)]
pub struct SessionStatus {
    pub target: Name,
    pub initiator: Name,
    pub chap_user: Option<String>,
    pub peer: SocketAddr,
    pub is_rdma: bool,
    pub age: Duration,
    pub counters: Arc<Counters>,
}

/// What a session has of its target.
pub struct Seat {
    pub nexus: Nexus,
    pub served: Arc<Served>,
    pub counters: Arc<Counters>,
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
    #[error("its target is no longer served")]
    TargetRemoved,
    #[error("its target no longer admits it")]
    Barred,
}

impl Orders {
    fn evict(&self, why: Eviction) {
        self.eviction.get_or_init(|| why);
        self.bell.ring();
    }
}

impl ConnectionSlots {
    pub fn new(config: Config) -> Arc<Self> {
        let (log, leased, refused_logins, catalog, taken, vacated) = Default::default();
        Arc::new(Self { config, log, leased, refused_logins, catalog, taken, vacated })
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        lock(&self.catalog).clone()
    }

    /// Serves these in place of the earlier ones, and ends the sessions that they do not keep. A disk
    /// that goes is flushed, and that is all that can fail. One call must end before the next.
    pub fn serve(&self, targets: &[TargetConfig]) -> io::Result<()> {
        let old = self.catalog();
        let new = Arc::new(catalog::succeed(&old, targets));
        {
            let taken = self.taken.lock().unwrap();
            *lock(&self.catalog) = new.clone();
            for Occupant { orders, session, .. } in taken.values() {
                match session.as_ref().map(|it| (new.get(&it.status.target), &it.visitor)) {
                    Some((None, _)) => orders.evict(Eviction::TargetRemoved),
                    Some((Some(entry), visitor)) if !entry.access.keeps(visitor) => {
                        orders.evict(Eviction::Barred);
                    }
                    _ => {}
                }
            }
        }
        let (mut removed, none) = (Vec::new(), BTreeMap::new());
        for (name, entry) in old.iter() {
            let wanted = targets.iter().find(|it| it.name == *name).map_or(&none, |it| &it.disks);
            removed.extend(entry.served.disks.keep_only(wanted));
        }
        let flushed = Disk::flush_all(&removed);
        targets.iter().for_each(|it| new[&it.name].served.disks.add(&it.disks));
        flushed
    }

    pub fn sessions(&self) -> Vec<SessionStatus> {
        let taken = self.taken.lock().unwrap();
        let sessions = taken.values().flat_map(|occupant| &occupant.session);
        sessions.map(|it| SessionStatus { age: it.since.elapsed(), ..it.status.clone() }).collect()
    }

    pub fn take(self: &Arc<Self>, peer: SocketAddr) -> io::Result<Arc<ConnectionSlot>> {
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
        Ok(Arc::new(ConnectionSlot { number, peer, orders, slots: Arc::clone(self) }))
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
    pub peer: SocketAddr,
    pub orders: Arc<Orders>,
    pub slots: Arc<ConnectionSlots>,
}

impl ConnectionSlot {
    /// Starts a session, in place of any with this name and ISID (6.3.5), if there is room.
    pub fn log_in(
        &self,
        target: &Name,
        visitor: &Visitor,
        isid: [u8; 6],
        is_rdma: bool,
    ) -> Result<Seat, Refusal> {
        let mut taken = self.slots.taken.lock().unwrap();
        let catalog = self.slots.catalog();
        let entry = catalog.get(target).filter(|entry| entry.access.admits(visitor));
        let served = entry.ok_or(Refusal::Reloaded)?.served.clone();
        let is_same = |it: &mut Admission| {
            (&it.status.target, &it.visitor.name, it.isid) == (target, &visitor.name, isid)
        };
        for old in taken.values_mut() {
            if old.session.take_if(is_same).is_some() {
                old.orders.evict(Eviction::Reinstated);
            }
        }
        let sessions = taken.values().filter(|other| other.session.is_some()).count();
        let has_room = sessions < self.slots.config.max_sessions;
        let occupant = taken.get_mut(&self.number).filter(|_| has_room);
        let occupant = occupant.ok_or(Refusal::TooManySessions)?;
        let counters = Arc::<Counters>::default();
        let status = SessionStatus {
            target: target.clone(),
            initiator: visitor.name.clone(),
            chap_user: visitor.proven.as_ref().map(|it| it.user.clone()),
            peer: self.peer,
            is_rdma,
            age: Duration::ZERO,
            counters: counters.clone(),
        };
        let session = Admission { visitor: visitor.clone(), isid, since: Instant::now(), status };
        (occupant.session, occupant.stranger_since) = (Some(session), None);
        // Under the lock, so that the disks agree with us on which login came last.
        Ok(Seat { nexus: served.disks.connect(visitor.name.as_str(), isid), served, counters })
    }

    pub fn log_out(&self) {
        self.slots.taken.lock().unwrap().entry(self.number).and_modify(|it| it.session = None);
    }

    /// Ends the other sessions of `target`.
    pub fn evict_others(&self, target: &Name) {
        for (number, other) in self.slots.taken.lock().unwrap().iter() {
            let is_affected = other.session.as_ref().is_some_and(|it| it.status.target == *target);
            if is_affected && *number != self.number {
                other.orders.evict(Eviction::ColdReset);
            }
        }
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.slots.taken.lock().unwrap().remove(&self.number);
        self.slots.vacated.notify_all();
    }
}
