//! What other tools make of our packets.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use rustix::process::Signal;

use crate::harness::{COMPILER, Host, HostPair, Process, Setting, Suite, project_file};
use crate::verifiers::verify;

/// The cases, and what they put on the wire.
const CASES: &str = "rc_every_length rc_atomics uc_every_length ud_every_length";
const RC: RangeInclusive<u8> = 0x00..=0x14;
const UC: RangeInclusive<u8> = 0x20..=0x2b;
const UD: [u8; 2] = [0x64, 0x65];

pub fn register(suite: &mut Suite) {
    let needs = [COMPILER, &["tcpdump", "tshark", "ethtool", "python3"]].concat();
    suite.add_each("tshark", &[Setting::Veth, Setting::Ipv6], &needs, decodes_every_packet);
}

/// The packets that pass a host's interface, in `capture.pcap` in its directory.
struct Capture<'a> {
    host: &'a Host,
    tcpdump: Process,
    /// Packets that came before the filter was set are counted, and never written.
    strays: u64,
}

impl<'a> Capture<'a> {
    /// Turns offloads off, so that the packets are those that a cable would carry.
    fn start(pair: &'a HostPair) -> Self {
        for host in [pair.server(), pair.client()] {
            host.root("ethtool -K eth0 tx off tx-udp-segmentation off gro off").finish();
        }
        let host = pair.server();
        let mut tcpdump = host.root(
            "tcpdump -i eth0 -Z root -s 1600 -B 65536 --immediate-mode -w capture.pcap udp port 4791",
        );
        tcpdump.wait_for_output("listening on");
        tcpdump.wait_until("reports", |it| unwritten(it).is_some());
        let strays = unwritten(&tcpdump).unwrap();
        Self { host, tcpdump, strays }
    }

    /// Checks every packet's CRC and form, and returns the opcodes.
    fn finish(mut self) -> BTreeSet<u8> {
        // The last report so far is from before the traffic.
        let reports = |it: &Process| it.output().matches("by kernel").count();
        let earlier = reports(&self.tcpdump);
        self.tcpdump.wait_until("has written every packet", |it| {
            let is_fresh = reports(it) > earlier;
            unwritten(it) <= Some(self.strays) && is_fresh
        });
        self.tcpdump.signal(Signal::INT);
        assert!(self.tcpdump.finish().contains("\n0 packets dropped by kernel"));
        let checker = project_file("tests/captures/tools/check");
        self.host.root(&format!("'{}' capture.pcap", checker.display())).finish();

        let fields = "-e infiniband.bth.opcode -e _ws.expert.message";
        let tshark = format!("tshark -r capture.pcap {TSHARK_OPTIONS} -T fields -E occurrence=f");
        let mut tshark = self.host.root(&format!("{tshark} {fields}"));
        let opcode = |row: &str| {
            let opcode = row.strip_suffix('\t').and_then(|opcode| opcode.parse().ok());
            opcode.unwrap_or_else(|| panic!("tshark objects: {row}"))
        };
        tshark.finish().lines().filter(|line| line.contains('\t')).map(opcode).collect()
    }
}

/// What is disabled would guess at the meaning of payloads.
pub const TSHARK_OPTIONS: &str = "-n -o udp.check_checksum:TRUE -o ip.check_checksum:TRUE \
                                  --disable-protocol rpcordma --disable-protocol infiniband.eoib \
                                  --disable-heuristic eth_over_ib";

/// SIGUSR1 makes tcpdump print "N packets captured, N packets received by filter".
fn unwritten(tcpdump: &Process) -> Option<u64> {
    tcpdump.signal(Signal::USR1);
    let output = tcpdump.output();
    let words = output.lines().rfind(|line| line.ends_with("by kernel"))?.split_whitespace();
    let counts: Vec<u64> = words.filter_map(|word| word.parse().ok()).collect();
    Some(counts[1] - counts[0])
}

fn decodes_every_packet(setting: Setting) {
    let pair = HostPair::new(setting);
    let capture = Capture::start(&pair);
    verify(&pair, "transfers", CASES);
    assert_eq!(capture.finish(), RC.chain(UC).chain(UD).collect());
}
