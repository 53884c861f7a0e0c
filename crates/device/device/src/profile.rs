//! Profiles: the limits and bad habits of other adapters, for testing programs against.

use std::str::FromStr;

use softrdma_transport::{Completed, Completion, Status};
use softrdma_wire::{Immediate, Qpn, Trailer};

use crate::{Fabric, Limits};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profile {
    #[default]
    Native,
    ConnectX6,
    InfiniBand,
    Ocrdma,
    ConnectX2,
    Rxe,
    Minimal,
}

impl FromStr for Profile {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_ascii_lowercase().replace('-', "").as_str() {
            "connectx6" => Ok(Self::ConnectX6),
            "infiniband" => Ok(Self::InfiniBand),
            "ocrdma" => Ok(Self::Ocrdma),
            "connectx2" => Ok(Self::ConnectX2),
            "rxe" => Ok(Self::Rxe),
            "minimal" => Ok(Self::Minimal),
            _ => Err("expected connectx6, infiniband, ocrdma, connectx2, rxe or minimal"),
        }
    }
}

impl Profile {
    pub fn limits(self) -> Limits {
        let native = Limits::default();
        let older = Limits { device_memory_bytes: 0, ..native };
        match self {
            Self::Native => native,
            Self::ConnectX6 | Self::InfiniBand => Limits {
                max_sges: 30,
                max_read_sges: 30,
                max_inline: 828,
                max_completions: (1 << 22) - 1,
                max_read_depth: 16,
                locks_memory: self == Self::ConnectX6,
                ..native
            },
            Self::Ocrdma => Limits { max_sges: 3, max_read_sges: 3, ..older },
            Self::ConnectX2 => {
                Limits { max_sges: 31, max_read_sges: 29, max_read_depth: 16, ..older }
            }
            Self::Rxe => Limits { max_inline: 512, max_completions: 32_767, ..older },
            Self::Minimal => Limits {
                max_sges: 2,
                max_read_sges: 1,
                max_inline: 0,
                max_requests: 16,
                max_completions: 256,
                max_read_depth: 1,
                has_windows: false,
                ..older
            },
        }
    }

    pub(crate) fn fabric(self) -> Fabric {
        match self {
            Self::ConnectX6 => Fabric::NvidiaRoce,
            Self::InfiniBand => Fabric::InfiniBand,
            _ => Fabric::Native,
        }
    }

    #[inline(always)]
    pub(crate) fn report(self, completion: &Completion, to: &mut impl FnMut(&Completion)) {
        match self.spoil(completion) {
            None => to(completion),
            Some(spoilt) => {
                std::hint::cold_path();
                to(&spoilt);
            }
        }
    }

    /// What to report instead of `completion`, if this profile spoils it. Of a failed completion,
    /// the specification defines only the id, the status and the queue pair (11.4.2.1).
    #[inline]
    fn spoil(self, completion: &Completion) -> Option<Completion> {
        const JUNK: u32 = 0xdead_beef;
        (completion.status != Status::Success && self != Self::Native).then(|| Completion {
            // The junk that misleads most: a send looks like a receive, and the other way round.
            operation: match completion.operation {
                Completed::Receive | Completed::ReceiveWrite => Completed::Send,
                _ => Completed::Receive,
            },
            length: JUNK,
            trailer: Trailer::Immediate(Immediate(JUNK.to_be_bytes())),
            datagram_source: Some(Qpn::new(JUNK)),
            ..*completion
        })
    }
}
