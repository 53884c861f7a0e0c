//! Sense data (SPC-4 4.5): why a command ended in CHECK CONDITION.

use std::fmt;

use crate::bytes::{field, store};

/// The kind of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SenseKey(pub u8);

impl SenseKey {
    pub const NO_SENSE: Self = Self(0x0);
    pub const RECOVERED_ERROR: Self = Self(0x1);
    pub const NOT_READY: Self = Self(0x2);
    pub const MEDIUM_ERROR: Self = Self(0x3);
    pub const HARDWARE_ERROR: Self = Self(0x4);
    pub const ILLEGAL_REQUEST: Self = Self(0x5);
    pub const UNIT_ATTENTION: Self = Self(0x6);
    pub const DATA_PROTECT: Self = Self(0x7);
    pub const ABORTED_COMMAND: Self = Self(0xb);
    pub const MISCOMPARE: Self = Self(0xe);
}

impl fmt::Display for SenseKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::NO_SENSE => "no sense",
            Self::RECOVERED_ERROR => "recovered error",
            Self::NOT_READY => "not ready",
            Self::MEDIUM_ERROR => "medium error",
            Self::HARDWARE_ERROR => "hardware error",
            Self::ILLEGAL_REQUEST => "illegal request",
            Self::UNIT_ATTENTION => "unit attention",
            Self::DATA_PROTECT => "data protect",
            Self::ABORTED_COMMAND => "aborted command",
            Self::MISCOMPARE => "miscompare",
            Self(other) => return write!(f, "sense key {other:#x}"),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sense {
    pub key: SenseKey,
    /// The additional sense code, and its qualifier in the low byte.
    pub code: u16,
    /// The block of a medium error, or the offset of a miscompare.
    pub information: Option<u64>,
    /// The sense key specific bytes, which point at a refused field. Valid if their first bit is set.
    specific: [u8; 3],
}

macro_rules! conditions {
    ($($name:ident = $key:ident $code:literal $text:literal,)*) => {
        impl Sense {
            $(pub const $name: Self = Self::new(SenseKey::$key, $code);)*

            fn meaning(&self) -> Option<&'static str> {
                match self.code {
                    $($code => Some($text),)*
                    _ => None,
                }
            }
        }
    };
}

conditions! {
    NONE = NO_SENSE 0x0000 "no further information",
    WRITE_ERROR = MEDIUM_ERROR 0x0c00 "write error",
    READ_ERROR = MEDIUM_ERROR 0x1100 "unrecovered read error",
    INVALID_FIELD_IN_COMMAND_UNIT = ILLEGAL_REQUEST 0x0e03 "the transfer does not match the command",
    PARAMETER_LIST_LENGTH = ILLEGAL_REQUEST 0x1a00 "wrong parameter list length",
    INVALID_OPCODE = ILLEGAL_REQUEST 0x2000 "unsupported command",
    LBA_OUT_OF_RANGE = ILLEGAL_REQUEST 0x2100 "block address out of range",
    INVALID_FIELD_IN_CDB = ILLEGAL_REQUEST 0x2400 "invalid field in the command",
    NO_SUCH_UNIT = ILLEGAL_REQUEST 0x2500 "no such logical unit",
    INVALID_FIELD_IN_PARAMETERS = ILLEGAL_REQUEST 0x2600 "invalid field in the parameter list",
    INVALID_RELEASE = ILLEGAL_REQUEST 0x2604 "invalid release of a persistent reservation",
    SAVING_UNSUPPORTED = ILLEGAL_REQUEST 0x3900 "parameters cannot be saved",
    TOO_MANY_REGISTRATIONS = ILLEGAL_REQUEST 0x5504 "no room for another registration",
    WRITE_PROTECTED = DATA_PROTECT 0x2700 "write protected",
    SOFTWARE_WRITE_PROTECTED = DATA_PROTECT 0x2702 "write protected by an initiator",
    OUT_OF_SPACE = DATA_PROTECT 0x2707 "no space left on the target",
    RESET = UNIT_ATTENTION 0x2900 "power on or reset",
    UNIT_RESET = UNIT_ATTENTION 0x2903 "the unit was reset",
    MODE_CHANGED = UNIT_ATTENTION 0x2a01 "mode parameters changed",
    RESERVATIONS_PREEMPTED = UNIT_ATTENTION 0x2a03 "reservations preempted",
    RESERVATIONS_RELEASED = UNIT_ATTENTION 0x2a04 "reservations released",
    REGISTRATIONS_PREEMPTED = UNIT_ATTENTION 0x2a05 "registrations preempted",
    CAPACITY_CHANGED = UNIT_ATTENTION 0x2a09 "the capacity changed",
    LUNS_CHANGED = UNIT_ATTENTION 0x3f0e "the list of logical units changed",
    INTERNAL_FAILURE = HARDWARE_ERROR 0x4400 "internal target failure",
    PROTOCOL_CRC_ERROR = ABORTED_COMMAND 0x4705 "data digest error",
    MISCOMPARE = MISCOMPARE 0x1d00 "the data differs",
}

