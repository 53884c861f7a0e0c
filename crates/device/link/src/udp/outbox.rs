//! Gathers outgoing packets into GSO batches, which the kernel takes in one piece and splits later.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softrdma_host::Slot;
use softrdma_os::PrivateFd;
use softrdma_wire::{Flow, Gid, Icrc, MAX_PACKET_LENGTH, ROCE_PORT, Route};

use super::batch_io::{self, Datagram, MAX_SENT};
use super::capture::{Capture, Direction};
use super::sockets::socket_address;

/// The kernel's limits on a GSO batch. Its packets take the IPv4 identifications from 0 up.
pub(super) const MAX_PACKETS: u16 = 64;
const MAX_BYTES: usize = 65_507;
/// Little enough to be in the cache still when the kernel copies it.
const BATCH: usize = 128 << 10;
/// A burst that starts within the batch ends within this, so that none of its GSO batches is cut in two.
const CAPACITY: usize = BATCH + (72 << 10);
/// How long a full socket may hold the sender up before its packets count as lost.
const TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

pub(super) struct Sender {
    pub socket: PrivateFd,
    pub source: Gid,
    pub port: u16,
    pub interface_index: u32,
    /// Until the kernel refuses one.
    pub sends_gso_batches: bool,
}

/// Packets that may share a GSO batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Track {
    pub sender: usize,
    pub route: Route,
    pub slot: Slot,
}

#[derive(Clone)]
struct GsoBatch {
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
    gso_batches: Vec<GsoBatch>,
}

