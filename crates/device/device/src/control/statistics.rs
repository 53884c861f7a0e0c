//! An open device at one moment.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::CqId;
use crate::counters::{Counters, LinkDrops, Named};
use crate::shared::Shared;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Statistics {
    pub device: String,
    /// Tells this opening from all others.
    pub opening: u64,
    /// Since the device was opened.
    pub age: Duration,
    pub is_port_down: bool,
    pub has_packet_faults: bool,
    /// Those of destroyed queue pairs too.
    pub counters: Counters,
    pub link_drops: LinkDrops,
    /// Oldest first.
    pub pairs: Vec<QpStatistics>,
    pub regions: Listed<RegionStatistics>,
    pub completion_queues: Listed<CqStatistics>,
}

/// The first few thousand of a kind of object.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed<T> {
    pub first: Vec<T>,
    pub count: usize,
}

impl<T> Default for Listed<T> {
    fn default() -> Self {
        Self { first: Vec::new(), count: 0 }
    }
}

impl<T> Listed<T> {
    pub(crate) fn of(all: impl ExactSizeIterator<Item = T>) -> Self {
        const MAX_LISTED: usize = 4096;
        Self { count: all.len(), first: all.take(MAX_LISTED).collect() }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RegionStatistics {
    pub key: u32,
    pub address: u64,
    pub length: u64,
    /// The bits of an [`Access`](crate::Access).
    pub access: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CqStatistics {
    pub number: u32,
    /// Its completions that wait to be polled.
    pub entries: Depth,
}

impl Statistics {
    pub(super) fn of(shared: &Shared) -> Self {
        let (device, opening) = (shared.config.name().into(), shared.opening);
        let (mut all, mut qps) = (Self { device, opening, ..Self::default() }, Vec::new());
        let resources = shared.first().lock().engine.queues.resources.sibling();
        let describe = |(cq, capacity): (CqId, u32)| CqStatistics {
            number: cq.0,
            entries: Depth { posted: 0, capacity },
        };
        all.completion_queues = Listed::of(resources.cq_capacities().into_iter().map(describe));
        shared.change_each(|engine, _| {
            // A sleeping process has yet to read the PSN updates of its peers' direct copies.
            engine.catch_up();
            qps.append(&mut engine.add_statistics(&mut all));
            for CqStatistics { number, entries } in &mut all.completion_queues.first {
                entries.posted += engine.queues.resources.held_completions(CqId(*number)) as u32;
            }
        });
        qps.sort_by_key(|(created, _)| *created);
        all.pairs.extend(qps.into_iter().map(|(_, entry)| entry));
        let mut regions = resources.regions();
        regions.sort_unstable_by_key(|(key, region)| (region.iova, key.0));
        all.regions = Listed::of(regions.into_iter().map(|(key, region)| RegionStatistics {
            key: key.0,
            address: region.iova,
            length: region.length,
            access: region.access.bits(),
        }));
        all
    }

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
