//! Gathers outgoing packets into trains, which the kernel takes in one piece and splits later.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softrdma_host::Slot;
use softrdma_os::PrivateFd;
use softrdma_wire::{Flow, Gid, Icrc, MAX_PACKET_LENGTH, ROCE_PORT, Route};

use super::batch_io::{self, Datagram, MOST_SENT};
use super::capture::{Capture, Direction};
use super::sockets::socket_address;

/// The kernel's limits on a train. Its packets take the IPv4 identifications from 0 up.
pub(super) const MOST_PACKETS: u16 = 64;
const MOST_BYTES: usize = 65_507;
/// Little enough to be in the cache still when the kernel copies it.
const BATCH: usize = 128 << 10;
/// A run that starts within the batch ends within this, so that none of its trains is cut in two.
const CAPACITY: usize = BATCH + (72 << 10);
/// How long a full socket may hold the sender up before its packets count as lost.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

pub(super) struct Sender {
    pub socket: PrivateFd,
    pub source: Gid,
    pub port: u16,
    pub interface_index: u32,
    /// Until the kernel refuses one.
    pub sends_trains: bool,
}

/// Packets that may share a train.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Track {
    pub sender: usize,
    pub route: Route,
    pub slot: Slot,
}

#[derive(Clone)]
struct Train {
    track: Track,
    peer: SocketAddr,
    start: usize,
    end: usize,
    packets: u16,
    /// The length of each packet but the last, and the CRC for that length.
    segment: usize,
    icrc: Icrc,
}

pub(super) struct Outbox {
    pub senders: Vec<Sender>,
    pub capture: Option<Box<Capture>>,
    /// Packets that the kernel would not take.
    pub unsent: u64,
    bytes: Vec<u8>,
    trains: Vec<Train>,
}

