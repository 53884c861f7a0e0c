//! `--config`, reloading, and `softrdma iser sessions`.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use super::{LIBISCSI, fails_with};
use crate::harness::{Host, Process, Suite};
use crate::iser_initiator::bridge;
use crate::iser_initiator::nbd_client::{NbdClient, WRITE};

const FILE: &str = "etc/targets.toml";
const WEB: &str = "[[target]]\nname = 'iqn.a:web'\n";

pub fn register(suite: &mut Suite) {
    suite.add("iser_target::a_bad_configuration_names_its_line", &[], mistakes);
    suite.add("iser_target::a_configuration_is_served_and_reloaded", LIBISCSI, reloading);
}

/// `serve` makes the disks, in the file's directory.
pub fn configure(host: &Host, text: impl AsRef<[u8]>) {
    host.user("sh -ec 'mkdir -p etc; cd etc; truncate -s 8M a b c d'").finish();
    fs::write(host.directory().join(FILE), text).unwrap();
}

pub fn serve(host: &Host, text: &str) -> Process {
    configure(host, text);
    let mut target = host.user(&format!("softrdma iser serve --config {FILE}"));
    target.wait_for_output("listening at ");
    target
}

/// Gives what the target has logged since.
pub fn reload(host: &Host, target: &mut Process, text: &str) -> String {
    let start = target.output().len();
    configure(host, text);
    target.signal(Signal::HUP);
    let is_over = |log: &str| log.contains("reloaded: ") || log.contains("cannot reload");
    target.wait_until("has reloaded", |it| is_over(&it.output()[start..]));
    target.output()[start..].into()
}

pub fn disk(path: &str, settings: &str) -> String {
    format!("[[target.disk]]\npath = '{path}'\n{settings}\n")
}

fn mistakes() {
    let host = Host::loopback_only();
    let with = |settings| format!("{WEB}{}", disk("a", settings));
    for (text, complaint) in [
        (String::new(), "has no [[target]]"),
        (format!("listen = '1:2:3'\n{WEB}"), "line 1: \"1:2:3\": cannot resolve"),
        ("[[target]]\nname = 'web'".into(), "line 2: an iSCSI name starts with"),
        (format!("{WEB}{WEB}"), "line 3: there is already a target"),
        (format!("{WEB}allow = []"), "line 3: an empty allow list"),
        (format!("{WEB}allow = ['10.0.0.0/33']"), "line 3: \"10.0.0.0/33\": it is no address"),
        (
            format!("{WEB}secrets = 'a'"),
            "line 3: cannot use the secrets in \"etc/a\": the file is larger",
        ),
        (format!("{WEB}\"\\u001b[2J\" = 1"), "line 3: unknown field ` [2J`"),
        (format!("{WEB}{}", disk("missing", "")), "line 4: cannot serve \"etc/missing\": No such"),
        (with("blocksize = 4096"), "line 5: unknown field `blocksize`"),
        (with("block-size = 4000"), "line 5: a block size is 512,"),
        (with("read-only = 'yes'"), "line 5: invalid type"),
        (with("format = 'qcow2'"), "line 5: the only format"),
        (with("lun = 256"), "line 5: a LUN is a number"),
        (with("lun = 1") + &disk("b", "lun = 1"), "line 8: another disk of this target has"),
        (with("serial = 'x'") + &disk("b", "serial = 'x'"), "line 8: \"etc/a\" already has"),
        (with("") + &disk("a", ""), "line 7: cannot serve \"etc/a\": it is being served"),
    ] {
        configure(&host, text);
        fails_with(host.user(&format!("softrdma iser serve --config {FILE}")), complaint);
    }
}

fn reloading() {
    let host = Host::loopback_only();
    let (b, c) =
        (disk("b", "block-size = '4KiB'\nserial = 'web-b'"), disk("c", "read-only = true"));
    let private =
        format!("[[target]]\nname = 'iqn.a:db'\nallow = 'iqn.a:db1'\n{}", disk("d", "lun = 9"));
    let first =
        format!("\u{feff}listen = ['127.0.0.1', ':3261']\n{WEB}{}{b}{private}", disk("a", ""));
    let mut target = serve(&host, &first.replace('\n', "\r\n"));
    let disks = |portal: &str| {
        let listing: Value =
            host.user(&format!("softrdma iser list {portal} --json")).finish().parse().unwrap();
        let disks = listing["targets"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| it["disks"].as_array().unwrap());
        Vec::from_iter(
            disks.map(|it| format!("{} {} {}", it["lun"], it["block_size"], it["read_only"])),
        )
    };
    assert_eq!(disks("127.0.0.1:3261,1"), ["0 512 false", "1 4096 false"]);
    assert_eq!(disks("127.0.0.1 --initiator iqn.a:db1")[0], "9 512 false");
    assert!(
        host.user("iscsi-inq -e 1 -c 128 iscsi://127.0.0.1/iqn.a:web/1")
            .finish()
            .contains("[web-b]")
    );
    fails_with(host.user("iscsi-inq -i iqn.a:web1 iscsi://127.0.0.1/iqn.a:db/9"), "Authorization");
    target.wait_for_output("(TCP): login refused: it is not on the allow list");
    assert!(target.output().contains("iqn.a:web1 at 127.0.0.1:"));

    let _bridge = bridge(&host, "iser://127.0.0.1/iqn.a:web/1");
    let mut client = NbdClient::connect(&host).unwrap();
    client.call(WRITE, 0, 4096, &[1; 4096]).unwrap();
    for (text, complaint) in [
        (format!("{WEB}{c}oops"), "line 6"),
        (format!("{WEB}{c}{}", disk("b", "")), "being served with other settings"),
        (format!("{WEB}{}", disk("c", "lun = 1")), "LUN 1 is in use for \"etc/b\""),
        (format!("listen = '0.0.0.0'\n{WEB}{b}"), "0.0.0.0:3260 overlaps 127.0.0.1:3260"),
        (format!("listen = '192.0.2.99'\n{WEB}{c}"), "cannot listen"),
    ] {
        assert!(reload(&host, &mut target, &text).contains(complaint));
    }
    assert_eq!(disks("127.0.0.1:3261").len(), 2);

    // No disk takes another's LUN.
    let log = reload(&host, &mut target, &format!("{WEB}{b}{c}"));
    assert!(log.contains("line 4: add `lun = 1`"), "{log}");
    assert_eq!(disks("127.0.0.1"), ["1 4096 false", "2 512 true"]);
    assert!(host.root("ss -Hltn sport 3261").finish().is_empty());
    host.user("flock --nonblock etc/a true").finish();
    assert_eq!(client.read(0, 4096), [1; 4096]);

    let listing: Value = host.user("softrdma iser sessions --json").finish().parse().unwrap();
    let sessions = listing["sessions"].as_array().unwrap();
    let session = sessions.iter().find(|it| it["written_bytes"] == 4096).unwrap();
    assert_eq!((&session["target"], &session["transport"]), (&"iqn.a:web".into(), &"iser".into()));
    assert!(host.root("softrdma iser sessions").finish().contains("4.00 KiB written"));

    host.user("mv etc/a etc/c").finish();
    assert!(reload(&host, &mut target, &format!("{WEB}{b}{c}")).contains("is no longer the file"));

    // A reload that waits does not keep the target from stopping.
    host.user("mkfifo etc/pipe").finish();
    configure(&host, format!("{WEB}secrets = 'pipe'\n{b}"));
    target.signal(Signal::HUP);
    let _writer = fs::File::create(host.directory().join("etc/pipe")).unwrap();
    target.signal(Signal::TERM);
    target.finish();
}
