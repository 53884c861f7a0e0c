//! What passes between a queue pair and the congestion control of its path.

use std::time::{Duration, Instant};

/// What has happened to a queue pair's requests since it was last asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Feedback {
    pub sent_packets: u32,
    pub acknowledged_packets: u32,
    pub round_trip: Option<Sample>,
    /// The gravest.
    pub loss: Option<Loss>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sample {
    Exact(Duration),
    /// The packet was sent again meanwhile, for want of an answer.
    AtMost(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// One of a few gaps on a fast path, which are no sign of congestion.
    Stray,
    /// Nothing has been acknowledged since then, which may only mean that the peer is slow.
    Suspected(Instant),
    /// Nor has a tail-loss probe helped.
    Tail(Instant),
    Gap,
    Timeout,
}

/// What a path tells its queue pairs. The default is for a link that loses nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Advice {
    pub probe_timeout: Option<Duration>,
    /// An ACK timeout is at least this long.
    pub least_timeout: Duration,
    /// A round trip costs less than sending a window again, so retries may be selective.
    pub is_fast: bool,
    /// We are looking for the path's limit, so a gap is our own doing.
    pub is_full: bool,
    /// We have found it, and the peer answers. A timeout is then our own doing too.
    pub is_congested: bool,
}
