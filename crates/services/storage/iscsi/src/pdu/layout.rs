//! Declares a PDU's fields once, for parsing and encoding alike.

use super::{Header, MAX_DATA_LENGTH, Numbering, Residual};
use crate::{CmdSn, Lun, StatSn, TaskTag, TransferTag};

pub(super) const OPCODE_MASK: u8 = 0x3f;

/// A value at byte `at` of a header. One of a single byte takes only the bits of `mask`.
pub(super) trait Field {
    fn read(header: &Header, at: usize, mask: u8) -> Self;
    fn write(&self, header: &mut Header, at: usize, mask: u8);
}

impl Field for u8 {
    fn read(header: &Header, at: usize, mask: u8) -> Self {
        (header[at] & mask) >> mask.trailing_zeros()
    }

    fn write(&self, header: &mut Header, at: usize, mask: u8) {
        header[at] |= (self << mask.trailing_zeros()) & mask;
    }
}

impl<const N: usize> Field for [u8; N] {
    fn read(header: &Header, at: usize, _: u8) -> Self {
        std::array::from_fn(|index| header[at + index])
    }

    fn write(&self, header: &mut Header, at: usize, _: u8) {
        header[at..at + N].copy_from_slice(self);
    }
}

/// Makes a type a field by way of one that already is.
macro_rules! field_by {
    ($($name:ty: $from_raw:expr, $to_raw:expr;)*) => {$(
        impl $crate::pdu::layout::Field for $name {
            fn read(header: &$crate::pdu::Header, at: usize, mask: u8) -> Self {
                $from_raw($crate::pdu::layout::Field::read(header, at, mask))
            }

            fn write(&self, header: &mut $crate::pdu::Header, at: usize, mask: u8) {
                $crate::pdu::layout::Field::write(&$to_raw(*self), header, at, mask);
            }
        }
    )*};
}
pub(super) use field_by;

field_by! {
    bool: |bit: u8| bit != 0, u8::from;
    u16: u16::from_be_bytes, u16::to_be_bytes;
    u32: u32::from_be_bytes, u32::to_be_bytes;
    CmdSn: CmdSn, |CmdSn(raw)| raw;
    StatSn: StatSn, |StatSn(raw)| raw;
    TaskTag: TaskTag, |TaskTag(raw)| raw;
    TransferTag: TransferTag, |TransferTag(raw)| raw;
    Lun: Lun, |Lun(raw)| raw;
}

impl Field for Numbering {
    fn read(header: &Header, at: usize, mask: u8) -> Self {
        Self {
            stat_sn: Field::read(header, at, mask),
            exp_cmd_sn: Field::read(header, at + 4, mask),
            max_cmd_sn: Field::read(header, at + 8, mask),
        }
    }

    fn write(&self, header: &mut Header, at: usize, mask: u8) {
        self.stat_sn.write(header, at, mask);
        self.exp_cmd_sn.write(header, at + 4, mask);
        self.max_cmd_sn.write(header, at + 8, mask);
    }
}

const OVERFLOW: u8 = 0x04;
const UNDERFLOW: u8 = 0x02;

/// The count is at `at`, and its two flags are in byte 1.
impl Field for Residual {
    fn read(header: &Header, at: usize, mask: u8) -> Self {
        let count = u32::read(header, at, mask);
        match header[1] & (OVERFLOW | UNDERFLOW) {
            0 => Self::None,
            OVERFLOW => Self::Overflow(count),
            _ => Self::Underflow(count),
        }
    }

    fn write(&self, header: &mut Header, at: usize, mask: u8) {
        let (flag, count) = match *self {
            Self::None => (0, 0),
            Self::Overflow(count) => (OVERFLOW, count),
            Self::Underflow(count) => (UNDERFLOW, count),
        };
        header[1] |= flag;
        count.write(header, at, mask);
    }
}

pub(super) fn start(first_bytes: [u8; 2], data_length: usize) -> Header {
    debug_assert!(data_length <= MAX_DATA_LENGTH);
    let mut header = [0; _];
    header[..2].copy_from_slice(&first_bytes);
    header[5..8].copy_from_slice(&(data_length as u32).to_be_bytes()[1..]);
    header
}

/// Declares the PDUs of one direction, and an enum of them. After a PDU's name come the bits that are
/// always set in its first two bytes. After a field's type come its offset, and perhaps a mask.
macro_rules! pdus {
    (
        $(#[$family_doc:meta])*
        $family:ident:
        $(
            $(#[$doc:meta])*
            $name:ident [$opcode:literal, $flags:literal] {
                $($(#[$field_doc:meta])* $field:ident: $kind:ty = $at:literal $(& $mask:literal)?,)*
            }
        )*
    ) => {
        $(#[$family_doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $family {
            $($name($name),)*
        }

        impl $family {
            pub fn parse(header: &super::Header) -> Result<Self, super::UnknownOpcode> {
                use super::layout::{Field, OPCODE_MASK};
                let opcode = header[0] & OPCODE_MASK;
                $(if opcode == $opcode & OPCODE_MASK {
                    return Ok(Self::$name($name {
                        $($field: Field::read(header, $at, u8::MAX $(& $mask)?),)*
                    }));
                })*
                Err(super::UnknownOpcode(opcode))
            }

            /// The header, for a data segment of `data_length` bytes and no additional headers.
            pub fn encode(&self, data_length: usize) -> super::Header {
                match self {
                    $(Self::$name(pdu) => pdu.encode(data_length),)*
                }
            }
        }

        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name {
                $($(#[$field_doc])* pub $field: $kind,)*
            }

            impl $name {
                /// The header, for a data segment of `data_length` bytes and no additional headers.
                pub fn encode(&self, data_length: usize) -> super::Header {
                    use super::layout::Field;
                    let mut header = super::layout::start([$opcode, $flags], data_length);
                    $(self.$field.write(&mut header, $at, u8::MAX $(& $mask)?);)*
                    header
                }
            }

            impl From<$name> for $family {
                fn from(pdu: $name) -> Self {
                    Self::$name(pdu)
                }
            }
        )*
    };
}
pub(super) use pdus;
