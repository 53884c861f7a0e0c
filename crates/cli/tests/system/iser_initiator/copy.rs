//! Listing and copying.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use super::nbd_client::{NbdClient, WRITE};
use super::{MEBIBYTE, NBD, bridge, get, iser, put, put_random, refused, url};
use crate::harness::{Host, HostPair, Setting, Suite};
use crate::iser_target::{TARGET, serve};

const LOCAL: &str = "127.0.0.1";
const PARTIAL: &str = ".softrdma-copy-";

pub fn register(suite: &mut Suite) {
    suite.add_each("iser_initiator::copy", Setting::ALL, &[], |setting| {
        round_trip(&HostPair::new(setting))
    });
    suite.add("iser_initiator::copy_is_exact_at_two_percent_loss", &[], || {
        round_trip(&HostPair::new(Setting::Veth).with_options("--drop 0.02"));
    });
    suite.add("iser_initiator::a_refused_copy_changes_nothing", &[], refusals);
    suite.add("iser_initiator::a_broken_off_copy_leaves_the_old_file", &[], broken_off);
    suite.add("iser_initiator::copy_keeps_links_modes_and_holes", &[], destinations);
    suite.add("iser_initiator::copy_takes_standard_streams_where_they_stand", &[], streams);
    suite.add("iser_initiator::copy_takes_a_pipe", &[], pipes);
    suite.add("iser_initiator::holes_are_neither_read_nor_written", &["qemu-img"], holes);
    suite.add("iser_initiator::copy_repeats_what_a_target_may_have_lost", &["strace"], lost_cache);
}

/// File to LUN, LUN to LUN and LUN to file, by the URLs that `list` gives.
fn round_trip(pair: &HostPair) {
    let (server, client) = (pair.server(), pair.client());
    let mut first = put_random(server, "first", 4 * MEBIBYTE);
    let mut second = put_random(server, "second", 4 * MEBIBYTE + 1024);
    let _target = serve(server, &format!("first second --listen {}", pair.gid_address()));
    let listing = iser(client, &format!("list --json {}", pair.gid_address())).finish();
    let listing: serde_json::Value = listing.parse().unwrap();
    let disks = &listing["targets"][0]["disks"];
    assert_eq!(listing["targets"][0]["name"], TARGET);
    assert_eq!([&disks[0]["size"], &disks[1]["size"]], [first.len(), second.len()]);
    let [from, to] = [0, 1].map(|lun| disks[lun]["url"].as_str().unwrap());

    let mut source = put_random(client, "source", 3 * MEBIBYTE + 777);
    source[MEBIBYTE - 5..2 * MEBIBYTE].fill(0);
    put(client, "source", &source);
    iser(client, &format!("copy source {from}")).finish();
    first[..source.len()].copy_from_slice(&source);
    assert!(get(server, "first") == first);

    iser(client, &format!("copy {from} {to}")).finish();
    second[..first.len()].copy_from_slice(&first);
    assert!(get(server, "second") == second);

    iser(client, &format!("copy {to} source")).finish();
    assert!(get(client, "source") == second);
}

