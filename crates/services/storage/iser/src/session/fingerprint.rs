//! What must still hold after a new login for commands that were made before it to mean the same.

use softrdma::Device;
use softrdma_scsi::{Capacity, Cdb, SerialNumber};

use crate::blocks::Geometry;
use crate::command::Command;
use crate::{Error, Result};

pub struct Fingerprint {
    pub geometry: Geometry,
    pub serial_number: Option<SerialNumber>,
}

/// In the order in which they are made.
#[derive(Clone, Copy)]
pub enum Check {
    Shape,
    Identity,
}

impl Fingerprint {
    pub fn command(&self, check: Check, device: &Device) -> Result<Command> {
        let (cdb, length) = match check {
            Check::Shape => (Cdb::read_capacity(), Capacity::LENGTH as usize),
            Check::Identity => {
                let length = SerialNumber::LENGTH;
                (Cdb::inquiry_page(SerialNumber::PAGE, length), length.into())
            }
        };
        Command::asking(device, self.geometry.lun, cdb, length)
    }

    /// Gives the check that follows, if any.
    pub fn judge(&self, check: Check, reply: &[u8]) -> Result<Option<Check>> {
        let Geometry { size, block_size, .. } = self.geometry;
        let fits = |now: Capacity| {
            u64::from(now.block_size) == block_size && now.blocks >= size / block_size
        };
        let change = match check {
            Check::Shape if Capacity::parse(reply).is_some_and(fits) => {
                return Ok(self.serial_number.is_some().then_some(Check::Identity));
            }
            Check::Shape => "a smaller disk, or another block size",
            Check::Identity if SerialNumber::parse(reply) == self.serial_number => return Ok(None),
            Check::Identity => "another disk: its serial number differs",
        };
        Err(Error::other(format_args!("the target came back with {change}")))
    }
}
