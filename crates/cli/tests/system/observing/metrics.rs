//! `--prometheus`, read by Prometheus's own Python client.

use std::collections::HashMap;

use crate::harness::{Host, Network, Process, Suite, wait_until};
use crate::limits::metrics::ask;

const PARSER: &str = "/usr/lib/python3/dist-packages/prometheus_client";
const SCRAPE: &str = r#"
from urllib.request import urlopen
from prometheus_client.parser import text_string_to_metric_families as parse
for family in parse(urlopen("http://127.0.0.1:9100/metrics").read().decode()):
    assert family.type in ("counter", "gauge", "histogram") and family.documentation, family
    for sample in family.samples:
        print(":".join([sample.name, *sample.labels.values()]), int(sample.value))
"#;

pub fn register(suite: &mut Suite) {
    suite.add("metrics::ipoib", &[PARSER, "ping", "/dev/net/tun"], ipoib);
    suite.add("metrics::iser", &[PARSER, "qemu-io", "iscsi-inq"], iser);
    suite.add("metrics::ninep", &[PARSER], ninep);
    suite.add("metrics::bad_clients", &["/dev/net/tun"], bad_clients);
}

pub fn scrape(host: &Host) -> HashMap<String, u64> {
    let samples = host.user(&format!("python3 -c '{SCRAPE}'")).finish();
    let pairs = samples.lines().map(|line| line.split_once(' ').unwrap());
    pairs.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
}

fn interface(host: &Host, number: usize) -> Process {
    let mut node =
        host.root(&format!("softrdma ipoib ib0 --ip 198.51.100.{number}/24 --prometheus 9100"));
    node.wait_for_output("ib0 is up");
    node
}

fn ipoib() {
    let network = Network::new(2);
    let host = &network.hosts[0];
    let _nodes = [interface(host, 1), interface(&network.hosts[1], 2)];
    let before = scrape(host);
    wait_until("a ping has taken a connection", || {
        host.root("ping -c 1 -w 5 -s 30000 198.51.100.2").wait();
        scrape(host)["softrdma_ipoib_received_connected_total"] > 0
    });
    let after = scrape(host);
    assert!(after["softrdma_sent_bytes_total"] > before["softrdma_sent_bytes_total"] + 30_000);
    assert!(after["softrdma_queue_pairs:RTS"] >= 2 && after["softrdma_port_up"] == 1);
    assert_eq!(after["softrdma_drops_total:bad_crc"], 0);
    assert_eq!(after["softrdma_ipoib_drops_total:no_memory"], 0);
    assert!(host.root("ss -Hltn sport 9100").finish().contains("127.0.0.1:9100"));
}

fn iser() {
    let host = Host::loopback_only();
    host.user("dd if=/dev/urandom of=disk bs=1M count=1").finish();
    let name = "iqn.2000-01.com.example:disk";
    let mut target =
        host.user(&format!("softrdma iser serve disk --target {name} --prometheus :9100"));
    target.wait_for_output("listening at");
    host.user(&format!(
        "qemu-io -f raw -c 'write 0 64k' -c 'read 0 4k' iscsi://127.0.0.1/{name}/0"
    ))
    .finish();
    host.user("iscsi-inq iscsi://127.0.0.1/iqn.other/0").wait();
    wait_until("the refusal is counted", || {
        scrape(&host)["softrdma_iser_refused_logins_total"] == 1
    });
    let counts = scrape(&host);
    let written = |metric| counts[&format!("softrdma_iser_{metric}:{name}:0:write")];
    let metrics = ["commands_total", "bytes_total", "errors_total", "latency_seconds_count"];
    assert_eq!(metrics.map(written), [1, 65536, 0, 1]);
    assert_eq!(counts[&format!("softrdma_iser_sessions:{name}:iser")], 0);
    target.wait_for_output("listening");
    host.user(&format!("softrdma iser copy iser://127.0.0.1/{name}/0 copy")).finish();
    assert!(scrape(&host)["softrdma_sent_bytes_total"] >= 1 << 20);
}

fn ninep() {
    let host = Host::loopback_only();
    let mut server = host.user("softrdma 9p serve . --prometheus localhost:9100");
    server.wait_for_output("listening");
    assert_eq!(scrape(&host)["softrdma_port_up"], 1);
}

fn bad_clients() {
    let host = Host::loopback_only();
    let _node = interface(&host, 1);
    let ask = |request: &str| ask(&host, request);
    let upload = format!("POST /metrics HTTP/1.1\r\n\r\n{:20000}", "");
    for (request, status) in
        [("GET /other HTTP/1.1\r\n\r\n", 404), (&upload, 405), ("\x00\x01\r\n\r\n", 400)]
    {
        assert!(ask(request).starts_with(&format!("HTTP/1.1 {status} ")), "{status}");
    }
    assert!(ask("HEAD /metrics HTTP/1.0\n\n").ends_with("\r\n\r\n"));
    assert!(ask("GET /metrics?a=b HTTP/1.0\r\n\r\n").contains("\nsoftrdma_port_up 1\n"));

    let mut second = host.root("softrdma ipoib ib1 --ip 198.51.101.1/24 --prometheus 9100");
    assert!(!second.wait().success());
    assert!(second.output().contains("cannot listen at 127.0.0.1:9100 for --prometheus"));
}
