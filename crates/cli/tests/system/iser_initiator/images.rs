//! What `serve` and `copy` make of images that QEMU has open, or that are not raw.

use rustix::process::Signal;

use super::{MEBIBYTE, get, iser, put_random, refused, url};
use crate::harness::{Host, Process, ROOT, Suite};
use crate::iser_target::serve;

const ELSEWHERE: &str = "--listen 127.0.0.1:3261";

pub fn register(suite: &mut Suite) {
    suite.add("iser_initiator::an_image_has_one_writer", &["qemu-io"], one_writer);
    suite.add("iser_initiator::a_device_has_one_writer", &["qemu-io", "losetup", ROOT], device);
    let converters = ["qemu-img", "xz", "gzip", "zstd", "bzip2"];
    suite.add("iser_initiator::other_formats_are_refused", &converters, formats);
    suite.add("iser_initiator::a_disk_stays_raw_whatever_is_written", &["qemu-img"], stays_raw);
}

/// It has the image open until its input ends.
fn qemu_io(start: impl Fn(&str) -> Process, arguments: &str) -> Process {
    let mut qemu = start(&format!("qemu-io -f raw {arguments}"));
    qemu.wait_for_output("qemu-io>");
    qemu
}

#[track_caller]
fn fails(mut process: Process, cause: &str) {
    assert!(!process.wait().success() && process.output().contains(cause), "not {cause:?}");
}

fn one_writer() {
    let (host, url) = (Host::loopback_only(), url("127.0.0.1", 0));
    let [served, running] = ["served", "running"].map(|name| put_random(&host, name, MEBIBYTE));
    let _target = serve(&host, "served");
    fails(host.user("qemu-io -f raw served -c 'write 0 4k'"), "lock");

    let mut machine = qemu_io(|it| host.user(it), "running");
    for arguments in [
        format!("serve running {ELSEWHERE}"),
        format!("serve running --read-only {ELSEWHERE}"),
        format!("copy {url} running"),
        format!("copy running {url}"),
    ] {
        refused(&host, &arguments, "QEMU or another program has it open");
    }
    fails(host.user(&format!("sh -c 'softrdma iser copy {url} - >> running'")), "QEMU");
    machine.close_input();
    machine.finish();

    let _reader = qemu_io(|it| host.user(it), "-r running");
    let _second = serve(&host, &format!("running --read-only {ELSEWHERE}"));
    host.user("qemu-io -r -f raw running -c 'read 0 4k'").finish();
    fails(host.user("qemu-io -f raw running -c 'write 0 4k'"), "lock");
    assert!(get(&host, "served") == served && get(&host, "running") == running);

    put_random(&host, "endless", 16 << 20);
    host.user("touch replaced").finish();
    let _third = serve(&host, "endless --listen 127.0.0.1:3262 --rate 1Mbit");
    let mut copy =
        iser(&host, &format!("copy {} replaced --link udp", super::url("127.0.0.1:3262", 0)));
    copy.wait_until("has begun", |_| host.user("ls -A").finish().contains(".softrdma-copy-"));
    fails(host.user("qemu-io -f raw replaced -c quit"), "lock");
}

/// A device is raw whatever it begins with.
fn device() {
    let host = Host::loopback_only();
    host.user("qemu-img create -q -f qcow2 -o preallocation=full backing 1M").finish();
    // The device detaches itself when its last user has gone.
    let script = "d=$(losetup --find --show backing); exec 3< $d; losetup -d $d; echo $d; exec cat";
    let mut holder = host.root(&format!("sh -ec '{script}'"));
    holder.wait_for_output("\n");
    let device = holder.output().trim().to_owned();
    let serve = || host.root(&format!("softrdma iser serve {device}"));
    let machine = qemu_io(|it| host.root(it), &device);
    fails(serve(), "QEMU or another program has it open");
    drop(machine);
    let mut target = serve();
    target.wait_for_output("listening");
    fails(host.root(&format!("qemu-io -f raw {device} -c 'write 0 4k'")), "lock");
}

fn formats() {
    let (host, url) = (Host::loopback_only(), url("127.0.0.1", 0));
    let disk = put_random(&host, "disk", 16 * MEBIBYTE);
    let raw = put_random(&host, "raw", 64 << 10);
    let _target = serve(&host, "disk");
    let qemu = |format| format!("qemu-img convert -f raw -O {format} raw FILE");
    let compressor = |name| (name, format!("{name} < raw > FILE"));
    for (name, make) in [
        ("qcow2", qemu("qcow2")),
        ("qcow", qemu("qcow")),
        ("QED", qemu("qed")),
        ("VMDK", qemu("vmdk")),
        ("VMDK", qemu("vmdk -o subformat=monolithicFlat")),
        ("VHDX", qemu("vhdx")),
        ("VHD", qemu("vpc -o force_size")),
        ("VDI", qemu("vdi")),
        ("Parallels", qemu("parallels")),
        compressor("xz"),
        compressor("gzip"),
        compressor("zstd"),
        compressor("bzip2"),
    ] {
        host.user(&format!("sh -ec 'rm -f FILE raw.img; {make}'")).finish();
        let (bytes, cause) = (get(&host, "FILE"), format!("it is in the {name} format"));
        refused(&host, &format!("serve FILE {ELSEWHERE}"), &cause);
        refused(&host, &format!("copy {url} FILE"), &cause);
        let mut copy = iser(&host, &format!("copy FILE {url}"));
        assert!(!copy.wait().success() && copy.output().contains(&cause));
        assert!(get(&host, "FILE") == bytes);
        // The command that the message gives does convert it.
        host.user(&format!("sh -ec '{}'", copy.output().split('`').nth(1).unwrap())).finish();
        assert!(get(&host, "raw.img") == raw, "{name}");
    }
    assert!(get(&host, "disk") == disk);
}

fn stays_raw() {
    let (host, url) = (Host::loopback_only(), url("127.0.0.1", 0));
    host.user("sh -ec 'qemu-img create -q -f qcow2 nested 10G; truncate -s 1M disk'").finish();
    let restart = |mut target: Process, arguments| {
        target.signal(Signal::KILL);
        target.wait();
        serve(&host, arguments)
    };
    let target = serve(&host, "disk");
    iser(&host, &format!("copy --format raw nested {url}")).finish();
    let target = restart(target, "disk");
    iser(&host, &format!("copy {url} backup")).finish();
    iser(&host, &format!("copy backup {url}")).finish();
    assert!(get(&host, "backup").starts_with(&get(&host, "nested")));

    let target = restart(target, "nested --format raw");
    let _target = restart(target, "nested backup --read-only");
    host.user("qemu-img create -q -f qcow2 disk 10G").finish();
    refused(&host, &format!("serve disk {ELSEWHERE}"), "it is in the qcow2 format");
    let overwrite = format!("sh -c 'softrdma iser copy {url} - 1<>disk'");
    fails(host.user(&overwrite), "it is in the qcow2 format");
}
