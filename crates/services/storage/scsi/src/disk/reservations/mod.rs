//! Who may use a unit: plain reservations (SPC-2 5.5.2) and persistent ones (SPC-4 5.13).

mod changes;
mod record;
mod report;

use std::sync::Arc;

use super::Port;
use super::response::Failure;

/// The length of PERSISTENT RESERVE OUT's parameter list.
pub const PARAMETERS: usize = 24;
const MAX_REGISTRATIONS: usize = 128;

/// What a command needs, and so which reservations of others stop it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Free,
    /// Only a plain reservation stops it.
    Status,
    /// A plain reservation stops it, even for its holder (SPC-2 5.5.1).
    Persistent,
    Read,
    Write,
}

pub struct Reservations {
    pub plain: Option<Arc<Port>>,
    pub persistent: Persistent,
}

impl Reservations {
    pub fn allow(&self, port: &Port, access: Access) -> bool {
        match (access, &self.plain, &self.persistent.reservation) {
            (Access::Free, ..) => true,
            (_, Some(holder), _) => **holder == *port && access != Access::Persistent,
            (Access::Status | Access::Persistent, ..) | (.., None) => true,
            (Access::Read, _, Some(reservation)) if !reservation.kind.excludes_readers() => true,
            (Access::Read | Access::Write, ..) => self.persistent.admits(port),
        }
    }

    /// RESERVE or RELEASE.
    pub fn set_plain(&mut self, port: &Arc<Port>, reserve: bool) -> Result<(), Failure> {
        if !self.persistent.registrations.is_empty() {
            // SPC-4 5.13.3: for one who has access already, it succeeds and does nothing.
            return if self.persistent.admits(port) { Ok(()) } else { Err(Failure::Conflict) };
        }
        if !reserve {
            self.end_plain(port);
        } else if self.plain.get_or_insert_with(|| port.clone()) != port {
            return Err(Failure::Conflict);
        }
        Ok(())
    }

    pub fn end_plain(&mut self, port: &Port) {
        self.plain.take_if(|holder| **holder == *port);
    }
}

/// The type of a persistent reservation (SPC-4 6.15.3.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Type(u8);

impl Type {
    /// From a byte that has the scope too, which must be the whole unit.
    fn new(byte: u8) -> Option<Self> {
        matches!(byte, 1 | 3 | 5..=8).then_some(Self(byte))
    }

    fn excludes_readers(self) -> bool {
        matches!(self.0, 3 | 6 | 8)
    }

    fn admits_registrants(self) -> bool {
        self.0 >= 5
    }

    fn is_held_by_all_registrants(self) -> bool {
        self.0 >= 7
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Registration {
    port: Arc<Port>,
    /// Never 0.
    key: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Reservation {
    kind: Type,
    /// None if every registrant holds it.
    holder: Option<Arc<Port>>,
}

impl Reservation {
    fn new(kind: Type, port: &Arc<Port>) -> Self {
        Self { kind, holder: (!kind.is_held_by_all_registrants()).then(|| port.clone()) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Persistent {
    generation: u32,
    registrations: Vec<Registration>,
    /// Its holder is always registered.
    reservation: Option<Reservation>,
    /// APTPL.
    survives_restart: bool,
}

impl Persistent {
    fn key_of(&self, port: &Port) -> Option<u64> {
        self.registrations.iter().find(|entry| *entry.port == *port).map(|entry| entry.key)
    }

    /// The reservation's type, if `port` holds it.
    fn held_by(&self, port: &Port) -> Option<Type> {
        let reservation = self.reservation.as_ref()?;
        let holds = reservation
            .holder
            .as_deref()
            .map_or_else(|| self.key_of(port).is_some(), |holder| holder == port);
        holds.then_some(reservation.kind)
    }

    /// Whether there is a reservation, and it lets `port` write.
    fn admits(&self, port: &Port) -> bool {
        match &self.reservation {
            Some(reservation) if reservation.kind.admits_registrants() => {
                self.key_of(port).is_some()
            }
            _ => self.held_by(port).is_some(),
        }
    }

    /// 0 if every registrant holds the reservation.
    fn holder_key(&self) -> Option<u64> {
        let holder = self.reservation.as_ref()?.holder.as_deref();
        Some(holder.and_then(|holder| self.key_of(holder)).unwrap_or(0))
    }
}
