//! Each service's own metrics. No label holds text that would need escaping.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::encoding::{EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use softrdma_device::counters::Named;
use softrdma_ipoib::Counter;
use softrdma_iser_target::{Direction, LATENCY_BOUNDS, SessionStatus, Totals};

use super::{Page, Service};

impl Service for softrdma_ipoib::Counters {
    fn encode(&self, page: &mut Page<'_>) -> fmt::Result {
        let mut drops = Named::new();
        for &counter in Counter::ALL {
            let (name, count) = (counter.name(), self.get(counter));
            match name.strip_prefix("dropped_") {
                Some(reason) => drops.push((reason, count)),
                None => page.counter(&format!("ipoib_{name}"), counter.meaning(), count)?,
            }
        }
        page.reasons("ipoib_drops", "What the IP interface has dropped", drops)
    }
}

impl Service for softrdma_iser_target::Server {
    fn encode(&self, page: &mut Page<'_>) -> fmt::Result {
        let sessions = self.sessions();
        let mut family = page.family("softrdma_iser_sessions", "Sessions", MetricType::Gauge)?;
        for target in self.targets() {
            for (is_rdma, transport) in [(true, "iser"), (false, "tcp")] {
                let counts = |it: &&SessionStatus| it.target == target && it.is_rdma == is_rdma;
                let labels = [("target", target.as_str()), ("transport", transport)];
                ConstGauge::new(sessions.iter().filter(counts).count())
                    .encode(family.encode_family(&labels)?)?;
            }
        }
        page.counter("iser_refused_logins", "Logins that were refused", self.refused_logins())?;

        let disks = self.totals().into_iter().map(|(target, lun, direction, totals)| {
            let direction = match direction {
                Direction::Read => "read",
                Direction::Write => "write",
                Direction::None => "none",
            };
            let labels = [
                ("target", target.to_string()),
                ("lun", lun.to_string()),
                ("direction", direction.into()),
            ];
            (labels, totals)
        });
        let disks: Vec<_> = disks.collect();
        for (name, help, count) in [
            ("softrdma_iser_commands", "Commands answered", Totals::commands as fn(&Totals) -> u64),
            ("softrdma_iser_bytes", "Data that commands have moved", |it| it.bytes),
            ("softrdma_iser_errors", "Commands that have failed", |it| it.errors),
        ] {
            let mut family = page.family(name, help, MetricType::Counter)?;
            for (labels, totals) in &disks {
                ConstCounter::new(count(totals)).encode(family.encode_family(labels)?)?;
            }
        }
        let help = "The time from a command's arrival to its answer";
        let mut family =
            page.family("softrdma_iser_latency_seconds", help, MetricType::Histogram)?;
        for (labels, totals) in &disks {
            let bounds = LATENCY_BOUNDS.iter().map(|it| it.as_secs_f64()).chain([f64::MAX]);
            let buckets: Vec<_> = bounds.zip(totals.buckets).collect();
            let (sum, count) = (totals.time.as_secs_f64(), totals.commands());
            family
                .encode_family(labels)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }
}

impl Service for softrdma_ninep_server::Counters {
    fn encode(&self, page: &mut Page<'_>) -> fmt::Result {
        let clients = page.family("softrdma_ninep_clients", "Clients", MetricType::Gauge)?;
        ConstGauge::new(self.clients.load(Relaxed) as usize).encode(clients)?;
        page.counter("ninep_connections", "Clients admitted", self.connections.load(Relaxed))?;
        page.counter("ninep_requests", "Requests answered", self.requests.load(Relaxed))?;
        page.counter("ninep_errors", "Requests that have failed", self.errors.load(Relaxed))?;
        page.counter("ninep_read_bytes", "Data read", self.read_bytes.load(Relaxed))?;
        page.counter("ninep_written_bytes", "Data written", self.written_bytes.load(Relaxed))
    }
}
