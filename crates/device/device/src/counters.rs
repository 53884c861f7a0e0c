//! What queue pairs and links count. The fields' names are those of `softrdma top --json` and of the
//! Prometheus labels, and so must not change.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use softrdma_wire::{Nak, Syndrome};

/// Each count with its name.
pub type Named = Vec<(&'static str, u64)>;

macro_rules! counts {
    ($(#[$about:meta])* $name:ident { $($(#[$meaning:meta])* $field:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct $name {
            $($(#[$meaning])* pub $field: u64,)*
        }

        impl $name {
            pub fn named(&self) -> Named {
                vec![$((stringify!($field), self.$field),)*]
            }
        }

        impl AddAssign for $name {
            #[inline]
            fn add_assign(&mut self, more: Self) {
                $(self.$field = self.$field.wrapping_add(more.$field);)*
            }
        }
    };
}

counts! {
    /// One direction. The local link counts the packets that UDP would have taken.
    Traffic {
        /// Of payload.
        bytes,
        packets,
    }
}

counts! {
    /// How often a requester went back, by cause.
    Retries { timeout, sequence, receiver_not_ready, }
}

counts! {
    Naks { sequence, receiver_not_ready, invalid_request, remote_access, remote_operation, }
}

counts! {
    /// RoCEv2's answer to packets with ECN's mark.
    Congestion { notifications_sent, notifications_received, }
}

counts! {
    /// What an unreliable queue pair could not take.
    QpDrops { no_receive, refused, }
}

counts! {
    /// What was lost outside the queue pairs.
    LinkDrops {
        malformed,
        bad_crc,
        no_such_qp,
        not_admitted,
        /// As the kernel counts them: a joined GSO batch is one.
        socket_overflow,
        fault,
        port_down,
        send_failed,
        peer_gone,
        peer_stalled,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub sent: Traffic,
    pub received: Traffic,
    pub retries: Retries,
    pub naks_sent: Naks,
    pub naks_received: Naks,
    pub drops: QpDrops,
    pub congestion: Congestion,
}

impl AddAssign for Counters {
    fn add_assign(&mut self, more: Self) {
        self.sent += more.sent;
        self.received += more.received;
        self.retries += more.retries;
        self.naks_sent += more.naks_sent;
        self.naks_received += more.naks_received;
        self.drops += more.drops;
        self.congestion += more.congestion;
    }
}

impl Traffic {
    #[inline]
    pub(crate) fn count(&mut self, bytes: u32, packets: u32) {
        *self += Self { bytes: bytes.into(), packets: packets.into() };
    }
}

impl Naks {
    pub(crate) fn count(&mut self, syndrome: Syndrome) {
        *match syndrome {
            Syndrome::Ack { .. } => return,
            Syndrome::ReceiverNotReady(_) => &mut self.receiver_not_ready,
            Syndrome::Nak(Nak::Sequence) => &mut self.sequence,
            Syndrome::Nak(Nak::InvalidRequest) => &mut self.invalid_request,
            Syndrome::Nak(Nak::RemoteAccess) => &mut self.remote_access,
            Syndrome::Nak(Nak::RemoteOperation) => &mut self.remote_operation,
        } += 1;
    }
}
