//! `softrdma iser serve`, with initiators that we did not write.

mod config;
mod linux;

use std::fs;
use std::io::{Read, Write};

use rustix::process::Signal;
use softrdma_iscsi::pdu::Command;
use softrdma_iscsi::{CmdSn, TaskTag};
use softrdma_scsi::{Cdb, MAX_TRANSFER};

use crate::harness::{Host, HostPair, Process, Setting, Suite};
use crate::limits::{cap_memory, log_in};

pub const TARGET: &str = "iqn.2000-01.com.example:disk";
const SECRETS: &str = "initiator ann first-long-secret\ntarget disk second-long-secret\n";
const LIBISCSI: &[&str] = &["iscsi-ls", "iscsi-inq", "iscsi-perf", "iscsi-test-cu"];

pub fn register(suite: &mut Suite) {
    suite.waiting(|suite| suite.add("iser_target::iscsi_family", LIBISCSI, iscsi_family));
    suite.add_each("iser_target::libiscsi_reads", Setting::ALL, LIBISCSI, libiscsi_reads);
    suite.add("iser_target::libiscsi_writes", LIBISCSI, libiscsi_writes);
    suite.add("iser_target::chap_and_allow_list", LIBISCSI, chap_and_allow_list);
    suite.add("iser_target::defaults", LIBISCSI, defaults);
    suite.add("iser_target::bad_arguments", &[], bad_arguments);
    suite.add("iser_target::memory_of_deaf_sessions", &[], memory_of_deaf_sessions);
    suite.add("iser_target::qemu", &["qemu-img", "qemu-io"], qemu);
    config::register(suite);
    linux::register(suite);
}

/// Starts the target, and waits until it listens.
#[track_caller]
pub fn serve(host: &Host, arguments: &str) -> Process {
    let options = &host.options;
    let mut target =
        host.user(&format!("softrdma iser serve --target {TARGET} {options} {arguments}"));
    target.wait_for_output("listening at ");
    target
}

/// The same, with a new file called `disk` as LUN 0.
#[track_caller]
fn serve_disk(host: &Host, arguments: &str) -> Process {
    host.user("truncate -s 32M disk").finish();
    fs::write(host.directory().join("secrets"), SECRETS).unwrap();
    serve(host, &format!("disk {arguments}"))
}

#[track_caller]
fn fails_with(mut process: Process, text: &str) {
    assert!(!process.wait().success() && process.output().contains(text), "expected {text:?}");
}

/// Runs tests of iscsi-test-cu, of which so many must pass and none be skipped.
#[track_caller]
fn passes(host: &Host, tests: &str, url: &str, count: usize) {
    let mut run = host.verbs(&format!("iscsi-test-cu --dataloss --normal --test {tests} {url}"));
    let report = run.finish().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(report.contains(&format!("tests {count} {count} {count} 0 0")));
    assert!(!report.contains("SKIPPED"));
}

fn iscsi_family() {
    let host = Host::loopback_only();
    let _target = serve_disk(&host, "");
    passes(&host, "iSCSI", &format!("iscsi://127.0.0.1/{TARGET}/0?header_digest=crc32c"), 15);
}

fn libiscsi_reads(setting: Setting) {
    let pair = HostPair::new(setting);
    let portal = std::net::SocketAddr::new(pair.gid_address(), 3261);
    let _target = serve_disk(pair.server(), "--listen [::]:3261");
    let listing = pair.client().user(&format!("iscsi-ls -s iscsi://{portal}")).finish();
    assert!(listing.contains(&format!("Target:{TARGET} Portal:{portal},1\nLun:0 ")), "{listing}");
    let run = |tool| pair.client().verbs(&format!("{tool} iser://{portal}/{TARGET}/0")).finish();
    assert!(run("iscsi-inq").contains("Peripheral Device Type:DIRECT_ACCESS"));
    for tool in ["iscsi-perf -t 1 -m 32 -b 8 -r", "iscsi-perf -t 1 -m 8 -b 256"] {
        let report = run(tool);
        assert!(report.contains("finished.") && !report.contains("iops average 0 "), "{report}");
    }
}

/// Over iSER, libiscsi 1.19 announces immediate data and leaves them out.
fn libiscsi_writes() {
    let host = Host::loopback_only();
    let _target = serve_disk(&host, "");
    passes(&host, "SCSI.Verify16.Simple", &format!("iser://127.0.0.1/{TARGET}/0"), 1);
    passes(&host, "SCSI.Write16.Simple", &format!("iser://127.0.0.1/{TARGET}/0"), 1);
    assert_eq!(fs::read(host.directory().join("disk")).unwrap()[..128 << 10], [0xa6; 128 << 10]);
}

