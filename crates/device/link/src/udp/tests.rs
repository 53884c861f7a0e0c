//! The link against the kernel, on loopback addresses that nothing else uses.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::os::fd::OwnedFd;

use softrdma_host::{PartingAck, set_option};
use softrdma_transport::Source;
use softrdma_wire::{
    Aeth, Body, Flow, Headers, Icrc, Packet, Position, Psn, ROCE_PORT, Service, Trailer,
};

use super::*;

const MESSAGE_LENGTH: usize = 64 * 1024 - 3;
const SEND: Body = Body::Send(Trailer::None);

/// A link that receives what it sends.
struct Loop {
    link: UdpLink,
    route: Route,
    drops: Drops,
}

impl Loop {
    fn new(test: u8, faults: Faults) -> Self {
        let [_, _, high, low] = std::process::id().to_be_bytes();
        let ip = IpAddr::from(Ipv4Addr::new(127, 200 + test, high, low));
        let mut link = UdpLink::new(&softrdma_host::addresses(Some(ip)).unwrap(), 1 << 20, faults);
        let socket = UdpSocket::bind((ip, ROCE_PORT)).unwrap();
        link.add_receiver(ip.into(), OwnedFd::from(socket).into()).unwrap();
        Self { link, route: Route::new(ip.into(), ip.into()), drops: Drops::default() }
    }

    fn headers() -> Headers {
        Headers::new(Service::Rc, Qpn::new(0x4001), Psn::new(0), Body::Send(Trailer::None))
    }

    /// Sends a message of 64 packets, and returns what arrives.
    fn exchange(&mut self) -> Vec<u8> {
        let (message, now) = (message(), Instant::now());
        let (route, headers, length) = (self.route, Self::headers(), message.len() as u32);
        let source = Source::Inline(&message);
        let burst = Transmit { route: &route, headers, mtu: PathMtu::Bytes1024, length, source };
        self.link.send(now, &burst, message.chunks(5000).map(SharedBytes::from));
        self.link.flush(now);
        self.collect(64)
    }

    fn queue(&mut self, now: Instant, psn: u32, body: Body, payload: &[u8]) {
        let headers = Headers { psn: Psn::new(psn), body, ..Self::headers() };
        let (length, source) = (payload.len() as u32, Source::Inline(payload));
        let burst =
            Transmit { route: &self.route, headers, mtu: PathMtu::Bytes1024, length, source };
        self.link.send(now, &burst, [payload.into()].into_iter());
    }

    /// Flushes, and gives the PSNs in each datagram that has come by then, as they are delivered.
    fn datagrams(&mut self, now: Instant) -> Vec<Vec<u32>> {
        const MARK: u32 = 0xff_ffff;
        self.link.flush(now);
        // Loopback keeps the order, so all has come once this has.
        let mark = Headers { psn: Psn::new(MARK), ..Self::headers() };
        let mut mark = Packet { headers: mark, payload: &[] }.to_bytes();
        let (source, destination) = (self.route.source, self.route.destination);
        let socket = UdpSocket::bind((source.ip(), 0)).unwrap();
        let flow = Flow { source, destination, source_port: socket.local_addr().unwrap().port() };
        Icrc::new(&flow, mark.len() as u16).write_icrc(&mut mark, 0);
        socket.send_to(&mark, (destination.ip(), ROCE_PORT)).unwrap();
        let mut all = Vec::new();
        while all.pop_if(|last| *last == [MARK]).is_none() {
            self.link.inbox.receive(self.link.receivers[0].socket.as_fd(), false, |datagram| {
                let mut psns = Vec::new();
                let mut note = |arrival: &Arrival<'_>| psns.push(arrival.headers.psn.get());
                let heard = (&mut self.link.origins, &mut self.link.notifications);
                inspect(datagram, destination, heard, &mut self.drops, &mut note);
                all.push(psns);
            });
        }
        all
    }

