//! Linux's own initiator, and the target on Linux's own RDMA device.

use std::fs;

use rustix::process::Signal;

use super::config::{disk, reload, serve};
use super::{TARGET, fails_with, serve_disk};
use crate::harness::{Linux, Process, Suite};

/// Starts every script. `configure` takes lines of iscsid.conf, and `log_in` an interface and a host.
const PRELUDE: &str = r#"
set -e
configure() {
    rm -rf /etc/iscsi/nodes/* /etc/iscsi/send_targets/*
    printf '%s\n' node.session.initial_login_retry_max=1 'node.conn[0].timeo.login_timeout=60' \
        'node.conn[0].timeo.noop_out_interval=1' 'node.conn[0].timeo.noop_out_timeout=60' "$@" \
        | sed 's/=/ = /' > /etc/iscsi/iscsid.conf
}
log_in() {
    iscsiadm -m discovery -t sendtargets -I $1 -p $2
    iscsiadm -m node --login
    until disk=$(ls /dev/sd? 2> /dev/null) && blockdev --getsize64 $disk 2> /dev/null; do sleep 0.2; done
}
log_out() {
    iscsiadm -m node --logout
}
# Sizes on both sides of the immediate data and of the first burst.
round_trip() {
    head -c 1M /dev/urandom > /run/data
    for size in 512 8K 12K 16K 68K 1M; do
        dd if=/run/data of=$disk bs=$size count=1 oflag=direct status=none
        dd if=$disk bs=$size count=1 iflag=direct status=none | cmp - <(head -c $size /run/data)
    done
}
modprobe -a ib_iser iscsi_tcp sd_mod
if ! pidof -q iscsid; then
    configure
    setsid iscsid --foreground > /run/iscsid.log 2>&1 &
    until ss -Hlx | grep -q ISCSIADM; do sleep 0.2; done
fi
"#;

pub fn register(suite: &mut Suite) {
    let needs = [&Linux::image(), "mkfs.ext4", "iscsi-inq"];
    suite.add("linux::iser_target::ext4", &needs, ext4);
    suite.add("linux::iser_target::chap_digests_and_shutdown", &needs, chap_digests_and_shutdown);
    suite.add("linux::iser_target::reload_under_load", &needs, reload_under_load);
    suite.add("linux::iser_target::system_back_end_on_rxe", &needs, system_back_end_on_rxe);
}

fn run(linux: &Linux, script: &str) -> Process {
    linux.start(&format!("{PRELUDE}{script}"))
}

fn ext4() {
    let linux = Linux::up();
    let (host, ip) = (&linux.host, linux.host.ipv4);
    let mut target = serve_disk(host, &format!("--listen {ip}"));
    let report = run(&linux, &format!("configure; log_in iser {ip}; round_trip")).finish();
    assert!(report.contains(&format!("{ip}:3260,1 {TARGET}")), "{report}");
    let script =
        "disk=$(ls /dev/sd?); mkfs.ext4 -q -F $disk; mkdir -p /run/mnt; mount $disk /run/mnt
        mkdir /run/mnt/a; seq 400000 > /run/mnt/a/numbers; cp /run/data /run/mnt/gone; sync
        rm /run/mnt/gone; fstrim /run/mnt; umount /run/mnt; e2fsck -fn $disk; log_out";
    run(&linux, script).finish();
    target.signal(Signal::TERM);
    let log = target.finish();
    assert_eq!(log.lines().filter(|line| line.contains("(iSER)")).count(), 2, "one whole session");

    host.user("e2fsck -fn disk").finish();
    host.user("debugfs -R 'dump /a/numbers numbers' disk").finish();
    let numbers = fs::read_to_string(host.directory().join("numbers")).unwrap();
    assert!(numbers.lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=400_000));
}

fn chap_digests_and_shutdown() {
    let linux = Linux::up();
    let ip = linux.host.ipv4;
    let mut target = serve_disk(&linux.host, &format!("--listen {ip} --secrets secrets"));
    let chap = |secret: &str| {
        format!(
            "configure {{node.session,discovery.sendtargets}}.auth.{{authmethod=CHAP,username=ann,\
             password={secret},username_in=disk,password_in=second-long-secret}}"
        )
    };
    fails_with(
        run(&linux, &format!("{}; log_in iser {ip}", chap("a-wrong-secret"))),
        "Login failed",
    );
    target.wait_for_output("CHAP user or secret is wrong");

    let right = chap("first-long-secret");
    let script = format!(
        "{right} node.session.auth.chap_algs=SHA256 node.conn[0].iscsi.{{Header,Data}}Digest=CRC32C
         log_in default {ip}; round_trip; grep . /sys/class/iscsi_connection/*/*_digest; log_out"
    );
    let report = run(&linux, &script).finish();
    assert!(report.contains("header_digest:1") && report.contains("data_digest:1"), "{report}");

    run(&linux, &format!("{right}; log_in iser {ip}; round_trip")).finish();
    target.signal(Signal::TERM);
    let log = target.finish();
    let aftermath = run(&linux, "cat /run/iscsid.log; log_out").finish();
    assert!(aftermath.contains("Target requests logout within 5 seconds"), "{aftermath}");
    assert!(log.ends_with("(iSER): logged out\n"), "{log}");
}

