//! The NBD server, and what its clients see when the target goes away.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;

use super::nbd_client::{FLUSH, NbdClient, READ, TRIM, WRITE, WRITE_ZEROES};
use super::{MEBIBYTE, NBD, SOCKET, bridge, get, put, put_random, refused, url};
use crate::harness::{Host, HostPair, Process, Setting, Suite, wait_until};
use crate::iser_target::serve;

const EPERM: u32 = 1;
const EINVAL: u32 = 22;
const ENOSPC: u32 = 28;

pub fn register(suite: &mut Suite) {
    suite.add_each("iser_initiator::qemu_img_agrees_over_nbd", Setting::MAIN, &["qemu-img"], qemu);
    suite.add("iser_initiator::nbd_clients_share_blocks", &[], shared_blocks);
    suite.add("iser_initiator::bad_nbd_requests_cost_bounded_memory", &[], bad_requests);
    suite.add("iser_initiator::nbd_minds_its_socket_and_logs_out_when_asked", &[], lifetime);
    suite.add("iser_initiator::an_nbd_flush_covers_what_the_target_lost", &[], restart);
    suite.add("iser_initiator::each_nbd_writer_hears_of_a_loss", &[], loss);
    let name = "iser_initiator::killing_the_target_loses_no_acknowledged_write";
    suite.add_each(name, &[Setting::Local, Setting::Veth], &[], killed_under_load);
}

fn qemu(setting: Setting) {
    let pair = HostPair::new(setting);
    let (server, client) = (pair.server(), pair.client());
    put_random(server, "disk", 8 * MEBIBYTE);
    let _target = serve(server, &format!("disk --listen {}", pair.address()));
    let _bridge = bridge(client, &url(pair.address(), 0));
    let image = exercise_with_qemu(client, 8 * MEBIBYTE);
    assert!(get(server, "disk") == image);

    let allocated = || fs::metadata(server.directory().join("disk")).unwrap().blocks() * 512;
    let qemu_io = |command| client.user(&format!("qemu-io -f raw {NBD} -c '{command}'")).finish();
    qemu_io("write -z 0 8M");
    assert!(allocated() >= 8 * MEBIBYTE as u64);
    qemu_io("write -z -u 0 4M");
    qemu_io("discard 4M 4M");
    assert!(allocated() < MEBIBYTE as u64);
}

/// Does the same to the start of the disk and to a file, by every kind of request, and has QEMU
/// compare them. Returns the bytes.
pub fn exercise_with_qemu(host: &Host, size: usize) -> Vec<u8> {
    let disk = format!("--image-opts driver=raw,size={size},file.driver=nbd,file.path={SOCKET}");
    put_random(host, "image", size);
    host.user(&format!("qemu-img convert -n -W -m 16 -f raw -O raw image {NBD}")).finish();
    let commands = [
        "write -P 1 3 5000",
        "write -P 2 -f 8191 2",
        "write -P 3 -f 64k 1100k",
        "write -z 100001 70001",
        "write -z -u -f 1M 300k",
        "discard 1500k 200k",
        "aio_write -P 4 1500k 100k",
        "aio_write -P 5 1600k 100k",
        "aio_flush",
        "flush",
        "read -P 2 8191 2",
    ];
    let commands = commands.map(|command| format!("-c '{command}'")).join(" ");
    for place in [NBD, "image"] {
        host.user(&format!("qemu-io -t writeback -f raw {place} {commands}")).finish();
    }
    let compare = || host.user(&format!("qemu-img compare {disk} driver=raw,file.filename=image"));
    for mut comparison in [compare(), compare()] {
        assert!(comparison.finish().contains("Images are identical"));
    }
    get(host, "image")
}

/// Each client writes every fourth run of 100 bytes, all at once.
fn shared_blocks() {
    const CLIENTS: usize = 4;
    const RUN: usize = 100;
    let host = Host::loopback_only();
    let mut expected = put_random(&host, "disk", MEBIBYTE);
    let _target = serve(&host, "disk");
    let _bridge = bridge(&host, &url("127.0.0.1", 0));
    let changed = &mut expected[..200 * CLIENTS * RUN];
    rand::fill(changed);
    changed.chunks_mut(RUN).step_by(7).for_each(|run| run.fill(0));
    thread::scope(|scope| {
        for first in 0..CLIENTS {
            let (mut client, changed) = (NbdClient::connect(&host).unwrap(), &*changed);
            scope.spawn(move || {
                let runs = changed.chunks(RUN).enumerate().skip(first).step_by(CLIENTS);
                for (index, run) in runs.clone() {
                    let (kind, payload) =
                        if index % 7 == 0 { (WRITE_ZEROES, &[][..]) } else { (WRITE, run) };
                    client.send(kind, 0, (index * RUN) as u64, RUN, payload);
                }
                runs.for_each(|_| assert_eq!(client.reply().0, 0));
            });
        }
    });
    assert!(NbdClient::connect(&host).unwrap().read(1, MEBIBYTE - 2) == expected[1..MEBIBYTE - 1]);
    assert!(get(&host, "disk") == expected);
}

