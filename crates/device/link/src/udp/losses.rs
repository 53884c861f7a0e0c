//! What the link has lost, other than the packets that it could not read.

use std::os::fd::AsFd;

use softrdma_host::dropped_by_kernel;
use softrdma_os::PrivateFd;
use softrdma_wire::{Psn, Qpn};

use super::{Receiver, UdpLink};

#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    pub to_faults: u64,
    /// The kernel would not take them.
    pub unsent: u64,
    /// Datagrams that found a receiving socket full.
    pub overflows: u64,
}

/// Zero if the kernel will not say.
pub(super) fn overflows_ever(socket: &PrivateFd) -> u32 {
    dropped_by_kernel(socket.as_fd()).unwrap_or(0)
}

impl Receiver {
    pub(super) fn overflows(&self) -> u64 {
        overflows_ever(&self.socket).wrapping_sub(self.earlier_overflows).into()
    }
}

impl UdpLink {
    pub fn losses(&self) -> Losses {
        let open: u64 = self.receivers.iter().map(Receiver::overflows).sum();
        let overflows = self.losses.overflows + open;
        Losses { overflows, unsent: self.outbox.unsent, ..self.losses }
    }
}

impl Losses {
    #[cold]
    pub(super) fn count_fault(&mut self, qpn: Qpn, psn: Psn) {
        self.to_faults += 1;
        let psn = psn.get();
        tracing::debug!("dropped PSN {psn} to QP {qpn}: a packet fault");
    }
}