fn reload_under_load() {
    let linux = Linux::up();
    let (host, ip) = (&linux.host, linux.host.ipv4);
    let targets = |second: String| {
        let [one, two] = ["one", "two"].map(|name| format!("[[target]]\nname = 'iqn.a:{name}'\n"));
        let [a, b] = [disk("a", ""), disk("b", "block-size = 4096")];
        format!("listen = '{ip}'\n{one}{a}{second}{two}{b}")
    };
    let mut target = serve(host, &targets(disk("c", "")));
    let script = format!(
        r#"configure; iscsiadm -m discovery -t sendtargets -I iser -p {ip}; iscsiadm -m node --login
        luns() {{ ls -d /sys/class/scsi_disk/*:$1/device/block/* 2> /dev/null | sed 's,.*/,/dev/,'; }}
        until [ $(luns 0 | wc -l) = 2 ] && [ -b "$(luns 1)" ]; do sleep 0.2; done
        rm -f /run/reloaded
        rounds() {{ for disk in $(luns 0); do round_trip; done; }}
        rounds; echo loaded; until [ -e /run/reloaded ]; do rounds; done; rounds
        disk=$(luns 1); ! dd if=$disk of=/dev/null count=1 iflag=direct || exit 1
        iscsiadm -m session --rescan; until [ -b "$(luns 2)" ]; do sleep 0.2; done
        disk=$(luns 2); round_trip; log_out"#
    );
    // A disk with larger blocks takes no 512 bytes.
    let mut load = linux.start(&format!("{}{script}", PRELUDE.replace("in 512 ", "in 4K ")));
    load.wait_for_output("loaded");
    assert!(reload(host, &mut target, &targets(disk("d", "lun = 2"))).contains("reloaded"));
    linux.start("touch /run/reloaded").finish();
    load.finish();
    assert_eq!(target.output().matches("logged in to").count(), 2);
}

fn system_back_end_on_rxe() {
    let (linux, ip) = (Linux::up(), Linux::ADDRESS);
    let program = linux.host.user("sh -c 'command -v softrdma'").finish();
    let mut target = linux.start(&format!(
        "truncate -s 8M /run/disk; echo $$ > /run/target.pid
         exec /host{} iser serve /run/disk --device rxe0 --listen {ip} --target {TARGET}",
        program.trim()
    ));
    target.wait_for_output("listening at ");
    let mut inquiry = linux.host.verbs(&format!("iscsi-inq iser://{ip}/{TARGET}/0"));
    assert!(inquiry.finish().contains("DIRECT_ACCESS"));
    let script = format!(
        "configure; log_in iser {ip}; round_trip; log_out
         cmp -n 1M /run/data /run/disk; kill $(cat /run/target.pid)"
    );
    run(&linux, &script).finish();
    assert_eq!(target.finish().matches("(iSER): logged in").count(), 2);
}
