//! What a command moves, and how it ends.

use std::fmt;

/// The status byte (SAM-5 5.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u8);

impl Status {
    pub const GOOD: Self = Self(0x00);
    pub const CHECK_CONDITION: Self = Self(0x02);
    pub const CONDITION_MET: Self = Self(0x04);
    pub const BUSY: Self = Self(0x08);
    pub const RESERVATION_CONFLICT: Self = Self(0x18);
    pub const TASK_SET_FULL: Self = Self(0x28);
    pub const TASK_ABORTED: Self = Self(0x40);
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::GOOD => "good",
            Self::CHECK_CONDITION => "check condition",
            Self::CONDITION_MET => "condition met",
            Self::BUSY => "busy",
            Self::RESERVATION_CONFLICT => "reservation conflict",
            Self::TASK_SET_FULL => "task set full",
            Self::TASK_ABORTED => "task aborted",
            Self(other) => return write!(f, "status {other:#04x}"),
        })
    }
}

/// A command's data in bytes, seen from the initiator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    None,
    /// From the target.
    In(usize),
    /// To the target.
    Out(usize),
}

impl Transfer {
    pub const fn bytes(self) -> usize {
        match self {
            Self::None => 0,
            Self::In(bytes) | Self::Out(bytes) => bytes,
        }
    }
}

/// How a command's data compares with what its initiator expected (RFC 7143 11.4.5).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Residual {
    #[default]
    None,
    /// This many of the expected bytes did not move.
    Underflow(u32),
    /// The command had this many bytes more than expected.
    Overflow(u32),
}

impl Residual {
    pub fn between(expected: usize, actual: usize) -> Self {
        let difference = u32::try_from(expected.abs_diff(actual)).unwrap_or(u32::MAX);
        match actual.cmp(&expected) {
            std::cmp::Ordering::Less => Self::Underflow(difference),
            std::cmp::Ordering::Equal => Self::None,
            std::cmp::Ordering::Greater => Self::Overflow(difference),
        }
    }
}