    /// Has answered so many ACKs at once that it holds the next. Gives the helper's file too.
    fn delayed_acks(test: u8, now: Instant) -> (Self, OwnedFd) {
        let mut this = Self::new(test, Faults::default());
        let file = softrdma_os::sealed_file("parting", PartingAck::LENGTH).unwrap();
        this.link.share_delayed_acks(file.as_fd()).unwrap();
        for _ in 0..16 {
            this.queue(now, 1, ack(), &[]);
            assert_eq!(this.datagrams(now), [[1]]);
            this.queue(now, 2, SEND, b"answer");
            assert_eq!(this.datagrams(now), [[2]]);
        }
        this.queue(now, 1, ack(), &[]);
        assert!(this.datagrams(now).is_empty());
        (this, file)
    }

    /// The payloads of the intact ones among the next `packets`.
    fn collect(&mut self, packets: u64) -> Vec<u8> {
        let (mut received, mut delivered) = (Vec::new(), 0);
        let deadline = Instant::now() + Duration::from_secs(20);
        self.drops = Drops::default();
        while delivered + self.drops.bad_crc + self.drops.malformed < packets {
            assert!(Instant::now() < deadline, "only {delivered} packets came");
            self.link.warm(self.route.source, Instant::now());
            self.link.receive(Instant::now(), &mut self.drops, |arrival| {
                assert_eq!(arrival.headers.position == Position::Only, packets == 1);
                let start = received.len();
                received.resize(start + arrival.payload.len(), 0);
                arrival.payload.copy_to(&mut received[start..]);
                delivered +=
                    u64::from(arrival.burst_mtu.map_or(1, |mtu| mtu.packets(arrival.length)));
            });
        }
        received
    }
}

fn ack() -> Body {
    Body::Acknowledge(Aeth::default())
}

fn message() -> Vec<u8> {
    (0..MESSAGE_LENGTH).map(|index| (index % 251) as u8).collect()
}

#[test]
fn a_burst_travels_as_gso_batches() {
    let mut test = Loop::new(0, Faults::default());
    assert_eq!(test.exchange(), message());
    assert!(test.link.outbox.senders[0].sends_gso_batches);
}

#[test]
fn refused_offload_loses_nothing_and_turns_itself_off() {
    let mut test = Loop::new(1, Faults::default());
    test.link.prepare(&test.route, Slot::of(Loop::headers().destination)).unwrap();
    // Linux refuses GSO batches from a socket that sends no checksums.
    let socket = test.link.outbox.senders[0].socket.as_fd();
    set_option(socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, 1).unwrap();
    for _ in 0..2 {
        assert_eq!(test.exchange(), message());
        assert!(!test.link.outbox.senders[0].sends_gso_batches);
    }
}

#[test]
fn every_corrupted_packet_is_caught() {
    let mut test = Loop::new(2, Faults { corrupt: "100%".parse().unwrap(), ..Faults::default() });
    assert_eq!(test.exchange(), []);
    assert_eq!(test.drops.bad_crc, 64);
}

#[test]
fn any_identification_passes_until_a_sender_has_shown_itself_to_be_ours() {
    let mut test = Loop::new(3, Faults::default());
    let Route { source, destination, .. } = test.route;
    let mut passes = |source_port, identification| {
        let mut packet = Packet { headers: Loop::headers(), payload: b"abcd" }.to_bytes();
        let flow = Flow { source, destination, source_port };
        Icrc::new(&flow, packet.len() as u16).write_icrc(&mut packet, identification);
        let socket = UdpSocket::bind((source.ip(), source_port)).unwrap();
        socket.send_to(&packet, (destination.ip(), ROCE_PORT)).unwrap();
        test.collect(1) == b"abcd"
    };
    for (port, may_be_ours) in [(0xc123, false), (0xb123, true)] {
        assert!((0..200).all(|identification| passes(port, identification)));
        assert!((0..128).all(|_| passes(port, 0)));
        assert_eq!(passes(port, 0x1234), !may_be_ours);
    }
}

#[test]
fn middle_packets_arrive_as_runs_that_a_lost_or_damaged_one_ends() {
    let mut test = Loop::new(4, Faults::default());
    let (now, message) = (Instant::now(), message());
    test.queue(now, 0, SEND, &message[..10 * 1024]);
    assert_eq!(test.datagrams(now), [[0, 1, 9]]);

    let track = test.link.last_track.unwrap();
    for psn in [1, 2, 3, 5, 6, 7, 8] {
        let headers = Headers { psn: Psn::new(psn), position: Position::Middle, ..Loop::headers() };
        let packet = Packet { headers, payload: &message[..1024] }.to_bytes();
        test.link.outbox.reserve()[..packet.len()].copy_from_slice(&packet);
        test.link.outbox.commit(&track, packet.len())[500] ^= u8::from(psn == 6);
    }
    assert_eq!(test.datagrams(now), [[1, 5, 7]]);
    assert_eq!(test.drops, Drops { bad_crc: 1, ..Drops::default() });
}

