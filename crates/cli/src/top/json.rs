//! One report as JSON. Scripts depend on it: add, but never rename or remove.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use softrdma_device::control::{CqStatistics, Depth, RegionStatistics};
use softrdma_device::counters::{Named, Traffic};

use super::columns::{access, kind, link};
use super::model::{Model, Pair, Process, Status, Subject};
use super::sampler::Identity;

impl Serialize for Model {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let processes: Vec<_> = self.processes.iter().map(process).collect();
        BTreeMap::from([("processes", processes)]).serialize(serializer)
    }
}

fn process((identity, process): (&Identity, &Process)) -> Value {
    let status = match (process.status, &process.statistics) {
        (Status::OtherVersion, _) => "other_version",
        (Status::Silent, _) | (_, None) => "no_answer",
        (Status::Answering, Some(_)) => "ok",
    };
    let statistics = process.statistics.as_ref();
    json!({
        "pid": identity.pid,
        "name": process.name,
        "host": identity.host.map(|host| host.to_string()),
        "device": statistics.map(|it| &it.device),
        "status": status,
        "port_down": statistics.map(|it| it.is_port_down),
        "packet_faults": statistics.map(|it| it.has_packet_faults),
        "counters": counters(process),
        "queue_pairs": Value::Array(process.pairs.iter().map(pair).collect()),
        "regions": Value::Array(statistics.iter().flat_map(|it| &it.regions.first).map(region).collect()),
        "completion_queues": Value::Array(statistics.iter().flat_map(|it| &it.completion_queues.first).map(completion_queue).collect()),
    })
}

fn region(it: &RegionStatistics) -> Value {
    json!({ "key": it.key, "address": it.address, "length": it.length, "access": access(it) })
}

fn completion_queue(CqStatistics { number, entries }: &CqStatistics) -> Value {
    json!({ "number": number, "waiting": entries.posted, "capacity": entries.capacity })
}

fn pair(pair: &Pair) -> Value {
    let it = &pair.statistics;
    let (Depth { posted, capacity }, receives) = (it.sends, it.receives);
    json!({
        "qpn": it.number,
        "type": kind(it.kind),
        "state": it.state.name(),
        "peer": it.connection.map(|peer| json!({ "address": peer.address, "qpn": peer.number })),
        "link": it.connection.as_ref().map(link),
        "send_queue": { "posted": posted, "capacity": capacity },
        "receive_queue": {
            "posted": receives.posted,
            "capacity": receives.capacity,
            "shared": it.shares_receives,
        },
        "counters": counters(pair),
    })
}

fn counters(subject: &impl Subject) -> Option<Value> {
    let (counters, rate) = (subject.counters()?, subject.history().latest());
    let by_reason = |counts: Named| BTreeMap::from_iter(counts);
    let traffic = |Traffic { bytes, packets }, bytes_per_second: u64, packets_per_second: u64| {
        json!({
            "bytes": bytes,
            "packets": packets,
            "bytes_per_second": bytes_per_second,
            "packets_per_second": packets_per_second,
        })
    };
    Some(json!({
        "sent": traffic(counters.sent, rate.sent_bytes, rate.sent_packets),
        "received": traffic(counters.received, rate.received_bytes, rate.received_packets),
        "retries": by_reason(counters.retries.named()),
        "naks_sent": by_reason(counters.naks_sent.named()),
        "naks_received": by_reason(counters.naks_received.named()),
        "cnps_sent": counters.congestion.notifications_sent,
        "cnps_received": counters.congestion.notifications_received,
        "drops": by_reason(subject.drops()),
    }))
}
