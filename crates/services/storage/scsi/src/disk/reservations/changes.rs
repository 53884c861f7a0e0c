//! PERSISTENT RESERVE OUT (SPC-4 6.16).

use std::sync::Arc;

use super::{MAX_REGISTRATIONS, Persistent, Registration, Reservation, Type};
use crate::bytes::number;
use crate::disk::Port;
use crate::disk::response::Failure;
use crate::{Cdb, Sense};

const REGISTER: u8 = 0;
const RESERVE: u8 = 1;
const RELEASE: u8 = 2;
const CLEAR: u8 = 3;
const PREEMPT_AND_ABORT: u8 = 5;
const REGISTER_AND_IGNORE: u8 = 6;

const FLAGS_AT: usize = 20;
const APTPL: u8 = 0x01;
const SPEC_I_PT: u8 = 0x08;

/// What a change means for the ports concerned.
#[derive(Default)]
pub struct Effects {
    pub attentions: Vec<(Arc<Port>, Sense)>,
    pub aborted: Vec<Arc<Port>>,
}

impl Persistent {
    /// `list` has [`PARAMETERS`](super::PARAMETERS) bytes. After an error, discard `self`.
    pub(in crate::disk) fn apply(
        &mut self,
        port: &Arc<Port>,
        cdb: &Cdb,
        list: &[u8],
        can_save: bool,
    ) -> Result<Effects, Failure> {
        let (key, action_key, flags) = (number(&list[..8]), number(&list[8..16]), list[FLAGS_AT]);
        let action = cdb.0[1];
        let registers = matches!(action, REGISTER | REGISTER_AND_IGNORE);
        if flags & SPEC_I_PT != 0 || (registers && flags & APTPL != 0 && !can_save) {
            return Err(Sense::bad_parameter(FLAGS_AT).into());
        }
        let may_act = match (action, self.key_of(port)) {
            (REGISTER_AND_IGNORE, _) => true,
            (REGISTER, None) => key == 0,
            (_, own) => own == Some(key),
        };
        if !may_act {
            return Err(Failure::Conflict);
        }

        let kind = Type::new(cdb.0[2]).ok_or(Sense::bad_cdb_field(2, 7));
        let mut change = Change { state: self, port, effects: Effects::default() };
        match action {
            REGISTER | REGISTER_AND_IGNORE => change.register(action_key, flags & APTPL != 0)?,
            RESERVE => change.reserve(kind?)?,
            RELEASE => change.release(kind.ok())?,
            CLEAR => change.clear(),
            _ => change.preempt(action_key, kind, action == PREEMPT_AND_ABORT)?,
        }
        let effects = change.effects;
        if !matches!(action, RESERVE | RELEASE) {
            self.generation = self.generation.wrapping_add(1);
        }
        Ok(effects)
    }
}

struct Change<'a> {
    state: &'a mut Persistent,
    port: &'a Arc<Port>,
    effects: Effects,
}

impl Change<'_> {
    fn tell_other_registrants(&mut self, sense: Sense) {
        let others = self.state.registrations.iter().filter(|entry| entry.port != *self.port);
        self.effects.attentions.extend(others.map(|entry| (entry.port.clone(), sense)));
    }

    /// SPC-4 5.13.7, and 5.13.11.3 for a key of 0.
    fn register(&mut self, key: u64, survives_restart: bool) -> Result<(), Sense> {
        let held = self.state.held_by(self.port);
        let registrations = &mut self.state.registrations;
        match (registrations.iter().position(|entry| entry.port == *self.port), key) {
            (None, 0) => return Ok(()),
            (None, _) if registrations.len() == MAX_REGISTRATIONS => {
                return Err(Sense::TOO_MANY_REGISTRATIONS);
            }
            (None, _) => registrations.push(Registration { port: self.port.clone(), key }),
            (Some(index), 1..) => registrations[index].key = key,
            (Some(index), 0) => {
                registrations.remove(index);
                if held.is_some_and(|kind| !kind.is_held_by_all_registrants())
                    || registrations.is_empty()
                {
                    self.end_reservation();
                }
            }
        }
        self.state.survives_restart = survives_restart;
        Ok(())
    }

    /// SPC-4 5.13.9.
    fn reserve(&mut self, kind: Type) -> Result<(), Failure> {
        self.state.reservation.get_or_insert_with(|| Reservation::new(kind, self.port));
        if self.state.held_by(self.port) == Some(kind) { Ok(()) } else { Err(Failure::Conflict) }
    }

    /// SPC-4 5.13.11.2.
    fn release(&mut self, kind: Option<Type>) -> Result<(), Sense> {
        match self.state.held_by(self.port) {
            None => {}
            held if held == kind => self.end_reservation(),
            Some(_) => return Err(Sense::INVALID_RELEASE),
        }
        Ok(())
    }

    fn end_reservation(&mut self) {
        if self.state.reservation.take().is_some_and(|ended| ended.kind.admits_registrants()) {
            self.tell_other_registrants(Sense::RESERVATIONS_RELEASED);
        }
    }

    /// SPC-4 5.13.11.6.
    fn clear(&mut self) {
        self.tell_other_registrants(Sense::RESERVATIONS_PREEMPTED);
        self.state.registrations.clear();
        self.state.reservation = None;
    }

    /// SPC-4 5.13.11.4 and 5.13.11.5. The type counts only if the reservation changes hands.
    fn preempt(&mut self, key: u64, kind: Result<Type, Sense>, abort: bool) -> Result<(), Failure> {
        let takes_over = self.state.holder_key() == Some(key);
        if key == 0 && !takes_over {
            return Err(Sense::bad_parameter(8).into());
        }
        let is_named = |entry: &Registration| key == 0 || entry.key == key;
        if !self.state.registrations.iter().any(is_named) {
            return Err(Failure::Conflict);
        }
        // Hosts with several paths share a key between them, and the path that asks keeps it.
        let is_victim = |entry: &mut Registration| is_named(entry) && entry.port != *self.port;
        for Registration { port, .. } in self.state.registrations.extract_if(.., is_victim) {
            self.effects.aborted.extend(abort.then(|| port.clone()));
            self.effects.attentions.push((port, Sense::REGISTRATIONS_PREEMPTED));
        }
        if takes_over {
            let kind = kind?;
            let earlier = self.state.reservation.replace(Reservation::new(kind, self.port));
            if earlier.is_some_and(|earlier| earlier.kind != kind) {
                self.tell_other_registrants(Sense::RESERVATIONS_RELEASED);
            }
        }
        Ok(())
    }
}
