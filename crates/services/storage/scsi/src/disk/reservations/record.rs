//! The stored form of reservations that survive a restart. Every later version must read it.
//!
//! A version byte, the disk's identity (8 bytes) and the reservation's type (1; 0 for none). Then
//! for each registration: whether it holds the reservation (1), its key (8), the ISID (6), and the
//! initiator's name after its length (2). Numbers are big-endian.

use std::sync::Arc;

use super::{MAX_REGISTRATIONS, Persistent, Registration, Reservation, Type};
use crate::bytes::{number, push};
use crate::disk::Port;

const VERSION: u8 = 1;

impl Persistent {
    /// Empty if nothing is to survive.
    pub fn record(&self, identity: u64) -> Vec<u8> {
        if !self.survives_restart || self.registrations.is_empty() {
            return Vec::new();
        }
        let mut record = vec![VERSION];
        push(&mut record, 8, identity);
        record.push(self.reservation.as_ref().map_or(0, |reservation| reservation.kind.0));
        for Registration { port, key } in &self.registrations {
            record.push(self.held_by(port).is_some().into());
            push(&mut record, 8, *key);
            record.extend(port.isid);
            push(&mut record, 2, port.name.len() as u64);
            record.extend(port.name.bytes());
        }
        record
    }

    /// None if the record is damaged.
    pub fn restore(mut record: &[u8], identity: u64) -> Option<Self> {
        let mut state = Self::default();
        if record.is_empty() {
            return Some(state);
        }
        let [VERSION, owner @ .., kind] = record.split_off(..10)? else { return None };
        // A copy of an image is another disk, though it may carry the original's attributes.
        if number(owner) != identity {
            return Some(state);
        }
        while !record.is_empty() && state.registrations.len() < MAX_REGISTRATIONS {
            let fixed = record.split_off(..17)?;
            let name = str::from_utf8(record.split_off(..number(&fixed[15..]) as usize)?).ok()?;
            let port = Arc::new(Port { name: name.into(), isid: fixed[9..15].try_into().ok()? });
            let key = number(&fixed[1..9]);
            if key == 0 || state.key_of(&port).is_some() {
                return None;
            }
            if fixed[0] != 0 {
                state.reservation = Some(Reservation::new(Type::new(*kind)?, &port));
            }
            state.registrations.push(Registration { port, key });
        }
        state.survives_restart = true;
        (record.is_empty() && state.reservation.is_some() == (*kind != 0)).then_some(state)
    }
}
