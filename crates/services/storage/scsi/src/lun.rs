//! Logical unit numbers (SAM-5 4.7).

use std::fmt;

/// The eight bytes that address a logical unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lun(pub [u8; 8]);

const FLAT_SPACE: u16 = 0x4000;

impl Lun {
    /// The largest number that one level of addressing holds.
    pub const MAX: u16 = 0x3fff;

    /// The address of unit `number`: peripheral addressing up to 255, and flat space addressing above.
    pub const fn new(number: u16) -> Option<Self> {
        if number > Self::MAX {
            return None;
        }
        let [high, low] = if number > 0xff { number | FLAT_SPACE } else { number }.to_be_bytes();
        Some(Self([high, low, 0, 0, 0, 0, 0, 0]))
    }

    /// The unit's number, unless the address has several levels or another method.
    pub const fn number(self) -> Option<u16> {
        match self.0 {
            [high @ (0 | 0x40..=0x7f), low, 0, 0, 0, 0, 0, 0] => {
                Some(u16::from_be_bytes([high, low]) & Self::MAX)
            }
            _ => None,
        }
    }
}

impl fmt::Display for Lun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number() {
            Some(number) => number.fmt(f),
            None => write!(f, "{:#018x}", u64::from_be_bytes(self.0)),
        }
    }
}