impl Outbox {
    pub fn new() -> Self {
        Self {
            senders: Vec::new(),
            capture: None,
            unsent: 0,
            bytes: vec![0; CAPACITY + MAX_PACKET_LENGTH],
            gso_batches: Vec::new(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.gso_batches.is_empty()
    }

    /// Whether waiting for more would save no trip through the kernel.
    #[inline]
    pub fn has_full_batch(&self) -> bool {
        self.end() >= MAX_BYTES / 2
            || self.gso_batches.len() >= MAX_SENT
            || self.gso_batches.last().is_some_and(|gso_batch| gso_batch.packets == MAX_PACKETS)
    }

    #[inline]
    pub fn make_room_for_burst(&mut self) {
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

    /// Adds the first `length` reserved bytes to a GSO batch, and returns them with their CRC in place.
    #[inline]
    pub fn commit(&mut self, track: &Track, length: usize) -> &mut [u8] {
        let (start, sender) = (self.end(), &self.senders[track.sender]);
        let packet = &mut self.bytes[start..start + length];
        match self
            .gso_batches
            .last_mut()
            .filter(|gso_batch| sender.sends_gso_batches && gso_batch.takes(track, length))
        {
            Some(gso_batch) => {
                match length == gso_batch.segment {
                    true => gso_batch.icrc.write_icrc(packet, gso_batch.packets),
                    false => sender.icrc(track, length).write_icrc(packet, gso_batch.packets),
                }
                (gso_batch.end, gso_batch.packets) = (start + length, gso_batch.packets + 1);
            }
            None => self.gso_batches.push(GsoBatch::of_one(sender, track, start, packet)),
        }
        packet
    }

    /// Has `write` make up to `most` more packets of `length` bytes, while the last GSO batch has room
    /// for them, and keeps those for which it says so. Returns how many it made.
    #[inline]
    pub fn repeat(
        &mut self,
        length: usize,
        most: usize,
        mut write: impl FnMut(&mut [u8]) -> bool,
    ) -> usize {
        let Some(gso_batch) = self.gso_batches.last_mut().filter(|gso_batch| {
            gso_batch.segment == length && self.senders[gso_batch.track.sender].sends_gso_batches
        }) else {
            return 0;
        };
        let (mut made, mut without_icrc) = (0, None);
        while made < most && gso_batch.has_room(length) && gso_batch.end <= CAPACITY {
            made += 1;
            if write(&mut self.bytes[gso_batch.end..][..length]) {
                // One packet behind, the processor works on a copy and a CRC at the same time.
                if let Some((start, place)) =
                    without_icrc.replace((gso_batch.end, gso_batch.packets))
                {
                    gso_batch.icrc.write_icrc(&mut self.bytes[start..][..length], place);
                }
                (gso_batch.end, gso_batch.packets) =
                    (gso_batch.end + length, gso_batch.packets + 1);
            }
        }
        if let Some((start, place)) = without_icrc {
            gso_batch.icrc.write_icrc(&mut self.bytes[start..][..length], place);
        }
        made
    }

    /// Sends what is queued. If the last packet has found no GSO batch to join, it goes first.
    pub fn flush_with_piggybacked(&mut self) {
        if self.gso_batches.last().is_some_and(|gso_batch| gso_batch.packets == 1) {
            self.gso_batches.rotate_right(1);
        }
        self.flush();
    }

    #[inline]
    pub fn flush(&mut self) {
        if self.gso_batches.is_empty() {
            return;
        }
        if self.capture.is_some() {
            self.record();
        }
        let mut done = 0;
        while done < self.gso_batches.len() {
            match self.send(&self.gso_batches[done..]) {
                Ok(count) => done += count.max(1),
                Err(error) => {
                    // These say that this route has no offload. After any other, the GSO batch is lost.
                    let refusals = [libc::EIO, libc::EINVAL, libc::ENOPROTOOPT, libc::EOPNOTSUPP];
                    let is_refused =
                        error.raw_os_error().is_some_and(|code| refusals.contains(&code));
                    if is_refused && self.gso_batches[done].packets > 1 {
                        self.send_singly(self.gso_batches[done].clone());
                    } else {
                        let GsoBatch { packets, peer, .. } = self.gso_batches[done];
                        self.unsent += u64::from(packets);
                        tracing::debug!("dropped {packets} packet(s) to {peer}: {error}");
                    }
                    done += 1;
                }
            }
        }
        self.gso_batches.clear();
    }

    /// Before sending, so that whatever a peer has seen is in the capture, even after a crash.
    #[cold]
    fn record(&mut self) {
        let Some(capture) = &mut self.capture else { return };
        for GsoBatch { track, start, end, segment, .. } in &self.gso_batches {
            let port = self.senders[track.sender].port;
            for (packet, place) in self.bytes[*start..*end].chunks(*segment).zip(0..) {
                capture.add(Direction::Outbound, &track.route, (port, place), packet);
            }
        }
        capture.flush();
    }

    fn end(&self) -> usize {
        self.gso_batches.last().map_or(0, |gso_batch| gso_batch.end)
    }

    /// Sends the first GSO batches that share a socket, and returns how many went.
    fn send(&self, gso_batches: &[GsoBatch]) -> io::Result<usize> {
        let sender = gso_batches[0].track.sender;
        let socket = self.senders[sender].socket.as_fd();
        let gso_batches = gso_batches
            .iter()
            .take(MAX_SENT)
            .take_while(|gso_batch| gso_batch.track.sender == sender);
        let datagrams = gso_batches.map(|gso_batch| Datagram {
            peer: gso_batch.peer,
            bytes: &self.bytes[gso_batch.start..gso_batch.end],
            segment: gso_batch.segment,
            hop_limit: gso_batch.track.route.hop_limit,
            traffic_class: gso_batch.track.route.traffic_class,
        });
        batch_io::send(socket, datagrams.clone()).or_else(|error| {
            if error.kind() != io::ErrorKind::WouldBlock {
                return Err(error);
            }
            let _ = poll(&mut [PollFd::new(&socket, PollFlags::OUT)], Some(&TIMEOUT));
            batch_io::send(socket, datagrams)
        })
    }

    #[cold]
    fn send_singly(&mut self, gso_batch: GsoBatch) {
        let index = gso_batch.track.sender;
        for start in (gso_batch.start..gso_batch.end).step_by(gso_batch.segment) {
            let packet = &mut self.bytes[start..gso_batch.end.min(start + gso_batch.segment)];
            let single = GsoBatch::of_one(&self.senders[index], &gso_batch.track, start, packet);
            if self.send(&[single]).is_err() {
                self.unsent += (gso_batch.end - start).div_ceil(gso_batch.segment) as u64;
                return;
            }
        }
        self.senders[index].sends_gso_batches = false;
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

impl GsoBatch {
    fn of_one(sender: &Sender, track: &Track, start: usize, packet: &mut [u8]) -> Self {
        let (segment, icrc) = (packet.len(), sender.icrc(track, packet.len()));
        icrc.write_icrc(packet, 0);
        let peer = socket_address(track.route.destination.ip(), ROCE_PORT, sender.interface_index);
        Self { track: *track, peer, start, end: start + segment, packets: 1, segment, icrc }
    }

    #[inline]
    fn takes(&self, track: &Track, length: usize) -> bool {
        self.has_room(length) && self.track == *track
    }

    /// A shorter packet may join, but ends the GSO batch.
    #[inline]
    fn has_room(&self, length: usize) -> bool {
        let bytes = self.end - self.start;
        length <= self.segment
            && bytes == usize::from(self.packets) * self.segment
            && self.packets < MAX_PACKETS
            && bytes + length <= MAX_BYTES
    }
}