/// Its libiscsi also crashes above 256 KiB a command, and when it is asked to log out.
fn qemu() {
    let host = Host::loopback_only();
    let (mut target, url) = (serve_disk(&host, ""), format!("iser://127.0.0.1/{TARGET}/0"));
    host.user("dd if=/dev/urandom of=image bs=1M count=8 seek=4").finish();
    host.verbs(&format!("qemu-img convert -n -W -f raw -O raw image {url}")).finish();
    host.verbs(&format!("qemu-img compare -f raw -F raw image {url}")).finish();
    host.user("cmp -n 12M image disk").finish();
    let commands = "-c 'write -P 7 1000 3M' -c 'read -P 7 1000 3M' -c 'discard 8M 1M' -c flush";
    host.verbs(&format!("qemu-io -f raw {commands} {url}")).finish();

    let mut idle = host.verbs(&format!("qemu-io -f raw {url}"));
    idle.wait_for_output("qemu-io>");
    target.signal(Signal::TERM);
    assert!(target.finish().ends_with("(iSER): disconnected\n"));
}

fn chap_and_allow_list() {
    const ANN: &str = "iqn.2000-01.com.example:ann";
    let pair = HostPair::new(Setting::Veth);
    let (address, client) = (pair.address(), pair.client());
    let rules = format!("--allow '{}, ::1' --allow ::ffff:{}/127", ANN.to_uppercase(), client.ipv4);
    let mut target =
        serve_disk(pair.server(), &format!("--listen 0.0.0.0 --secrets secrets {rules}"));
    let ask = |host: &Host, name: &str, user: &str, options: &str| {
        host.user(&format!("iscsi-inq -i {name} iscsi://{user}{address}/{TARGET}/0{options}"))
    };
    let user = "ann%first-long-secret@";
    ask(client, ANN, user, "").finish();
    ask(client, ANN, user, "?target_user=disk&target_password=second-long-secret").finish();
    fails_with(ask(client, ANN, user, "?target_user=disk&target_password=guess"), "CHAP_R");
    fails_with(ask(client, ANN, "ann%guess@", ""), "Authentication failure");
    fails_with(ask(client, ANN, "", ""), "Authentication failure");
    fails_with(ask(client, "iqn.2000-01.com.example:bob", user, ""), "Authorization failure");
    let discover = |user| client.user(&format!("iscsi-ls -i {ANN} iscsi://{user}{address}"));
    assert!(discover(user).finish().contains(TARGET));
    fails_with(discover(""), "Authentication failure");
    assert!(!ask(pair.server(), ANN, user, "").wait().success());
    target.wait_for_output("the address is not on the allow list");
    assert!(!target.output().contains("long-secret"));
}

fn defaults() {
    let pair = HostPair::new(Setting::Veth);
    let host = pair.server();
    host.user("truncate -s 1M 'My Disk.img' other").finish();
    let mut target = host.user("softrdma iser serve --read-only 'My Disk.img' other");
    let name = "iqn.2000-01.invalid.softrdma:host1.my-disk";
    target.wait_for_output(&format!(
        "listening at 127.0.0.1:3260 for iSER and iSCSI/TCP as {name}\n"
    ));
    let outside = format!("iscsi-inq iscsi://{}/{name}/0", pair.address());
    assert!(!pair.client().user(&outside).wait().success());
    passes(host, "SCSI.ReadOnly", &format!("iscsi://127.0.0.1/{name}/1"), 1);
    target.signal(Signal::INT);
    target.finish();
}

fn bad_arguments() {
    let host = Host::loopback_only();
    let _target = serve_disk(&host, "");
    host.user("truncate -s 1M other").finish();
    for (arguments, complaint) in [
        ("missing", "missing"),
        ("other", "cannot listen for TCP at 127.0.0.1:3260: Address already in use"),
        ("other --listen 0", "0 needs an address before it, as in 127.0.0.1:0"),
        ("other --target disk", "an iSCSI name starts with iqn."),
        ("other --allow 10.0.0.0/33", "it is no address or network"),
        ("other --secrets missing", "cannot use the secrets in \"missing\": No such file"),
        ("other --secrets other", "line 1 is neither"),
    ] {
        fails_with(host.user(&format!("softrdma iser serve {arguments}")), complaint);
    }
}

/// Each asks for far more than its own allowance of 16 MiB, and takes only the first bytes.
fn memory_of_deaf_sessions() {
    const SESSIONS: u8 = 48;
    let host = Host::loopback_only();
    let target = serve_disk(&host, "");
    cap_memory(&host, &target, 1024);
    let (expected_length, cdb) = (MAX_TRANSFER as u32, Cdb::read(0, MAX_TRANSFER as u32 / 512).0);
    let read = Command { is_final: true, reads: true, expected_length, cdb, ..Default::default() };
    let reads: Vec<_> = (0..128)
        .flat_map(|n| Command { tag: TaskTag(n), cmd_sn: CmdSn(n), ..read }.encode(0))
        .collect();
    let connect = |number| {
        let (mut stream, _) = log_in(&host, number);
        stream.write_all(&reads).unwrap();
        stream.read_exact(&mut [0; 4096]).unwrap();
        stream
    };
    let _deaf: Vec<_> = (0..SESSIONS).map(connect).collect();

    let mebibytes = target.peak_memory() >> 20;
    let assured = 4 * usize::from(SESSIONS);
    assert!((assured / 2..assured + 256).contains(&mebibytes), "{mebibytes} MiB");
}
