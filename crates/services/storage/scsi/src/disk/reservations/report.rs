//! PERSISTENT RESERVE IN (SPC-4 6.15).

use super::{Persistent, Registration};
use crate::Cdb;
use crate::bytes::{number, push, store_length, terminated};
use crate::disk::TARGET_PORT;

const READ_KEYS: u8 = 0;
const READ_RESERVATION: u8 = 1;
const REPORT_CAPABILITIES: u8 = 2;

impl Persistent {
    pub fn report(&self, cdb: &Cdb, can_save: bool) -> Vec<u8> {
        let mut data = Vec::new();
        push(&mut data, 4, self.generation.into());
        push(&mut data, 4, 0);
        match cdb.0[1] {
            READ_KEYS => self.registrations.iter().for_each(|entry| push(&mut data, 8, entry.key)),
            READ_RESERVATION => {
                if let Some((reservation, key)) = self.reservation.as_ref().zip(self.holder_key()) {
                    push(&mut data, 8, key);
                    data.extend([0, 0, 0, 0, 0, reservation.kind.0, 0, 0]);
                }
            }
            // CRH and ATP_C; then TMV, and that Write Exclusive allows MODE SENSE; then all six types.
            REPORT_CAPABILITIES => {
                return vec![
                    0,
                    8,
                    0x14 | u8::from(can_save),
                    0xb0 | u8::from(self.survives_restart),
                    0xea,
                    0x01,
                    0,
                    0,
                ];
            }
            _ => self.registrations.iter().for_each(|entry| data.extend(self.full_status(entry))),
        }
        store_length(&mut data, 4..8, 8);
        data
    }

    fn full_status(&self, Registration { port, key }: &Registration) -> Vec<u8> {
        let held = self.held_by(port);
        let mut data = key.to_be_bytes().to_vec();
        data.extend([0, 0, 0, 0, held.is_some().into(), held.map_or(0, |kind| kind.0), 0, 0, 0, 0]);
        data.extend(TARGET_PORT.to_be_bytes());
        // A length, then the TransportID of an iSCSI initiator port (SPC-4 7.6.4.6).
        data.extend([0, 0, 0, 0, 0x45, 0, 0, 0]);
        data.extend(terminated(&format!("{},i,{:#014x}", port.name, number(&port.isid))));
        store_length(&mut data, 20..24, 24);
        store_length(&mut data, 26..28, 28);
        data
    }
}
