//! Mounting from `/etc/fstab`, and what the server and `9p ls` tell of their work.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::site::{is_mounted, mount, needs, shell};
use crate::commands::assert_fails;
use crate::harness::{Host, Process, ROOT, Suite, wait_until};
use crate::ninep_server::ready;
use crate::observing::metrics::scrape;

const SERVE: &str = "softrdma 9p serve export --prometheus 9100";

pub fn register(suite: &mut Suite) {
    let mut add = |name: &str, programs: &[&str], test: fn()| {
        suite.add(&format!("ninep_client::{name}"), &needs(programs), test);
    };
    add("fstab_lists_a_mount", &[ROOT, "/sbin/mount.fuse3"], fstab);
    add("a_small_file_takes_12_requests", &["python3"], requests_and_metrics);
    add("ls_writes_json", &[], listing);
    add("the_server_gives_memory_back", &[], memory);
}

fn serve() -> (Host, Process) {
    let host = Host::loopback_only();
    shell(&host, "mkdir export mnt").finish();
    let server = ready(super::site::start(&host, SERVE));
    (host, server)
}

fn fstab() {
    let (host, mut server) = serve();
    let place = host.directory().join("mnt");
    let mount = |line: &str| {
        let table = line.replace("PLACE", place.to_str().unwrap());
        fs::write(host.directory().join("fstab"), table).unwrap();
        // `mount` gives its helpers no search path.
        let script = "mount -t tmpfs none /usr/local/bin; ln -s $(which softrdma) /usr/local/bin
                      exec mount -T fstab mnt";
        host.root(&format!("sh -ec '{script}'"))
    };
    assert_fails(mount("127.0.0.1:9 PLACE fuse.softrdma timeout=1 0 0\n"), "127.0.0.1:9");
    assert!(!is_mounted(&host));
    mount("127.0.0.1 PLACE fuse.softrdma defaults,_netdev,ro,allow_other,timeout=60 0 0\n")
        .finish();
    let output = shell(&host, "echo text > export/file; cat mnt/file; ! touch mnt/new").finish();
    assert!(output.starts_with("text\n") && output.contains("Read-only"), "{output}");
    host.root("umount mnt").finish();
    server.wait_for_output("disconnected");
}

fn requests_and_metrics() {
    const FILES: u64 = 100;
    let (host, mut server) = serve();
    let mount = mount(&host, "127.0.0.1", "mnt");
    server.wait_for_output("connected");
    let script = format!("mkdir tree; for n in $(seq {FILES}); do echo text > tree/$n; done");
    shell(&host, &format!("{script}; tar -c tree | tar -C mnt -x")).finish();
    let requests = scrape(&host)["softrdma_ninep_requests_total"];
    assert!((4 * FILES..=12 * FILES).contains(&requests), "{requests} requests");
    println!("{requests} requests");
    shell(&host, "cat mnt/tree/*").finish();
    let samples = scrape(&host);
    let sample = |name| samples[&format!("softrdma_ninep_{name}")];
    assert_eq!(sample("written_bytes_total"), 5 * FILES);
    // The mount has also read who the server is.
    assert!((5 * FILES..6 * FILES).contains(&sample("read_bytes_total")), "{samples:?}");
    assert_eq!([sample("clients"), sample("connections_total")], [1, 1]);
    mount.signal(Signal::KILL);
    wait_until("the client is gone", || scrape(&host)["softrdma_ninep_clients"] == 0);
}

fn listing() {
    let (host, _server) = serve();
    let script = r"echo text > export/file; chmod 640 export/file; ln -s file export/$'\xff'
                   softrdma 9p ls --json 9p://127.0.0.1/";
    let listing: Value = serde_json::from_str(&shell(&host, script).finish()).unwrap();
    let [file, link] = [0, 1].map(|index| &listing["entries"][index]);
    assert_eq!([&file["name"], &file["size"]], [&json!("file"), &json!(5)], "{listing}");
    assert_eq!(
        [&link["name_bytes"], &link["target"]],
        [&json!([255]), &json!("file")],
        "{listing}"
    );
}

fn memory() {
    let (host, server) = serve();
    let resident_kib = || server.resident_memory() >> 10;
    let idle = resident_kib();
    let _mounts = ["a", "b", "c", "d"].map(|place| mount(&host, "127.0.0.1", place));
    let script =
        "head -c 32M /dev/zero > file; for place in a b c d; do cp file $place/$place & done; wait
                  for place in a b c d; do cmp file $place/$place; done";
    shell(&host, script).finish();
    let busy = resident_kib();
    shell(&host, "for place in a b c d; do fusermount3 -u $place; done").finish();
    println!("{idle} KiB when idle, {busy} KiB when busy");
    wait_until("most memory is back", || resident_kib() < idle + (busy - idle) / 2);
}
