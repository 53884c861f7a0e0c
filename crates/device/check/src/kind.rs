//! The kinds of finding and note.

macro_rules! kinds {
    ($($kind:ident = $name:literal, $headline:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Kind {
            $($kind,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];
            /// Each on a line. Joining them at run time makes the optimiser of Rust 1.95 hang.
            pub const NAMES: &str = concat!($("\n  ", $name),*);

            /// What scripts and suppressions call it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }

            pub fn headline(self) -> &'static str {
                match self {
                    $(Self::$kind => $headline,)*
                }
            }
        }
    };
}

kinds! {
    ReceiveQueueDry = "receive-queue-dry", "a receive queue ran dry";
    SendQueueFull = "send-queue-full", "unsignalled requests filled a send queue";
    CqOverrun = "cq-overrun", "completion queue overrun";
    SendBufferChanged = "send-buffer-changed", "a send buffer changed before its completion";
    RegionDeregistered = "region-deregistered", "a memory region was deregistered while in use";
    RegionUnmapped = "region-unmapped", "a memory region was unmapped while in use";
    BadKey = "bad-key", "a request has an invalid key";
    OutOfBounds = "out-of-bounds", "a request is out of bounds";
    AccessDenied = "access-denied", "a request lacks access rights";
    PeerRefused = "peer-refused", "the peer refused a request";
    TooManySges = "too-many-sges", "too many SGEs";
    InvalidRequest = "invalid-request", "a work request is invalid";
    InvalidTransition = "invalid-transition", "invalid QP transition";
    PsnMismatch = "psn-mismatch", "the peers disagree on the first PSN";
    MtuMismatch = "mtu-mismatch", "the peers disagree on the path MTU";
    MtuTooLarge = "mtu-too-large", "the path MTU is above the link's";
    ReadDepthMismatch = "read-depth-mismatch", "the peers disagree on read depth";
    RetryExceeded = "retry-exceeded", "the retry counter was exceeded";
    UnacknowledgedEvents = "unacknowledged-events", "events were never acknowledged";
    Leak = "leak", "objects were leaked";
    UnusedRule = "unused-rule", "a fault rule never struck";
}
