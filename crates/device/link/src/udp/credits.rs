//! Flow control for UC and UD, which RoCEv2 leaves to a lossless network. No I/O.
//!
//! A sender puts a *marker* among its packets now and then. A softrdma receiver echoes that when it reads it, with
//! the sender's share of its socket. Other stacks drop it. A receiver that does not echo is waited for once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use softrdma_host::Slot;
use softrdma_wire::{Gid, PathMtu, Qpn};

/// Amounts are in KiB, with each packet rounded up.
const INITIAL_GRANT: u32 = 8;
const MIN_GRANT: u32 = 4;
/// A sender that is quiet for this long loses its share.
const GRANT_LIFETIME: Duration = Duration::from_secs(1);
/// In case a marker or its echo is lost.
const REPEAT_INTERVAL: Duration = Duration::from_millis(20);
/// As for a full ring.
const TIMEOUT: Duration = Duration::from_millis(250);
/// Waits for several silent receivers overlap, except for this much, in which a waiting echo is read.
const MIN_WAIT: Duration = Duration::from_millis(5);
const MAX_PEERS: usize = 4096;
const MAGIC: [u8; 8] = *b"softrdma";

pub(super) type Peer = (Gid, Slot);

/// The payload of a datagram with the management Q_Key, to the peer's queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Marker {
    /// How much was sent before it.
    pub position: u32,
    /// Zero, except in an echo.
    pub grant: u32,
}

impl Marker {
    pub const LENGTH: usize = 16;

    pub fn to_bytes(self) -> [u8; Self::LENGTH] {
        let numbers = u64::from(self.position) << 32 | u64::from(self.grant);
        (u128::from(u64::from_be_bytes(MAGIC)) << 64 | u128::from(numbers)).to_be_bytes()
    }

    pub fn parse(bytes: [u8; Self::LENGTH]) -> Option<Self> {
        let word = u128::from_be_bytes(bytes);
        bytes
            .starts_with(&MAGIC)
            .then_some(Self { position: (word >> 32) as u32, grant: word as u32 })
    }
}

/// What one process sends to another.
pub(super) struct Stream {
    /// The latest sender, to which echoes come.
    pub source: Qpn,
    sent: u32,
    echoed: u32,
    last_marker: (u32, Instant),
    last_grant: Option<(u32, Instant)>,
    blocked_since: Option<Instant>,
    /// When the oldest marker left that no echo has followed.
    unanswered_since: Option<Instant>,
}

impl Stream {
    /// In packets.
    pub fn room(&mut self, mtu: PathMtu, now: Instant) -> u32 {
        match self.free(now) {
            _ if self.is_deaf(now) => u32::MAX,
            0 => {
                self.blocked_since.get_or_insert(now);
                0
            }
            free => free.div_ceil(mtu.bytes().div_ceil(1024)),
        }
    }

    pub fn blocked_until(&self, now: Instant) -> Option<Instant> {
        let until = (self.last_marker.1 + REPEAT_INTERVAL).min(self.gives_up_at()?);
        (self.free(now) == 0 && now < until).then_some(until)
    }

    pub fn on_sent(&mut self, packets: u32, bytes: u32) {
        self.sent = self.sent.wrapping_add(packets.max(bytes.div_ceil(1024)));
    }

    /// The marker that is to follow what has been sent, if one is due.
    pub fn poll_marker(&mut self, now: Instant) -> Option<Marker> {
        let (unmarked, age) = (
            self.sent.wrapping_sub(self.last_marker.0),
            now.saturating_duration_since(self.last_marker.1),
        );
        let is_due = match self.free(now) {
            _ if self.is_deaf(now) => age >= TIMEOUT,
            0 => unmarked > 0 || age >= REPEAT_INTERVAL,
            _ => unmarked >= self.grant(now) / 2 || unmarked > 0 && age >= GRANT_LIFETIME / 2,
        };
        is_due.then(|| {
            self.last_marker = (self.sent, now);
            self.unanswered_since.get_or_insert(now);
            Marker { position: self.sent, grant: 0 }
        })
    }

    fn grant(&self, now: Instant) -> u32 {
        self.last_grant
            .filter(|(_, at)| now < *at + GRANT_LIFETIME)
            .map_or(INITIAL_GRANT, |(grant, _)| grant)
    }

    fn free(&self, now: Instant) -> u32 {
        self.grant(now).saturating_sub(self.sent.wrapping_sub(self.echoed))
    }

    fn is_deaf(&self, now: Instant) -> bool {
        self.gives_up_at().is_some_and(|at| now >= at)
    }

    fn gives_up_at(&self) -> Option<Instant> {
        let blocked = self.blocked_since?;
        Some((self.unanswered_since.unwrap_or(blocked) + TIMEOUT).max(blocked + MIN_WAIT))
    }
}

