//! Our frames as another program reads them, and another program's as we do.

use softrdma::{Channel, DeviceOptions, QueueOptions, Work};

use super::lan::{Lan, ipv4, ipv6};
use crate::harness::{TIMEOUT, wait_until};

pub fn tshark_decodes_our_frames() {
    let lan = Lan::new();
    for node in 0..3 {
        lan.run(node, "ethtool -K eth0 tx off tx-udp-segmentation off gro off");
    }
    let mut tcpdump =
        lan.host(0).root("tcpdump -i eth0 -Z root --immediate-mode -U -w ipoib.pcap udp port 4791");
    tcpdump.wait_for_output("listening on");
    [ipv4(1), ipv4(2), ipv6(2)].into_iter().for_each(|ip| lan.reach(0, ip));

    let fields = "infiniband.bth.opcode infiniband.cm.req.serviceid arp.hw.type arp.hw.size \
                  arp.opcode icmp.type icmpv6.type icmpv6.checksum.status _ws.malformed";
    let fields: String = fields.split_whitespace().map(|field| format!(" -e {field}")).collect();
    let tshark = format!("tshark -n -r ipoib.pcap -T fields -E separator=,{fields}");
    let expected = [
        "100,,32,20,1,,,,", // An ARP request in a datagram,
        "100,,32,20,2,,,,", // and its reply.
        "4,,,,,8,,,",       // An echo request on a connection,
        "100,,,,,0,,,",     // and a reply in a datagram.
        "100,,,,,,135,1,",  // A solicitation,
        "100,,,,,,136,1,",  // an advertisement,
        "100,,,,,,129,1,",  // and the last packet of all.
    ];
    let mut output = String::new();
    wait_until("the capture is whole", || {
        let mut process = lan.host(0).root(&tshark);
        process.wait();
        output = process.output();
        output.contains(expected[expected.len() - 1])
    });
    assert!(expected.iter().all(|row| output.lines().any(|line| line == *row)), "{output}");
    assert!(output.contains("100,0x0100000000") && !output.contains("alformed"), "{output}");
}

pub fn malformed_frames_are_counted() {
    let mut lan = Lan::new();
    let node = lan.place(0);
    let (host, frames) =
        (lan.host(1), [&[8][..], &[8, 0, 0, 0, 0x45], &[8, 6, 0, 0, 0], &[1, 2, 0, 0]]);
    host.enter(|| {
        let device = DeviceOptions::new().address(host.ipv4).open().unwrap();
        let options = QueueOptions::new().datagram_key(0x0b1b);
        let channel = Channel::datagram(&device, host.ipv4, &options).unwrap();
        for frame in frames {
            let work = Work::send(device.allocate_from(frame).unwrap());
            let work = work.to(&channel.destination(node).unwrap());
            channel.submit(work, TIMEOUT).unwrap().wait(TIMEOUT).unwrap();
        }
    });
    wait_until("the last is counted", || lan.counter(0, "dropped_unknown_type") == 1);
    assert_eq!(lan.counter(0, "dropped_malformed"), 3);
    lan.reach(1, ipv4(0));
}