fn refusals() {
    let host = Host::loopback_only();
    let sizes = [
        ("small", MEBIBYTE),
        ("large", MEBIBYTE + 512),
        ("locked", MEBIBYTE),
        ("one-more", MEBIBYTE + 1),
        ("kept", 100),
        ("protected", 100),
    ];
    let files = sizes.map(|(name, size)| (name, put_random(&host, name, size)));
    host.user(
        "sh -ec 'chmod 444 protected; mkfifo pipe; ln -s nowhere dangling; echo hunter2 > bad'",
    )
    .finish();
    let _targets =
        [serve(&host, "small large"), serve(&host, "locked --read-only --listen 127.0.0.1:3261")];
    let (small, large) = (url(LOCAL, 0), url(LOCAL, 1));
    let names = listing(&host);
    for (arguments, cause) in [
        (format!("one-more {small}"), "1048577 bytes do not fit in 1048576"),
        (format!("{large} {small}"), "1049088 bytes do not fit in 1048576"),
        (format!("kept {}", url("127.0.0.1:3261", 0)), "read-only"),
        (format!("missing {small}"), "No such file"),
        (format!("/proc/sys/kernel/ostype {small}"), "goes on past its size of 0 bytes"),
        (format!(". {small}"), "it is a directory"),
        (format!("{} kept", url(LOCAL, 2)), "no disk at LUN 2"),
        (format!("{} kept", url("127.0.0.1:3262", 0)), "nobody listens"),
        (format!("iser://{LOCAL}/iqn.2000-01.com.example:other/0 kept"), "target not found"),
        (format!("{small} kept --secrets bad"), "line 1"),
        (format!("{small} kept --initiator host"), "no initiator name"),
        (format!("{small} protected"), "Permission denied"),
        (format!("{small} small"), "it is being served"),
        (format!("{small} locked"), "it is being served"),
        (format!("{small} /dev/ptmx"), "it is a terminal"),
        (format!("{small} ."), "Is a directory"),
        (format!("{small} missing/"), "No such file"),
        (format!("{small} dangling"), "link to nothing"),
        (format!("{small} iser:/{LOCAL}"), "has the form"),
        ("small kept".into(), "must be a disk"),
    ] {
        refused(&host, &format!("copy {arguments}"), cause);
    }
    files.iter().for_each(|(name, bytes)| assert!(get(&host, name) == *bytes, "{name} changed"));
    assert_eq!(listing(&host), names);
}

/// By a signal, and by the target's death.
fn broken_off() {
    let host = Host::loopback_only();
    let kept = put_random(&host, "kept", 1000);
    // Data, which take minutes at this rate.
    put_random(&host, "endless", 16 * MEBIBYTE);
    let target = serve(&host, "endless --rate 1Mbit");
    let has_partial = || listing(&host).iter().any(|name| name.starts_with(PARTIAL));
    for cause in ["interrupted", "gave up after 4s"] {
        let mut copy = iser(&host, &format!("copy {} kept --timeout 4s --link udp", url(LOCAL, 0)));
        copy.wait_until("has begun", |_| has_partial());
        if cause == "interrupted" {
            copy.signal(Signal::INT)
        } else {
            target.signal(Signal::KILL)
        }
        assert_eq!(copy.wait().code(), Some(1));
        assert!(copy.output().contains(cause) && !has_partial());
        assert_eq!(get(&host, "kept"), kept);
    }
}

fn pipes() {
    let host = Host::loopback_only();
    let mut disk = put_random(&host, "disk", 2 * MEBIBYTE);
    let image = put_random(&host, "image", 1_000_001);
    let (_target, url) = (serve(&host, "disk"), url(LOCAL, 0));
    let copy = |source: &str| host.user(&format!("sh -c '{source} | softrdma iser copy - {url}'"));
    assert!(copy("cat image").finish().contains("1000001 bytes"));
    disk[..image.len()].copy_from_slice(&image);
    let mut compressed = copy("gzip -c image");
    assert!(!compressed.wait().success() && compressed.output().contains("gzip format"));
    assert!(get(&host, "disk") == disk);

    // The writer of a named pipe may come late.
    host.user("mkfifo pipe").finish();
    let mut reader = iser(&host, &format!("copy pipe {url}"));
    host.user("sh -c 'sleep 0.5; cat image image image > pipe'").wait();
    assert!(!reader.wait().success() && reader.output().contains("larger than the disk's 2097152"));
}