const VALID: u8 = 0x80;
const IN_CDB: u8 = 0x40;
const BIT_VALID: u8 = 0x08;

impl Sense {
    /// The most bytes that either format gives.
    pub const MAX_LENGTH: usize = 28;

    pub const fn new(key: SenseKey, code: u16) -> Self {
        Self { key, code, information: None, specific: [0; 3] }
    }

    pub const fn at(self, information: u64) -> Self {
        Self { information: Some(information), ..self }
    }

    /// Refuses the CDB's field that starts at this byte and bit (SPC-4 4.5.2.4.2).
    pub const fn bad_cdb_field(byte: u8, bit: u8) -> Self {
        Self { specific: [VALID | IN_CDB | BIT_VALID | bit, 0, byte], ..Self::INVALID_FIELD_IN_CDB }
    }

    /// Refuses the parameter list's field that starts at this byte.
    pub const fn bad_parameter(byte: usize) -> Self {
        Self {
            specific: [VALID, (byte >> 8) as u8, byte as u8],
            ..Self::INVALID_FIELD_IN_PARAMETERS
        }
    }

    /// Whether this is `condition`, whatever the details.
    pub fn is(&self, condition: Self) -> bool {
        (self.key, self.code) == (condition.key, condition.code)
    }

    /// Reads either format.
    pub fn parse(data: &[u8]) -> Option<Self> {
        let new = |key: u8, code: u64| Self::new(SenseKey(key & 0x0f), code as u16);
        match data.first()? & !VALID {
            0x70 | 0x71 => Some(Self {
                information: field(data, 3..7).filter(|_| data[0] & VALID != 0),
                specific: data.get(15..).and_then(<[u8]>::first_chunk).copied().unwrap_or_default(),
                ..new(*data.get(2)?, field(data, 12..14).unwrap_or(0))
            }),
            0x72 | 0x73 => {
                let mut sense = new(*data.get(1)?, field(data, 2..4)?);
                let mut rest = data.get(8..).unwrap_or_default();
                while let [kind, length, tail @ ..] = rest
                    && let Some((body, next)) = tail.split_at_checked(usize::from(*length))
                {
                    match (kind, body) {
                        (0, [VALID, ..]) => sense.information = field(body, 2..10),
                        (2, &[_, _, a, b, c, ..]) => sense.specific = [a, b, c],
                        _ => {}
                    }
                    rest = next;
                }
                Some(sense)
            }
            _ => None,
        }
    }

    /// The fixed format, which has no room for information above 32 bits.
    pub fn fixed_format(&self) -> Vec<u8> {
        let mut data = vec![0; 18];
        (data[0], data[2], data[7]) = (0x70, self.key.0, 10);
        if let Some(information) = self.information.filter(|&value| value <= u32::MAX.into()) {
            data[0] |= VALID;
            store(&mut data[3..7], information);
        }
        store(&mut data[12..14], self.code.into());
        data[15..].copy_from_slice(&self.specific);
        data
    }

    pub fn descriptor_format(&self) -> Vec<u8> {
        let [code, qualifier] = self.code.to_be_bytes();
        let mut data = vec![0x72, self.key.0, code, qualifier, 0, 0, 0, 0];
        if let Some(information) = self.information {
            data.extend([0, 10, VALID, 0]);
            data.extend(information.to_be_bytes());
        }
        if let [a @ VALID..=u8::MAX, b, c] = self.specific {
            data.extend([2, 6, 0, 0, a, b, c, 0]);
        }
        data[7] = data.len() as u8 - 8;
        data
    }
}

impl fmt::Display for Sense {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [code, qualifier] = self.code.to_be_bytes();
        match self.meaning() {
            Some(meaning) => write!(f, "{meaning} ({}, {code:02x}/{qualifier:02x})", self.key),
            None => write!(f, "{} ({code:02x}/{qualifier:02x})", self.key),
        }
    }
}
