//! Why a verb was refused.

use crate::{QpKind, QpState};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VerbError {
    #[error("there is no such {0}")]
    NoSuch(&'static str),
    #[error("the {0} is still in use")]
    Busy(&'static str),
    #[error("the {0} is full")]
    Full(&'static str),
    #[error("the device has no room for another {0}")]
    Exhausted(&'static str),
    #[error("{what} is {value}, above the limit of {limit}")]
    TooLarge { what: &'static str, value: u64, limit: u64 },
    #[error("{0}")]
    Invalid(&'static str),
    #[error("a queue pair of type {kind:?} cannot {action}")]
    WrongKind { kind: QpKind, action: &'static str },
    #[error("a queue pair in state {state:?} cannot {action}")]
    WrongState { state: QpState, action: &'static str },
    #[error("a queue pair cannot go from {from:?} to {to:?}")]
    Transition { from: QpState, to: QpState },
    #[error("going from {from:?} to {to:?} needs the attribute {name}")]
    MissingAttribute { from: QpState, to: QpState, name: &'static str },
    #[error("going from {from:?} to {to:?} cannot set the attribute {name}")]
    ExtraAttribute { from: QpState, to: QpState, name: &'static str },
}

impl VerbError {
    /// The number of SGEs and its limit, if that is what was too large.
    pub fn excess_of_sges(self) -> Option<(u64, u64)> {
        match self {
            Self::TooLarge { what, value, limit } if what.contains("SGEs") => Some((value, limit)),
            _ => None,
        }
    }

    /// Passes a `value` that is at most `limit`.
    pub fn at_most(
        what: &'static str,
        value: impl Into<u64>,
        limit: impl Into<u64>,
    ) -> Result<(), Self> {
        let (value, limit) = (value.into(), limit.into());
        if value <= limit { Ok(()) } else { Err(Self::TooLarge { what, value, limit }) }
    }
}