/// Reading a terabyte would outlast the test.
fn holes() {
    let host = Host::loopback_only();
    put_random(&host, "data", 700_000);
    let script = "truncate -s 1T image disk; dd if=data of=disk conv=notrunc
        for at in 1000000 5368709121 1099510927776; do
            dd if=data of=image bs=1M seek=$at oflag=seek_bytes conv=notrunc; done";
    host.user(&format!("sh -ec '{script}'")).finish();
    let (_target, url) = (serve(&host, "disk"), url(LOCAL, 0));
    iser(&host, &format!("copy image {url}")).finish();
    iser(&host, &format!("copy {url} back")).finish();
    let _bridge = bridge(&host, &format!("{url} --read-only"));
    for copy in ["back", NBD] {
        host.user(&format!("qemu-img compare -f raw -F raw image {copy}")).finish();
    }
    let mut writer = NbdClient::connect(&host).unwrap();
    writer.send(WRITE, 0, 0, 1, b"x");
    assert_eq!(writer.reply(), (libc::EPERM as u32, 0));

    host.user("truncate -s 2T disk").finish();
    assert!(host.user(&format!("qemu-img info -f raw {NBD}")).finish().contains("size: 2 TiB"));
    host.user(&format!("qemu-io -r -f raw -c 'read -P 0 1500G 4k' {NBD}")).finish();
}

fn destinations() {
    let host = Host::loopback_only();
    let mut disk = put_random(&host, "disk", 16 * MEBIBYTE);
    disk[MEBIBYTE..].fill(0);
    put(&host, "disk", &disk);
    put_random(&host, "private", 20 * MEBIBYTE);
    host.user("sh -ec 'chmod 640 private; ln -s private link; mkfifo pipe; touch empty'").finish();
    let (_target, url) = (serve(&host, "disk"), url("localhost", 0));

    iser(&host, &format!("copy {url} link")).finish();
    assert!(host.directory().join("link").is_symlink() && get(&host, "private") == disk);
    let metadata = fs::metadata(host.directory().join("private")).unwrap();
    assert_eq!(metadata.mode() & 0o777, 0o640);
    assert!(metadata.blocks() * 512 < 2 * MEBIBYTE as u64);

    let mut reader = host.user("cmp pipe disk");
    iser(&host, &format!("copy {url} pipe")).finish();
    reader.finish();

    // Even onto the disk itself, or from the file behind it.
    for arguments in [format!("empty {url}"), format!("{url} {url}"), format!("disk {url}")] {
        iser(&host, &format!("copy {arguments}")).finish();
        assert!(get(&host, "disk") == disk);
    }
}

fn streams() {
    let host = Host::loopback_only();
    let mut disk = put_random(&host, "disk", MEBIBYTE);
    let source = put_random(&host, "source", 1000);
    let (_target, url) = (serve(&host, "disk"), url(LOCAL, 0));
    let copy = format!("softrdma iser copy {}", host.options);
    let script = format!(
        "(head -c 7 > skipped; {copy} - {url}) < source
         (printf a; {copy} {url} -; printf b; {copy} {url} /dev/stdout; printf c) > out"
    );
    host.user(&format!("sh -ec '{script}'")).finish();
    disk[..993].copy_from_slice(&source[7..]);
    assert!(get(&host, "out") == [b"a", &disk[..], b"b", &disk, b"c"].concat());
}

/// The target dies as it starts to flush, and comes back as after a loss of power.
fn lost_cache() {
    let host = Host::loopback_only();
    let old = put_random(&host, "disk", 2 * MEBIBYTE);
    let source = put_random(&host, "source", 2 * MEBIBYTE);
    // strace lasts as long as the host's helper, so -D makes the target our child in its place.
    let strace = "strace -D -f -qq --trace fdatasync --inject fdatasync:signal=KILL";
    let mut doomed = host.user(&format!("{strace} softrdma iser serve disk --target {TARGET}"));
    doomed.wait_for_output("listening at ");
    let mut copy = iser(&host, &format!("copy source {}", url(LOCAL, 0)));
    doomed.wait();
    assert!(get(&host, "disk") == source);
    put(&host, "disk", &old);
    let _target = serve(&host, "disk");
    copy.finish();
    assert!(get(&host, "disk") == source);
}

fn listing(host: &Host) -> Vec<String> {
    let entries = fs::read_dir(host.directory()).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