#[test]
fn a_held_ack_is_on_the_helpers_page_until_it_rides_with_the_answer_and_is_delivered_first() {
    let now = Instant::now();
    let (mut test, file) = Loop::delayed_acks(5, now);
    let page = || {
        let mut bytes = [0; PartingAck::LENGTH];
        rustix::io::pread(&file, &mut bytes, 0).map(|_| bytes).unwrap()
    };
    let headers = Headers { psn: Psn::new(1), body: ack(), ..Loop::headers() };
    assert_eq!(page(), PartingAck::new(&test.route, &headers).0);
    test.queue(now, 2, SEND, b"answer");
    assert_eq!(test.datagrams(now), [[1, 2]]);
    assert_eq!(page(), PartingAck::NONE.0);
}

#[test]
fn a_held_ack_goes_ahead_of_an_answer_that_it_cannot_join() {
    let now = Instant::now();
    let (mut test, _) = Loop::delayed_acks(6, now);
    test.queue(now, 2, SEND, &[]);
    assert_eq!(test.datagrams(now), [[1], [2]]);
}

#[test]
fn an_ack_that_waits_in_vain_leaves_on_time_and_the_next_is_not_held() {
    let now = Instant::now();
    let (mut test, _) = Loop::delayed_acks(7, now);
    let deadline = now + Duration::from_micros(50);
    test.queue(now + Duration::from_micros(49), 3, ack(), &[]);
    assert_eq!(test.link.deadline(), Some(deadline));
    assert_eq!(test.datagrams(deadline), [[3]]);
    test.queue(deadline, 4, ack(), &[]);
    assert_eq!(test.datagrams(deadline), [[4]]);
}

#[test]
fn a_held_ack_leaves_when_the_link_is_drained() {
    let now = Instant::now();
    let (mut test, _) = Loop::delayed_acks(8, now);
    test.link.drain(now);
    assert_eq!(test.datagrams(now), [[1]]);
}

#[test]
fn responses_keep_their_order() {
    let now = Instant::now();
    let (mut test, _) = Loop::delayed_acks(10, now);
    test.queue(now, 2, Body::ReadResponse(Aeth::default()), b"read");
    test.queue(now, 3, ack(), &[]);
    test.queue(now, 9, SEND, &[]);
    assert_eq!(test.datagrams(now).concat(), [1, 2, 3, 9]);
}

#[test]
fn a_held_ack_goes_ahead_of_a_management_datagram() {
    let now = Instant::now();
    let (mut test, _) = Loop::delayed_acks(9, now);
    let (headers, source) = (Headers::management(), Source::Inline(&[0; 256]));
    let burst =
        Transmit { route: &test.route, headers, mtu: PathMtu::Bytes256, length: 256, source };
    test.link.send(now, &burst, [[0; 256][..].into()].into_iter());
    assert_eq!(test.datagrams(now), [[1], [0]]);
}

#[test]
fn an_idle_socket_does_not_make_a_busy_one_give_its_datagrams_singly() {
    let (mut test, now) = (Loop::new(11, Faults::default()), Instant::now());
    let (busy, idle) = (test.route.source, UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let other = IpAddr::from(Ipv4Addr::LOCALHOST).into();
    test.link.add_receiver(other, OwnedFd::from(idle).into()).unwrap();
    [busy, other].into_iter().for_each(|address| _ = test.link.warm(address, now));
    let sender = UdpSocket::bind((busy.ip(), 0)).unwrap();
    for _ in 0..64 {
        sender.send_to(&[0], (busy.ip(), ROCE_PORT)).unwrap();
    }
    let mut rounds = 0;
    while test.drops.malformed < 64 {
        assert!(now.elapsed() < Duration::from_secs(20), "only {:?}", test.drops);
        rounds += u32::from(test.link.receive(now, &mut test.drops, |_| {}));
    }
    assert!(rounds <= 32, "{rounds} rounds");
}