fn bad_requests() {
    const SIZE: u64 = 64 << 20;
    let host = Host::loopback_only();
    let start = put_random(&host, "disk", 4096);
    host.user(&format!("truncate -s {SIZE} disk")).finish();
    let _target = serve(&host, "disk");
    let bridge = bridge(&host, &url("127.0.0.1", 0));
    crate::limits::cap_memory(&host, &bridge, 192);
    let connect = || NbdClient::connect(&host).unwrap();

    let mut client = connect();
    for (kind, flags, offset, length, error) in [
        (READ, 0, SIZE, 1, EINVAL),
        (READ, 0, u64::MAX, 2, EINVAL),
        (READ, 0, 0, u32::MAX as usize, EINVAL),
        (WRITE, 0, SIZE - 1, 2, ENOSPC),
        (WRITE, 0x80, 0, 2, EINVAL),
        (WRITE_ZEROES, 0, 0, u32::MAX as usize, ENOSPC),
        (TRIM, 0, 0, u32::MAX as usize, EINVAL),
        (99, 0, 0, 0, EINVAL),
        (WRITE, 0, 5, 0, 0),
        (READ, 0, 5, 0, 0),
        (FLUSH, 0, 0, 0, 0),
    ] {
        client.send(kind, flags, offset, length, &vec![0; if kind == WRITE { length } else { 0 }]);
        assert_eq!(client.reply(), (error, offset), "request {kind} of {length} bytes");
    }
    let (mut oversized, mut garbled, mut cut_short) = (connect(), connect(), connect());
    oversized.send(WRITE, 0, 0, u32::MAX as usize, &[]);
    garbled.0.write_all(&[0xff; 28]).unwrap();
    assert!(oversized.has_hung_up() && garbled.has_hung_up());
    cut_short.send(WRITE, 0, 0, 4096, &[1; 2048]);
    drop(cut_short);

    let unshaken = || UnixStream::connect(host.directory().join(SOCKET)).unwrap();
    let mut verbose = unshaken();
    verbose.write_all(b"\0\0\0\x03IHAVEOPT\0\0\0\x07\0\x01\0\x01").unwrap();
    assert_eq!(verbose.read_to_end(&mut Vec::new()).unwrap(), 18, "only the greeting");
    let mut deaf = connect();
    deaf.0.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let empty_reads = [&b"\x25\x60\x95\x13"[..], &[0; 24]].concat().repeat(1000);
    let refusal = (0..10_000).find_map(|_| deaf.0.write_all(&empty_reads).err());
    assert_eq!(refusal.expect("it holds ten million requests").kind(), ErrorKind::WouldBlock);

    let limit = |count| host.user(&format!("prlimit --pid {} --nofile={count}:", bridge.id()));
    limit(8).finish();
    let mut patient = unshaken();
    wait_until("it has run out", || bridge.output().contains("cannot accept an NBD client"));
    limit(1024).finish();
    patient.read_exact(&mut [0; 18]).unwrap();
    drop(patient);

    // These two ask for 6 GiB and 200 MiB, and take only the first reply's header.
    let greedy = [32 * MEBIBYTE, MEBIBYTE].map(|length| {
        let mut greedy = connect();
        (0..200).for_each(|_| greedy.send(READ, 0, 0, length, &[]));
        assert_eq!(greedy.reply(), (0, 0));
        greedy
    });
    (0..100).for_each(|_| assert!(client.read(0, 4096) == start));
    assert!(bridge.peak_memory() < 128 * MEBIBYTE, "it took {} bytes", bridge.peak_memory());

    let crowd: Vec<_> = std::iter::from_fn(|| NbdClient::connect(&host)).take(100).collect();
    assert_eq!([client, deaf].len() + greedy.len() + crowd.len(), 16);
    drop(crowd);
    wait_until("there is room again", || NbdClient::connect(&host).is_some());
}

