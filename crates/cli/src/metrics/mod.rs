//! `--prometheus`: a service's counters, in Prometheus's text format.

mod http;
mod services;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, process};

use anyhow::{Context, Result, bail, ensure};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeMetric, MetricEncoder, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use softrdma_device::control::{Remote, Reply, Request, Statistics};
use softrdma_device::counters::Named;
use softrdma_device::{QpState, Slot};

use crate::places::{has_port, to_listen_at};

const TIMEOUT: Duration = Duration::from_secs(5);

/// A port alone means loopback.
pub fn address(text: &str) -> Result<SocketAddr> {
    let text = text.trim();
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return to_listen_at(None, port);
    }
    ensure!(has_port(text) && !text.starts_with(':'), "expected PORT, HOST:PORT or [IPV6]:PORT");
    to_listen_at(Some(text), 0)
}

/// Serves until the process ends. Call it once the device is open.
pub fn export(address: SocketAddr, service: Option<Arc<dyn Service>>) -> Result<()> {
    let own = Remote::all().flatten().find(|device| device.pid == Some(process::id()));
    let slot = own.map(|device| device.slot);
    ensure!(
        slot.is_some() || service.is_some(),
        "--prometheus has the built-in device's counters, and not those of --device"
    );
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen at {address} for --prometheus"))?;
    tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
    let write = Box::new(move || {
        let (mut registry, mut text) = (Registry::default(), String::new());
        let device = slot.map(statistics).transpose()?;
        registry.register_collector(Box::new(Scrape { device, service: service.clone() }));
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    });
    Ok(http::serve(listener, http::Page { content_type: prometheus_text::CONTENT_TYPE, write })?)
}

fn statistics(slot: Slot) -> Result<Box<Statistics>> {
    let device = Remote::connect(slot)?.filter(|device| device.pid == Some(process::id()));
    match device.context("the device is closed")?.ask(&Request::Statistics, TIMEOUT)? {
        Reply::Statistics(statistics) => Ok(statistics),
        other => bail!("the device says {other:?}"),
    }
}

/// What has counters beside the device's.
pub trait Service: Send + Sync {
    fn encode(&self, page: &mut Page<'_>) -> fmt::Result;
}

struct Scrape {
    device: Option<Box<Statistics>>,
    service: Option<Arc<dyn Service>>,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Page(encoder);
        self.device.iter().try_for_each(|device| page.device(device))?;
        self.service.iter().try_for_each(|service| service.encode(&mut page))
    }
}

/// Dashboards depend on these names and labels.
pub struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn device(&mut self, device: &Statistics) -> fmt::Result {
        let it = &device.counters;
        self.counter("sent_bytes", "Payload sent", it.sent.bytes)?;
        self.counter("sent_packets", "Packets sent", it.sent.packets)?;
        self.counter("received_bytes", "Payload received", it.received.bytes)?;
        self.counter("received_packets", "Packets received", it.received.packets)?;
        self.reasons("retries", "Times that a queue pair went back", it.retries.named())?;
        self.reasons("naks_sent", "NAKs sent", it.naks_sent.named())?;
        self.reasons("naks_received", "NAKs received", it.naks_received.named())?;
        self.counter(
            "cnps_sent",
            "Congestion notifications sent",
            it.congestion.notifications_sent,
        )?;
        self.counter(
            "cnps_received",
            "Congestion notifications received",
            it.congestion.notifications_received,
        )?;
        self.reasons("drops", "Packets dropped", device.drops())?;

        let in_state = |state| device.pairs.iter().filter(|pair| pair.state == state).count();
        let mut family = self.family("softrdma_queue_pairs", "Queue pairs", MetricType::Gauge)?;
        for state in QpState::ALL {
            ConstGauge::new(in_state(state))
                .encode(family.encode_family(&[("state", state.name())])?)?;
        }
        let help = "1 unless a fault rule has taken the port down";
        let port = self.family("softrdma_port_up", help, MetricType::Gauge)?;
        ConstGauge::new(u32::from(!device.is_port_down)).encode(port)
    }

    fn family<'s>(
        &'s mut self,
        name: &'s str,
        help: &str,
        kind: MetricType,
    ) -> Result<MetricEncoder<'s>, fmt::Error> {
        self.0.encode_descriptor(name, help, None, kind)
    }

    fn counter(&mut self, name: &str, help: &str, count: u64) -> fmt::Result {
        let name = format!("softrdma_{name}");
        ConstCounter::new(count).encode(self.family(&name, help, MetricType::Counter)?)
    }

    fn reasons(&mut self, name: &str, help: &str, counts: Named) -> fmt::Result {
        let name = format!("softrdma_{name}");
        let mut family = self.family(&name, help, MetricType::Counter)?;
        counts.into_iter().try_for_each(|(reason, count)| {
            ConstCounter::new(count).encode(family.encode_family(&[("reason", reason)])?)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::address;

    #[test]
    fn only_a_named_host_leaves_loopback() {
        for (text, expected) in [
            ("9100", "127.0.0.1:9100"),
            (":9100", "127.0.0.1:9100"),
            ("LocalHost:9100 ", "127.0.0.1:9100"),
            ("[::]:9100", "[::]:9100"),
            ("0.0.0.0:0", "0.0.0.0:0"),
        ] {
            assert_eq!(address(text).unwrap().to_string(), expected);
        }
        for text in ["", "70000", ":70000", "127.0.0.1", "::1", "[::1]"] {
            assert!(address(text).is_err(), "{text}");
        }
    }
}
