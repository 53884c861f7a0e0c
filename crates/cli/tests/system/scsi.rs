//! The SCSI disk behind `softrdma iser serve`, judged by libiscsi, sg3_utils and strace.

use std::fs::{self, File};

use crate::harness::{Host, Process, ROOT, Suite, compile};
use crate::iser_target::TARGET;

const READY: &str = "listening at ";
const CLIENT: &[&str] = &["cc", "/usr/include/iscsi/iscsi.h"];

/// The SKIPPED lines that the SCSI family prints for tgt 1.0.85.
const SKIPS_OF_TGT: usize = 81;

const READ: &str = "28000000000000000100:in=512";
const WRITE: &str = "2a000000000000000100:out=512";
const WRITE_FUA: &str = "2a080000000000000100:out=512";
const SYNCHRONIZE_CACHE: &str = "35000000000000000000";

const OUT_OF_SPACE: &str = "sense 7/2707";
const WRITE_ERROR: &str = "sense 3/0c00";
const READ_ERROR: &str = "sense 3/1100";

pub fn register(suite: &mut Suite) {
    let client_and = |programs: &[&'static str]| [CLIENT, programs].concat();
    let test_cu = &["iscsi-test-cu"];
    suite.waiting(|suite| {
        suite.add("scsi::conformance", test_cu, conformance);
        suite.add(
            "scsi::conformance_with_4096_byte_blocks",
            test_cu,
            conformance_with_large_blocks,
        );
    });
    suite.add(
        "scsi::conformance_on_disk_with_two_paths",
        test_cu,
        conformance_on_disk_with_two_paths,
    );
    suite.add("scsi::conformance_when_read_only", test_cu, conformance_when_read_only);
    suite.add("scsi::pages_decode", &client_and(&["sg_vpd"]), pages_decode);
    for scheme in ["iscsi", "iser"] {
        let name = |test| format!("scsi::{test}::{scheme}");
        let strace = client_and(&["strace"]);
        suite.add(&name("status_follows_fdatasync"), &strace, || status_follows_fdatasync(scheme));
        suite.add(&name("io_errors"), &strace, || io_errors(scheme));
        suite.add(&name("full_disk"), CLIENT, || full_disk(scheme));
    }
    // Only root makes loop devices.
    let loop_devices = client_and(&[ROOT, "/dev/loop-control"]);
    suite.add("scsi::block_device", &loop_devices, block_device);
}

fn url(scheme: &str) -> String {
    format!("{scheme}://127.0.0.1/{TARGET}/0")
}

fn serve_command(arguments: &str) -> String {
    format!("softrdma iser serve --target {TARGET} {arguments}")
}

/// Makes `image`, and serves it under `wrapper`.
fn serve(host: &Host, wrapper: &str, image: &str, options: &str) -> Process {
    host.user(&format!("truncate --size 64M {image}")).finish();
    let mut server = host.user(&format!("{wrapper} {} {options}", serve_command(image)));
    server.wait_for_output(READY);
    server
}

/// Over iSER, Valgrind would report libiscsi itself.
fn host_for(scheme: &str) -> Host {
    let mut host = Host::loopback_only();
    host.uses_valgrind &= scheme != "iser";
    host
}

fn client_command(scheme: &str, commands: &[&str]) -> String {
    let client = compile("scsi_client", "cc scsi_client.c -liscsi");
    format!("{client} {} {}", url(scheme), commands.join(" "))
}

/// The result of each command. See `tests/c/scsi_client.c`.
fn send(host: &Host, scheme: &str, commands: &[&str]) -> Vec<String> {
    host.verbs(&client_command(scheme, commands)).finish().lines().map(String::from).collect()
}

/// A file system of 256 KiB, at `small/`.
fn mount_small(host: &Host) {
    host.root("mount --mkdir --types tmpfs --options size=256k tmpfs small").finish();
}

/// Runs tests of libiscsi's suite. Gives how many passed, and the lines that tell of skips.
fn run_suite(host: &Host, tests: &str, paths: usize) -> (usize, Vec<String>) {
    let urls = vec![url("iscsi"); paths].join(" ");
    let output =
        host.user(&format!("iscsi-test-cu --dataloss --normal --test {tests} {urls}")).finish();
    // Total, ran, passed, failed.
    let summary = output.lines().find_map(|line| line.trim().strip_prefix("tests ")).unwrap();
    let counts: Vec<usize> =
        summary.split_whitespace().map(|count| count.parse().unwrap()).collect();
    assert_eq!((counts[2], counts[3]), (counts[0], 0), "{output}");
    (counts[2], output.lines().filter(|line| line.contains("SKIPPED")).map(String::from).collect())
}

fn conformance() {
    let host = Host::loopback_only();
    // The suite causes thousands of flushes, which are slow on a real disk.
    let _server = serve(&host, "", "/dev/shm/disk.img", "");
    let (passed, skips) = run_suite(&host, "SCSI", 1);
    assert_eq!(passed, 215);
    assert!(skips.len() <= SKIPS_OF_TGT, "{skips:#?}");
}

fn conformance_with_large_blocks() {
    // One ignores the disk's limit on a transfer, and the other takes a block to be 512 bytes.
    const UNFIT: [&str; 2] = ["SCSI.ExtendedCopy", "SCSI.ProutReserve"];
    let host = Host::loopback_only();
    let _server = serve(&host, "", "/dev/shm/disk.img", "--block-size 4K");
    let names = host.user("iscsi-test-cu --list").finish();
    let is_suite = |name: &&str| name.strip_prefix("SCSI.").is_some_and(|it| !it.contains('.'));
    let suites: Vec<_> = names.lines().filter(is_suite).filter(|it| !UNFIT.contains(it)).collect();
    assert_eq!(run_suite(&host, &suites.join(","), 1).0, 196);
}

/// Here writes go through the workers, and holes through a real file system.
fn conformance_on_disk_with_two_paths() {
    let host = Host::loopback_only();
    let _server = serve(&host, "", "disk.img", "");
    let tests = "SCSI.MultipathIO,SCSI.Write10,SCSI.Unmap,SCSI.GetLBAStatus";
    assert_eq!(run_suite(&host, tests, 2), (16, Vec::new()));
}

fn conformance_when_read_only() {
    let host = Host::loopback_only();
    let _server = serve(&host, "", "disk.img", "--read-only");
    assert_eq!(run_suite(&host, "SCSI.ReadOnly", 1), (1, Vec::new()));
}

fn pages_decode() {
    let host = Host::loopback_only();
    let _server = serve(&host, "", "disk.img", "");
    let port = format!("{TARGET},t,0x0001");
    for (decoder, page, facts) in [
        (
            "sg_inq -d",
            "0000",
            &["SPC-4", "SBC-3", "CmdQue=1", "Vendor identification: SOFTRDMA"][..],
        ),
        ("sg_vpd", "0183", &["designator type: NAA", "Relative target port: 0x1", &port]),
        ("sg_vpd", "0186", &["SIMPSUP=1", "V_SUP=1"]),
        (
            "sg_vpd",
            "01b0",
            &["Maximum transfer length: 8192 blocks", "Optimal unmap granularity: 8 blocks"],
        ),
        ("sg_vpd", "01b2", &["(LBPU): 1", "(LBPWS): 1", "(LBPRZ): 1", "thin provisioned"]),
    ] {
        let reply = send(&host, "iscsi", &[&format!("12{page}010000:in=256")]).remove(0);
        fs::write(host.directory().join("page"), reply.strip_prefix("good ").unwrap()).unwrap();
        let decoded = host.user(&format!("{decoder} --inhex=page")).finish();
        assert!(
            facts.iter().all(|fact| decoded.contains(fact)) && !decoded.contains("<<"),
            "{decoded}"
        );
    }
}

/// Traces the calls on the image, and tampers with them.
fn strace(host: &Host, options: &str) -> String {
    let image = host.directory().join("disk.img");
    format!("strace -f -qq --signal none --trace-path {} -A -o log {options}", image.display())
}

/// strace and the client append to one file, so it has the true order of calls and statuses. Each
/// fdatasync is held up, which gives an early status time to arrive.
fn status_follows_fdatasync(scheme: &str) {
    let host = host_for(scheme);
    let options =
        "--successful-only --trace pwrite64,fdatasync --inject fdatasync:delay_enter=200ms";
    let _server = serve(&host, &strace(&host, options), "disk.img", "");
    let commands = [WRITE, SYNCHRONIZE_CACHE, WRITE_FUA, "91020000000000000000000000000000"];
    host.verbs(&format!("sh -c '{} >> log'", client_command(scheme, &commands))).finish();

    let log = fs::read_to_string(host.directory().join("log")).unwrap();
    let event = |line: &str| {
        ["pwrite64", "fdatasync", "good"].into_iter().find(|event| line.contains(event))
    };
    let events: Vec<_> = log.lines().map(|line| event(line).unwrap_or(line)).collect();
    let expected = "pwrite64 good, fdatasync good, pwrite64 fdatasync good, fdatasync good";
    assert_eq!(events.join(" "), expected.replace(',', ""), "{log}");
}

fn io_errors(scheme: &str) {
    for (calls, error, commands, expected) in [
        ("pread64,preadv2", "EIO", [READ, WRITE], [READ_ERROR, "good"]),
        ("pwrite64", "EIO", [WRITE, SYNCHRONIZE_CACHE], [WRITE_ERROR, "good"]),
        ("fdatasync", "EIO", [WRITE_FUA, SYNCHRONIZE_CACHE], [WRITE_ERROR; 2]),
        ("fdatasync", "ENOSPC", [WRITE, SYNCHRONIZE_CACHE], ["good", OUT_OF_SPACE]),
    ] {
        let host = host_for(scheme);
        let failing = strace(&host, &format!("--trace {calls} --inject {calls}:error={error}"));
        // Otherwise the failing read would be the one that looks for another format.
        let options = format!("--format raw {}", "");
        let server = serve(&host, &failing, "disk.img", &options);
        assert_eq!(send(&host, scheme, &commands), expected, "{calls} fails with {error}");
        assert!(server.output().contains("disk.img\": "), "the log does not tell of the error");
    }
}

fn full_disk(scheme: &str) {
    let host = host_for(scheme);
    mount_small(&host);
    let _server = serve(&host, "", "small/disk.img", "");
    let (first, second) = ("2a000000000000018000:out=196608", "2a000000100000018000:out=196608");
    let unmap_first = "41080000000000018000:zeros=512";
    let results = send(&host, scheme, &[first, second, unmap_first, second]);
    assert_eq!(results, ["good", OUT_OF_SPACE, "good", "good"]);
}

/// A loop device with 4 KiB sectors on a small file system, where write-back really fails.
fn block_device() {
    let host = Host::loopback_only();
    mount_small(&host);
    host.root("truncate --size 8M small/backing").finish();
    let device = host.root("losetup --find --show --sector-size 4096 small/backing").finish();
    // Detached while it is open, it goes away with its last user.
    let witness = File::open(device.trim()).unwrap();
    host.root(&format!("losetup --detach {device}")).finish();

    let mut server = host.root(&serve_command(&device));
    server.wait_for_output(READY);
    let mut rival = host.root(&serve_command(&format!("{device} --listen 127.0.0.1:3261")));
    assert!(!rival.wait().success() && rival.output().contains("in use by another program"));

    let (write, unmap) = ("2a080000000100000100:out=4096", "41080000000100000100:zeros=4096");
    let second_block = || host.root("od -An -j4096 -N1 -c small/backing").finish();
    let results = send(&host, "iscsi", &["25000000000000000000:in=8", write]);
    assert_eq!(results, ["good 00 00 07 ff 00 00 10 00", "good"]);
    assert_eq!(second_block().trim(), "x");
    assert_eq!(send(&host, "iscsi", &[unmap]), ["good"]);
    assert_eq!(host.root("stat --format %b small/backing").finish().trim(), "0");

    let too_much = "2a000000000000010000:out=1048576";
    let results = send(&host, "iscsi", &[too_much, SYNCHRONIZE_CACHE]);
    assert!(results == ["good", OUT_OF_SPACE] || results == ["good", WRITE_ERROR], "{results:?}");
    // Linux tells each opener once, and then calls the lost blocks synced. The disk must not.
    assert!(witness.sync_data().is_err() && witness.sync_data().is_ok());
    assert_eq!(send(&host, "iscsi", &[SYNCHRONIZE_CACHE]), results[1..]);
}
