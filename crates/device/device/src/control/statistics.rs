//! An open device at one moment.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::counters::{Counters, LinkDrops, Named};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Statistics {
    /// Since the device was opened.
    pub age: Duration,
    pub is_port_down: bool,
    pub has_packet_faults: bool,
    /// Those of destroyed queue pairs too.
    pub counters: Counters,
    pub link_drops: LinkDrops,
    /// Oldest first.
    pub pairs: Vec<QpStatistics>,
}

impl Statistics {
    pub fn drops(&self) -> Named {
        [self.link_drops.named(), self.counters.drops.named()].concat()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QpStatistics {
    pub number: u32,
    #[serde(with = "Kind")]
    pub kind: crate::QpKind,
    #[serde(with = "State")]
    pub state: crate::QpState,
    pub connection: Option<Connection>,
    pub sends: Depth,
    pub receives: Depth,
    /// Whether `receives` are those of a shared receive queue.
    pub shares_receives: bool,
    pub counters: Counters,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Connection {
    pub address: IpAddr,
    pub number: u32,
    pub is_local: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Depth {
    pub posted: u32,
    pub capacity: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "crate::QpKind")]
enum Kind {
    Rc,
    Uc,
    Ud,
    XrcSend,
    XrcReceive,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "crate::QpState")]
enum State {
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
    SendQueueDrain,
    SendQueueError,
    Error,
}
