//! What a mover can take, and what follows for the login and the command window.

use softrdma_iscsi::negotiation::{Parameters, Preferences};
use softrdma_scsi::MAX_TRANSFER;

const WINDOW: usize = 128;
const UNEXPECTED_PDUS: usize = 16;
/// The answer to our ping needs a receive too.
const PING_ANSWERS: usize = 1;
const STREAM_SEGMENT: usize = 256 << 10;
const STREAM_FIRST_BURST: usize = 64 << 10;
/// Each PDU of a first burst takes a receive, and past two an RDMA read is cheaper.
const RDMA_PDUS_PER_COMMAND: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    Stream,
    /// Every PDU that the initiator may send must find one of these (RFC 7145 8.1.1).
    Rdma {
        receives: usize,
    },
}

impl Capacity {
    /// The longest data segment during a login (13.12), and always over RDMA.
    pub const DEFAULT_SEGMENT: usize = 8192;
    /// Enough for the full window.
    pub const RDMA_RECEIVES: usize =
        WINDOW * RDMA_PDUS_PER_COMMAND + UNEXPECTED_PDUS + PING_ANSWERS;

    pub fn is_rdma(self) -> bool {
        self != Self::Stream
    }

    /// How many requests may be outstanding outside the command window.
    pub fn unexpected_pdus(self) -> usize {
        match self {
            Self::Stream => UNEXPECTED_PDUS,
            Self::Rdma { receives } => (receives / 4).clamp(2, UNEXPECTED_PDUS),
        }
    }

    pub fn preferences(self, unsolicited_data: bool) -> Preferences {
        let (segment, first_burst) = match self {
            Self::Stream => (STREAM_SEGMENT, STREAM_FIRST_BURST),
            Self::Rdma { .. } => {
                (Self::DEFAULT_SEGMENT, Self::DEFAULT_SEGMENT * RDMA_PDUS_PER_COMMAND)
            }
        };
        Preferences {
            rdma: self.is_rdma(),
            digests: true,
            initial_r2t: !unsolicited_data,
            immediate_data: unsolicited_data,
            max_burst_length: MAX_TRANSFER as u32,
            first_burst_length: first_burst as u32,
            max_outstanding_r2t: 1,
            receive_segment_length: segment as u32,
            send_segment_length: segment as u32,
            unexpected_pdus: self.unexpected_pdus() as u32,
        }
    }

    pub fn window(self, agreed: &Parameters) -> usize {
        let Self::Rdma { receives } = self else { return WINDOW };
        let burst = agreed.first_burst_length.div_ceil(agreed.receive_segment_length) as usize;
        let pdus = if agreed.initial_r2t { 1 } else { burst + usize::from(!agreed.immediate_data) };
        (receives.saturating_sub(self.unexpected_pdus() + PING_ANSWERS) / pdus).clamp(1, WINDOW)
    }
}
