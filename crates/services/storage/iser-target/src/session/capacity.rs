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
const RDMA_BURST_PDUS: usize = 2;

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
        WINDOW * (1 + RDMA_BURST_PDUS) + UNEXPECTED_PDUS + PING_ANSWERS;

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
            Self::Rdma { .. } => (Self::DEFAULT_SEGMENT, Self::DEFAULT_SEGMENT * RDMA_BURST_PDUS),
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

    /// It is 0 if the receives cannot hold even one command with its first burst.
    pub fn window(self, agreed: &Parameters) -> usize {
        let Self::Rdma { receives } = self else { return WINDOW };
        let burst = agreed.first_burst_length.div_ceil(agreed.receive_segment_length) as usize;
        let pdus = if agreed.initial_r2t { 1 } else { 1 + burst };
        (receives.saturating_sub(self.unexpected_pdus() + PING_ANSWERS) / pdus).min(WINDOW)
    }
}

#[cfg(test)]
mod tests {
    use softrdma_iscsi::negotiation::{Negotiation, Role};

    use super::*;

    /// With ImmediateData=Yes an initiator may still put all of its first burst in Data-Out PDUs.
    #[test]
    fn a_command_needs_a_receive_beside_those_of_its_first_burst() {
        let window = |receives| {
            let capacity = Capacity::Rdma { receives };
            let usual = Negotiation::new(Role::Target, capacity.preferences(true)).finish();
            capacity.window(&Parameters { initial_r2t: false, first_burst_length: 16384, ..usual })
        };
        assert_eq!(window(16 + 1 + 30 * 3), 30);
        assert_eq!(window(Capacity::RDMA_RECEIVES), 128);
    }
}