#[derive(Default)]
pub(super) struct Credits {
    streams: HashMap<Peer, Stream>,
    /// Who has how much of this socket, and since when.
    senders: HashMap<Peer, (u32, Instant)>,
    granted: u32,
    next_sweep: Option<Instant>,
}

impl Credits {
    pub fn stream(&mut self, peer: Peer, source: Qpn, now: Instant) -> &mut Stream {
        if self.streams.len() >= MAX_PEERS && !self.streams.contains_key(&peer) {
            self.streams.clear();
        }
        let new = Stream {
            source,
            sent: 0,
            echoed: 0,
            last_marker: (0, now),
            last_grant: None,
            blocked_since: None,
            unanswered_since: None,
        };
        let stream = self.streams.entry(peer).or_insert(new);
        stream.source = source;
        stream
    }

    pub fn existing(&mut self, peer: Peer) -> Option<&mut Stream> {
        self.streams.get_mut(&peer)
    }

    /// Gives the echo, unless this is one. `capacity` is what the socket can hold.
    pub fn on_marker(
        &mut self,
        peer: Peer,
        Marker { position, grant }: Marker,
        capacity: u32,
        now: Instant,
    ) -> Option<Marker> {
        if grant == 0 {
            return Some(Marker { position, grant: self.grant(peer, capacity, now) });
        }
        let stream = self.streams.get_mut(&peer)?;
        if position.wrapping_sub(stream.echoed) <= stream.sent.wrapping_sub(stream.echoed) {
            (stream.echoed, stream.last_grant, stream.blocked_since) =
                (position, Some((grant, now)), None);
            stream.unanswered_since = None;
        }
        None
    }

    /// An even share, once the others' larger ones have shrunk.
    fn grant(&mut self, peer: Peer, capacity: u32, now: Instant) -> u32 {
        if self.next_sweep.is_none_or(|at| at <= now) {
            self.senders.retain(|_, (_, at)| now < *at + GRANT_LIFETIME);
            self.granted = self.senders.values().map(|(grant, _)| grant).sum();
            self.next_sweep = Some(now + GRANT_LIFETIME);
        }
        self.granted -= self.senders.remove(&peer).map_or(0, |(grant, _)| grant);
        let even = capacity / (self.senders.len() as u32 + 1);
        let grant = even.min(capacity.saturating_sub(self.granted)).max(MIN_GRANT);
        if self.senders.len() < MAX_PEERS {
            self.senders.insert(peer, (grant, now));
            self.granted += grant;
        }
        grant
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MTU: PathMtu = PathMtu::Bytes1024;

    fn peer(slot: u32) -> Peer {
        (Gid::default(), Slot::of(Qpn::new(slot * Slot::QPS)))
    }

    #[test]
    fn a_sender_keeps_to_its_share_and_waits_once_for_a_deaf_receiver() {
        let (mut sender, mut receiver, now) =
            (Credits::default(), Credits::default(), Instant::now());
        let stream = sender.stream(peer(1), Qpn::new(2), now);
        stream.on_sent(INITIAL_GRANT, 128);
        assert_eq!(stream.room(MTU, now), 0);
        let marker = Marker::parse(stream.poll_marker(now).unwrap().to_bytes()).unwrap();
        assert_eq!(
            (stream.poll_marker(now), stream.blocked_until(now)),
            (None, Some(now + REPEAT_INTERVAL))
        );
        assert_eq!(stream.room(MTU, now + TIMEOUT), u32::MAX);

        let echoes = [3, 2, 3, 2].map(|from| receiver.on_marker(peer(from), marker, 100, now));
        assert_eq!(echoes.map(|echo| echo.unwrap().grant), [100, MIN_GRANT, 50, 50]);
        let echo = echoes[3].unwrap();
        assert_eq!(sender.on_marker(peer(1), echo, 100, now + TIMEOUT), None);
        let stream = sender.existing(peer(1)).unwrap();
        assert_eq!(
            [TIMEOUT, 2 * GRANT_LIFETIME].map(|wait| stream.room(MTU, now + wait)),
            [50, INITIAL_GRANT]
        );
    }

    #[test]
    fn waits_for_several_silent_receivers_overlap() {
        let (mut sender, start) = (Credits::default(), Instant::now());
        for slot in 1..=10 {
            let stream = sender.stream(peer(slot), Qpn::new(2), start);
            stream.on_sent(INITIAL_GRANT, 128);
            stream.poll_marker(start).unwrap();
        }
        let mut now = start;
        for slot in 1..=10 {
            while sender.existing(peer(slot)).unwrap().room(MTU, now) == 0 {
                now += Duration::from_millis(1);
            }
        }
        assert_eq!(now - start, TIMEOUT + 9 * MIN_WAIT);
    }
}
