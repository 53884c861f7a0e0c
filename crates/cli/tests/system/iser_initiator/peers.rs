//! Targets that we did not write.

use super::nbd::exercise_with_qemu;
use super::nbd_client::NbdClient;
use super::{INITIATOR, MEBIBYTE, bridge, get, iser, put, put_random, refused, url};
use crate::harness::{Host, Linux, Listener, Suite};
use crate::iser_target::TARGET;

const SIZE: usize = 2 * MEBIBYTE;
const ANN: &str = "a-secret-of-anns";
const DISK: &str = "the-disks-secret";

pub fn register(suite: &mut Suite) {
    suite.add("iser_initiator::tgt", &["tgtd", "qemu-img"], tgt);
    for (name, lun) in [("lio", 0), ("tgt", 1)] {
        let needs = [&Linux::image(), "tgtd", "qemu-img"];
        suite.add(&format!("linux::iser_initiator::{name}"), &needs, move || in_linux(name, lun));
    }
}

/// Finds the disk, and reads and writes its start. Returns what that then holds.
fn exercise(host: &Host, address: &str, lun: u16) -> Vec<u8> {
    let listing = iser(host, &format!("list {address}")).finish();
    assert_eq!(listing.matches("iser://").count(), 1);
    assert!(listing.contains(&url(address, lun)));
    let source = put_random(host, "source", SIZE + 1000);
    iser(host, &format!("copy source {}", url(address, lun))).finish();
    let _bridge = bridge(host, &url(address, lun));
    assert!(NbdClient::connect(host).unwrap().read(0, source.len()) == source);
    exercise_with_qemu(host, SIZE)
}

/// `require` makes the target ask for one-way CHAP, or with `true` also prove itself.
fn chap(host: &Host, address: &str, lun: u16, require: impl Fn(bool)) {
    let url = url(address, lun);
    let copy = |lines: &str| {
        put(host, "secrets", lines.as_bytes());
        format!("copy secrets {url} --secrets secrets")
    };
    require(false);
    refused(host, &format!("copy source {url}"), "CHAP");
    refused(host, &copy("initiator ann not-anns-secret"), "CHAP secrets");
    iser(host, &copy(&format!("initiator ann {ANN}"))).finish();
    require(true);
    iser(host, &copy(&format!("initiator ann {ANN}\ntarget disk {DISK}"))).finish();
    assert!(iser(host, &format!("list {address} --secrets secrets")).finish().contains(&url));
    // Last, because LIO fails other logins until its timer has ended one that was left half way.
    refused(
        host,
        &copy(&format!("initiator ann {ANN}\ntarget disk not-the-disks-secret")),
        "secret is wrong",
    );
}

/// On our own device.
fn tgt() {
    let host = Host::loopback_only();
    let control = "env TGT_IPC_SOCKET=tgtd";
    let _tgtd = host.serve(&format!("{control} tgtd -f --iser pool_sz_mb=64"), Listener::Cm(3260));
    let administer =
        |step: &str| host.user(&format!("{control} tgtadm --lld iser {step}")).finish();
    put_random(&host, "disk", 2 * SIZE);
    for step in [
        &format!("--mode target --op new --targetname {TARGET}"),
        "--mode logicalunit --op new --lun 1 --backing-store disk",
        "--mode logicalunit --op update --lun 1 --params thin_provisioning=1",
        "--mode target --op bind --initiator-address ALL",
        &format!("--mode target --op bind --initiator-name {INITIATOR}"),
    ] {
        administer(&format!("--tid 1 {step}"));
    }
    let image = exercise(&host, "127.0.0.1", 1);
    assert!(get(&host, "disk")[..SIZE] == image);
    iser(&host, &format!("copy {} whole", url("127.0.0.1", 1))).finish();
    assert!(get(&host, "whole") == get(&host, "disk"));
    chap(&host, "127.0.0.1", 1, |is_mutual| {
        let (user, secret, way) =
            if is_mutual { ("disk", DISK, "--outgoing") } else { ("ann", ANN, "") };
        administer(&format!("--mode account --op new --user {user} --password {secret}"));
        administer(&format!("--mode account --op bind --tid 1 --user {user} {way}"));
    });
}

/// On Linux's Soft-RoCE.
fn in_linux(name: &str, lun: u16) {
    let (linux, address) = (Linux::up(), Linux::ADDRESS.to_string());
    let recipe = format!("{name}-target");
    linux.recipe(&[&recipe, "start"]).finish();
    exercise(&linux.host, &address, lun);
    let image = linux.host.directory().join("image");
    linux.start(&format!("cmp -n {SIZE} /run/{name}.img /host{}", image.display())).finish();
    if name == "lio" {
        let group = format!("/sys/kernel/config/target/iscsi/{TARGET}/tpgt_1");
        chap(&linux.host, &address, lun, |is_mutual| {
            let (user, secret, way) =
                if is_mutual { ("disk", DISK, "_mutual") } else { ("ann", ANN, "") };
            let set =
                format!("printf {user} > auth/userid{way} && printf {secret} > auth/password{way}");
            linux.start(&format!("cd {group} && {set} && echo 1 > attrib/authentication")).finish();
        });
    }
    linux.recipe(&[&recipe, "stop"]).finish();
}