impl Outbox {
    pub fn new() -> Self {
        Self {
            senders: Vec::new(),
            capture: None,
            unsent: 0,
            bytes: vec![0; CAPACITY + MAX_PACKET_LENGTH],
            trains: Vec::new(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.trains.is_empty()
    }

    /// Whether waiting for more would save no trip through the kernel.
    #[inline]
    pub fn has_full_batch(&self) -> bool {
        self.end() >= MOST_BYTES / 2
            || self.trains.len() >= MOST_SENT
            || self.trains.last().is_some_and(|train| train.packets == MOST_PACKETS)
    }

    #[inline]
    pub fn make_room_for_run(&mut self) {
        if self.end() > BATCH {
            self.flush();
        }
    }

    /// Room for the next packet, to be followed by [`Self::commit`].
    #[inline]
    pub fn reserve(&mut self) -> &mut [u8; MAX_PACKET_LENGTH] {
        if self.end() > CAPACITY {
            self.flush();
        }
        let end = self.end();
        self.bytes[end..].first_chunk_mut().expect("there is room past the capacity")
    }

    /// Adds the first `length` reserved bytes to a train, and returns them with their CRC in place.
    #[inline]
    pub fn commit(&mut self, track: &Track, length: usize) -> &mut [u8] {
        let (start, sender) = (self.end(), &self.senders[track.sender]);
        let packet = &mut self.bytes[start..start + length];
        match self
            .trains
            .last_mut()
            .filter(|train| sender.sends_trains && train.takes(track, length))
        {
            Some(train) => {
                match length == train.segment {
                    true => train.icrc.seal(packet, train.packets),
                    false => sender.icrc(track, length).seal(packet, train.packets),
                }
                (train.end, train.packets) = (start + length, train.packets + 1);
            }
            None => self.trains.push(Train::of_one(sender, track, start, packet)),
        }
        packet
    }

    /// Has `write` make up to `most` more packets of `length` bytes, while the last train has room
    /// for them, and keeps those for which it says so. Returns how many it made.
    #[inline]
    pub fn repeat(
        &mut self,
        length: usize,
        most: usize,
        mut write: impl FnMut(&mut [u8]) -> bool,
    ) -> usize {
        let Some(train) = self.trains.last_mut().filter(|train| {
            train.segment == length && self.senders[train.track.sender].sends_trains
        }) else {
            return 0;
        };
        let (mut made, mut unsealed) = (0, None);
        while made < most && train.has_room(length) && train.end <= CAPACITY {
            made += 1;
            if write(&mut self.bytes[train.end..][..length]) {
                // One packet behind, the processor works on a copy and a CRC at the same time.
                if let Some((start, place)) = unsealed.replace((train.end, train.packets)) {
                    train.icrc.seal(&mut self.bytes[start..][..length], place);
                }
                (train.end, train.packets) = (train.end + length, train.packets + 1);
            }
        }
        if let Some((start, place)) = unsealed {
            train.icrc.seal(&mut self.bytes[start..][..length], place);
        }
        made
    }

    /// Sends what is queued. If the last packet has found no train to join, it goes first.
    pub fn flush_with_rider(&mut self) {
        if self.trains.last().is_some_and(|train| train.packets == 1) {
            self.trains.rotate_right(1);
        }
        self.flush();
    }

    #[inline]
    pub fn flush(&mut self) {
        if self.trains.is_empty() {
            return;
        }
        if self.capture.is_some() {
            self.record();
        }
        let mut done = 0;
        while done < self.trains.len() {
            match self.send(&self.trains[done..]) {
                Ok(count) => done += count.max(1),
                Err(error) => {
                    // These say that this route has no offload. After any other, the train is lost.
                    let refusals = [libc::EIO, libc::EINVAL, libc::ENOPROTOOPT, libc::EOPNOTSUPP];
                    let is_refused =
                        error.raw_os_error().is_some_and(|code| refusals.contains(&code));
                    if is_refused && self.trains[done].packets > 1 {
                        self.send_singly(self.trains[done].clone());
                    } else {
                        let Train { packets, peer, .. } = self.trains[done];
                        self.unsent += u64::from(packets);
                        tracing::debug!("dropped {packets} packet(s) to {peer}: {error}");
                    }
                    done += 1;
                }
            }
        }
        self.trains.clear();
    }

    /// Before sending, so that whatever a peer has seen is in the capture, even after a crash.
    #[cold]
    fn record(&mut self) {
        let Some(capture) = &mut self.capture else { return };
        for Train { track, start, end, segment, .. } in &self.trains {
            let port = self.senders[track.sender].port;
            for (packet, place) in self.bytes[*start..*end].chunks(*segment).zip(0..) {
                capture.add(Direction::Outbound, &track.route, (port, place), packet);
            }
        }
        capture.flush();
    }

    fn end(&self) -> usize {
        self.trains.last().map_or(0, |train| train.end)
    }

    /// Sends the first trains that share a socket, and returns how many went.
    fn send(&self, trains: &[Train]) -> io::Result<usize> {
        let sender = trains[0].track.sender;
        let socket = self.senders[sender].socket.as_fd();
        let trains = trains.iter().take(MOST_SENT).take_while(|train| train.track.sender == sender);
        let datagrams = trains.map(|train| Datagram {
            peer: train.peer,
            bytes: &self.bytes[train.start..train.end],
            segment: train.segment,
            hop_limit: train.track.route.hop_limit,
            traffic_class: train.track.route.traffic_class,
        });
        batch_io::send(socket, datagrams.clone()).or_else(|error| {
            if error.kind() != io::ErrorKind::WouldBlock {
                return Err(error);
            }
            let _ = poll(&mut [PollFd::new(&socket, PollFlags::OUT)], Some(&PATIENCE));
            batch_io::send(socket, datagrams)
        })
    }

    #[cold]
    fn send_singly(&mut self, train: Train) {
        let index = train.track.sender;
        for start in (train.start..train.end).step_by(train.segment) {
            let packet = &mut self.bytes[start..train.end.min(start + train.segment)];
            let single = Train::of_one(&self.senders[index], &train.track, start, packet);
            if self.send(&[single]).is_err() {
                self.unsent += (train.end - start).div_ceil(train.segment) as u64;
                return;
            }
        }
        self.senders[index].sends_trains = false;
    }
}

impl Sender {
    fn icrc(&self, track: &Track, length: usize) -> Icrc {
        let flow = Flow {
            source: self.source,
            destination: track.route.destination,
            source_port: self.port,
        };
        Icrc::new(&flow, length as u16)
    }
}

impl Train {
    fn of_one(sender: &Sender, track: &Track, start: usize, packet: &mut [u8]) -> Self {
        let (segment, icrc) = (packet.len(), sender.icrc(track, packet.len()));
        icrc.seal(packet, 0);
        let peer = socket_address(track.route.destination.ip(), ROCE_PORT, sender.interface_index);
        Self { track: *track, peer, start, end: start + segment, packets: 1, segment, icrc }
    }

    #[inline]
    fn takes(&self, track: &Track, length: usize) -> bool {
        self.has_room(length) && self.track == *track
    }

    /// A shorter packet may join, but ends the train.
    #[inline]
    fn has_room(&self, length: usize) -> bool {
        let bytes = self.end - self.start;
        length <= self.segment
            && bytes == usize::from(self.packets) * self.segment
            && self.packets < MOST_PACKETS
            && bytes + length <= MOST_BYTES
    }
}