fn lifetime() {
    let (host, url) = (Host::loopback_only(), url("127.0.0.1", 0));
    let disk = put_random(&host, "disk", 4096);
    let mut target = serve(&host, "disk --read-only");
    put(&host, "file", b"precious");
    refused(&host, &format!("nbd {url} --socket file"), "is not a socket");
    assert_eq!(get(&host, "file"), b"precious");
    let mut dead = bridge(&host, &url);
    refused(&host, &format!("nbd {url} --socket {SOCKET}"), "another server uses it");
    dead.signal(Signal::KILL);
    dead.wait();

    let mut bridge = bridge(&host, &url);
    let mut client = NbdClient::connect(&host).unwrap();
    client.send(WRITE, 0, 0, 1, b"x");
    assert_eq!(client.reply(), (EPERM, 0));
    target.signal(Signal::TERM);
    bridge.wait_for_output("logged out, as 127.0.0.1:3260 asked");
    target.finish();
    client.send(FLUSH, 0, 0, 0, &[]);
    let _target = serve(&host, "disk --read-only");
    assert_eq!(client.reply(), (0, 0));
    assert!(client.read(0, 4096) == disk);

    bridge.signal(Signal::TERM);
    bridge.finish();
    assert!(client.has_hung_up() && !host.directory().join(SOCKET).exists());
}

/// The write is neither flushed nor FUA, and the target comes back as after a loss of power.
fn restart() {
    let host = Host::loopback_only();
    put(&host, "disk", &[0; 4096]);
    let mut target = serve(&host, "disk");
    let _bridge = bridge(&host, &url("127.0.0.1", 0));
    let mut client = NbdClient::connect(&host).unwrap();
    client.send(WRITE, 0, 0, 512, &[1; 512]);
    assert_eq!(client.reply(), (0, 0));
    target.signal(Signal::KILL);
    target.wait();
    put(&host, "disk", &[0; 4096]);

    let _target = serve(&host, "disk");
    client.send(FLUSH, 0, 0, 0, &[]);
    assert_eq!(client.reply(), (0, 0));
    assert_eq!(get(&host, "disk")[..512], [1; 512]);
}

fn loss() {
    const EIO: u32 = 5;
    let host = Host::loopback_only();
    put(&host, "disk", &[0; 4096]);
    let mut target = serve(&host, "disk");
    let mut bridge = bridge(&host, &format!("{} --timeout 1", url("127.0.0.1", 0)));
    let [mut writer, mut reader] = [(); 2].map(|()| NbdClient::connect(&host).unwrap());
    let flush = |client: &mut NbdClient| {
        client.send(FLUSH, 0, 0, 0, &[]);
        client.reply().0
    };
    let write_and_kill = |writer: &mut NbdClient, target: &mut Process| {
        writer.send(WRITE, 0, 0, 512, &[1; 512]);
        assert_eq!(writer.reply(), (0, 0));
        target.signal(Signal::KILL);
        target.wait();
    };
    write_and_kill(&mut writer, &mut target);
    assert_eq!(flush(&mut reader), EIO);
    target = serve(&host, "disk");
    wait_until("the disk works again", || flush(&mut reader) == 0);
    assert_eq!([flush(&mut writer), flush(&mut writer)], [EIO, 0]);

    write_and_kill(&mut writer, &mut target);
    bridge.signal(Signal::TERM);
    assert_eq!(bridge.wait().code(), Some(1));
    assert!(bridge.output().contains("the last writes may be lost"));
}

/// Every write goes to a place of its own, so that a later one cannot hide its loss.
fn killed_under_load(setting: Setting) {
    const SLOT: usize = 24 << 10;
    const DEPTH: usize = 48;
    const PER_LIFE: usize = 200;
    const LIVES: usize = 4;
    let pair = HostPair::new(setting);
    let (server, client) = (pair.server(), pair.client());
    let mut expected = put_random(server, "disk", LIVES * PER_LIFE * SLOT);
    let start = || serve(server, &format!("disk --listen {}", pair.address()));
    let mut target = start();
    let mut bridge = bridge(client, &url(pair.address(), 0));
    let mut nbd = NbdClient::connect(client).unwrap();

    let (mut unsent, mut in_flight, mut acknowledged): (VecDeque<_>, _, _) =
        ((0..LIVES * PER_LIFE).collect(), 0, Vec::new());
    while acknowledged.len() < LIVES * PER_LIFE {
        while in_flight < DEPTH
            && let Some(slot) = unsent.pop_front()
        {
            let data = &mut expected[slot * SLOT..][..[4096, SLOT, 10_001][slot % 3]];
            rand::fill(data);
            nbd.send(WRITE, 0, (slot * SLOT) as u64, data.len(), data);
            in_flight += 1;
        }
        let (error, offset) = nbd.reply();
        assert_eq!(error, 0);
        acknowledged.push(offset as usize..offset as usize + SLOT);
        in_flight -= 1;
        if acknowledged.len() % PER_LIFE == 0 && in_flight > 0 {
            target.signal(Signal::KILL);
            target.wait();
            let disk = get(server, "disk");
            assert!(acknowledged.iter().all(|slot| disk[slot.clone()] == expected[slot.clone()]));
            target = start();
        }
    }
    assert!(nbd.read(0, expected.len()) == expected && get(server, "disk") == expected);
    bridge.signal(Signal::INT);
    assert_eq!(bridge.finish().matches("logged in to").count(), LIVES - 1);
}
