//! What an interface has carried, and what it has dropped and why.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! counters {
    ($($variant:ident $name:literal $meaning:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $(#[doc = $meaning] $variant,)*
        }

        impl Counter {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// That of a reason for dropping starts with `dropped_`.
            pub fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }

            pub fn meaning(self) -> &'static str {
                [$($meaning,)*][self as usize]
            }
        }
    };
}

counters! {
    SentDatagram "sent_datagram" "Frames sent as datagrams",
    SentConnected "sent_connected" "Frames sent over connections",
    ReceivedDatagram "received_datagram" "Frames received as datagrams",
    ReceivedConnected "received_connected" "Frames received over connections",
    Fragmented "packets_fragmented" "Packets that were split to fit their path",
    Opened "connections_opened" "Connections that were established",
    Closed "connections_closed" "Established connections that have ended",
    Malformed "dropped_malformed" "Frames and packets that could not be parsed",
    UnknownType "dropped_unknown_type" "Frames that hold neither IPv4, IPv6 nor ARP",
    AddressConflict "dropped_address_conflict" "Claims by another node to an address of this interface",
    TooBig "dropped_too_big" "Packets that neither fit their path nor could be split",
    NoRoute "dropped_no_route" "Packets that had no next hop, or whose next hop the device cannot reach",
    RoutingLoop "dropped_routing_loop" "The device's own packets, routed into the interface",
    Unresolved "dropped_unresolved" "Packets for a neighbour that did not answer",
    UnresolvedOverflow "dropped_unresolved_overflow" "Packets past the queue of an unresolved neighbour",
    Evicted "dropped_neighbour_evicted" "Packets of a neighbour that lost its place in a full table",
    DiscoveryOverflow "dropped_discovery_overflow" "ARP and neighbour discovery messages past their queue",
    Stalled "dropped_stalled" "Packets past the queue of a connection that makes no progress",
    Unacknowledged "dropped_unacknowledged" "Frames that were under way when their connection ended",
    HostRefused "dropped_by_host" "Packets that the kernel would not take, as when the interface is down",
    NoMemory "dropped_no_memory" "Frames for which there was no buffer",
}

/// Any thread may read them.
#[derive(Debug, Default)]
pub struct Counters([AtomicU64; Counter::ALL.len()]);

impl Counters {
    pub fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize].load(Relaxed)
    }

    pub(crate) fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub(crate) fn add(&self, counter: Counter, amount: usize) {
        self.0[counter as usize].fetch_add(amount as u64, Relaxed);
    }
}

/// `name=value` for each, on one line.
impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = Counter::ALL.iter().map(|it| format!("{}={}", it.name(), self.get(*it)));
        f.write_str(&pairs.collect::<Vec<_>>().join(" "))
    }
}
