//! The UDP link: RoCEv2 from plain sockets, with segmentation and receive offload.

mod acks;
mod batch_io;
mod capture;
mod credits;
mod delayed_acks;
mod faulty;
mod inspect;
mod losses;
mod notices;
mod origins;
mod outbox;
mod packing;
mod parting;
mod sockets;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use softrdma_host::{Drops, HostAddress, Slot};
use softrdma_os::{PrivateFd, earlier, leaves_descriptors};
use softrdma_transport::Transmit;
use softrdma_wire::{Gid, Packet, PathMtu, Qpn, Route};

use self::acks::Acks;
use self::batch_io::Inbox;
pub use self::capture::Capture;
use self::credits::Credits;
use self::inspect::inspect;
pub use self::losses::Losses;
use self::notices::{ArrivedMarker, marker_in};
use self::origins::Origins;
use self::outbox::{MAX_PACKETS, Outbox, Sender, Track};
use self::parting::Parting;
use self::sockets::FLOWS;
use crate::bytes::Gather;
use crate::faults::{Injectors, Survivor};
use crate::{Arrival, Faults, SharedBytes};

/// A socket is polled only this long after it was last used, since each look is a system call.
const WARMTH: Duration = Duration::from_millis(50);

/// An ACK or a poll ends the wait for a batch. This ends it if the ACK is lost.
const MAX_BATCHING: Duration = Duration::from_millis(1);
/// Sockets for further flows leave the program an eighth of its descriptors.
const PROGRAMS_SHARE: u64 = 8;

/// What the kernel charges to a socket's buffer, at least, beside a datagram's bytes.
const DATAGRAM_OVERHEAD: usize = 512;

struct Receiver {
    socket: Arc<PrivateFd>,
    /// A local address or a multicast group.
    address: Gid,
    warm_until: Option<Instant>,
    /// At the last look.
    was_empty: bool,
    /// Those of the socket's earlier owners.
    earlier_overflows: u32,
    /// As of the last look, and about how much of the buffer has been read since.
    known_overflows: u64,
    read_since: usize,
}

pub struct UdpLink {
    addresses: Vec<HostAddress>,
    buffer: usize,
    granted_buffer: usize,
    receivers: Vec<Receiver>,
    /// Whoever sleeps on the cold sockets must look at them again.
    has_new_cold_socket: bool,
    inbox: Inbox,
    outbox: Outbox,
    acks: Acks,
    parting: Option<Parting>,
    /// An ACK is held, or was at the last flush.
    is_delaying_ack: bool,
    /// While packets wait for a batch.
    flush_at: Option<Instant>,
    /// Whether any socket may be warm.
    is_warm: bool,
    /// By source address and flow.
    senders: HashMap<(Gid, u16), usize>,
    last_track: Option<Track>,
    faults: Faults,
    /// Only while there are faults.
    injector: Option<Injectors<Track>>,
    losses: Losses,
    origins: Origins,
    credits: Credits,
    markers: Vec<ArrivedMarker>,
    /// Congestion notifications that [`Self::receive`] has found, for its caller to take.
    pub notifications: Vec<(Route, Qpn)>,
    /// Likewise, that a socket has dropped packets and is now empty.
    pub has_overflowed: bool,
}

impl UdpLink {
    /// Opens no socket yet. Each will ask the kernel for `buffer` bytes.
    pub fn new(addresses: &[HostAddress], buffer: usize, faults: Faults) -> Self {
        Self {
            addresses: addresses.to_vec(),
            buffer,
            granted_buffer: buffer,
            receivers: Vec::new(),
            has_new_cold_socket: false,
            inbox: Inbox::new(),
            outbox: Outbox::new(),
            acks: Acks::default(),
            parting: None,
            is_delaying_ack: false,
            flush_at: None,
            is_warm: false,
            senders: HashMap::new(),
            last_track: None,
            faults,
            injector: faults.are_on().then(|| Injectors::new(faults)),
            losses: Losses::default(),
            origins: Origins::default(),
            credits: Credits::default(),
            markers: Vec::new(),
            notifications: Vec::new(),
            has_overflowed: false,
        }
    }

    /// The addresses that packets may leave from.
    pub fn set_addresses(&mut self, addresses: &[HostAddress]) {
        self.addresses = addresses.to_vec();
    }

    /// Records what is sent, after the faults, and all that is received.
    pub fn start_capture(&mut self, capture: Capture) {
        self.outbox.capture = Some(Box::new(capture));
    }

    /// Records a packet that the helper has read for this process.
    pub fn capture_forwarded(&mut self, route: &Route, packet: &Packet<'_>) {
        if let Some(capture) = &mut self.outbox.capture {
            capture.add_forwarded(route, packet);
        }
    }

    /// The most packets that are worth handing over at once.
    pub fn max_burst(mtu: PathMtu) -> u32 {
        mtu.packets(64 << 10).min(MAX_PACKETS.into())
    }

    /// What the kernel allows a socket to hold, counting its own overhead.
    pub fn receive_buffer(&self) -> usize {
        self.granted_buffer
    }

    pub fn receives_on(&self, address: Gid) -> bool {
        self.receivers.iter().any(|receiver| receiver.address == address)
    }

    /// Starts to receive on a socket that is bound to port 4791 of `address`.
    pub fn add_receiver(&mut self, address: Gid, socket: PrivateFd) -> io::Result<()> {
        self.granted_buffer = sockets::prepare_receiver(&socket, address.ip(), self.buffer)?;
        let (earlier_overflows, socket) = (losses::overflows_ever(&socket), Arc::new(socket));
        self.receivers.push(Receiver {
            socket,
            address,
            warm_until: None,
            was_empty: false,
            earlier_overflows,
            known_overflows: 0,
            read_since: 0,
        });
        self.has_new_cold_socket = true;
        Ok(())
    }

    pub fn join_group(&mut self, group: Gid) -> io::Result<()> {
        self.add_receiver(group, sockets::group_member(group.ip(), &self.addresses)?)
    }

    pub fn leave_group(&mut self, group: Gid) {
        let left = self.receivers.extract_if(.., |receiver| receiver.address == group);
        self.losses.overflows += left.map(|receiver| receiver.overflows()).sum::<u64>();
        self.has_new_cold_socket = true;
    }

    /// Opens the socket for sending on `route`, which [`Self::send`] would do without reporting.
    pub fn prepare(&mut self, route: &Route, slot: Slot) -> io::Result<()> {
        self.track(route, slot).map(drop)
    }

    /// Queues a burst's packets. Follow with [`Self::flush`].
    #[inline]
    pub fn send<'a>(
        &mut self,
        now: Instant,
        burst: &Transmit<'_>,
        pieces: impl Iterator<Item = SharedBytes<'a>>,
    ) {
        let Ok(track) = self.track(burst.route, Slot::of(burst.headers.destination)) else {
            self.outbox.unsent += u64::from(burst.mtu.packets(burst.length));
            return;
        };
        self.outbox.make_room_for_burst();
        if !burst.headers.body.is_response() && burst.headers.destination != Qpn::MANAGEMENT {
            self.acks.note_request(now, &track);
        } else if burst.headers.body.is_ack() && self.injector.is_none() {
            return self.offer_ack(now, track, burst.headers);
        } else {
            self.queue_delayed_ack();
        }
        self.queue_packets(now, &track, burst, Gather::new(pieces));
        if !burst.headers.service.is_reliable() {
            self.spend_credit(burst, now);
        }
    }

    /// Sends what is queued, and what the faults have delayed until `now`.
    #[inline]
    pub fn flush(&mut self, now: Instant) {
        self.release(now, false);
    }

    /// In place of [`Self::flush`], leaves what is queued for more to join it. It goes with the next
    /// flush, which is due by [`Self::deadline`], or as soon as it makes a full batch.
    #[inline]
    pub fn flush_if_full(&mut self, now: Instant) {
        if self.outbox.is_empty() || self.outbox.has_full_batch() || self.injector.is_some() {
            return self.flush(now);
        }
        self.flush_at.get_or_insert_with(|| now + MAX_BATCHING);
    }

    /// Sends even what is delayed or held, before the process goes away.
    pub fn drain(&mut self, now: Instant) {
        self.release(now, true);
    }

    /// When the faults, a batch or a delayed ACK next need [`Self::flush`].
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        let faults = self.injector.as_ref().and_then(Injectors::deadline);
        earlier(earlier(faults, self.acks.deadline()), self.flush_at)
    }

    /// Gives each warm socket a turn, and says whether anything came.
    #[inline]
    pub fn receive(
        &mut self,
        now: Instant,
        drops: &mut Drops,
        mut deliver: impl FnMut(&Arrival<'_>),
    ) -> bool {
        let mut any = false;
        self.is_warm = false;
        self.notifications.clear();
        let mut deliver = |arrival: &Arrival<'_>| match marker_in(arrival) {
            Some(marker) => self.markers.push(marker),
            None => deliver(arrival),
        };
        for receiver in &mut self.receivers {
            let Some(warm_until) = receiver.warm_until else { continue };
            self.is_warm = true;
            let each = |mut datagram: batch_io::Datagram<&mut [u8]>| {
                if let Some(capture) = &mut self.outbox.capture {
                    capture.add_received(&mut datagram, receiver.address);
                }
                receiver.read_since += datagram.bytes.len() + DATAGRAM_OVERHEAD;
                inspect(
                    datagram,
                    receiver.address,
                    (&mut self.origins, &mut self.notifications),
                    drops,
                    &mut deliver,
                );
            };
            let count = self.inbox.receive(receiver.socket.as_fd(), receiver.was_empty, each);
            receiver.was_empty = count == 0;
            if count == 0 && receiver.read_since >= self.granted_buffer / 4 {
                let overflows = receiver.overflows();
                self.has_overflowed |=
                    std::mem::replace(&mut receiver.known_overflows, overflows) != overflows;
                receiver.read_since = 0;
            }
            if count > 0 {
                (receiver.warm_until, any) = (Some(now + WARMTH), true);
            } else if warm_until <= now {
                (receiver.warm_until, self.has_new_cold_socket) = (None, true);
            }
        }
        for index in 0..self.markers.len() {
            self.take_marker(self.markers[index], now);
        }
        self.markers.clear();
        any
    }

    /// The sockets to sleep on, each with its address: all, or those that nobody polls. When one is
    /// readable, [`Self::warm`] it.
    pub fn sockets(&mut self, cold_only: bool) -> impl Iterator<Item = (Gid, Arc<PrivateFd>)> {
        self.has_new_cold_socket = false;
        (self.receivers.iter())
            .filter(move |receiver| !cold_only || receiver.warm_until.is_none())
            .map(|receiver| (receiver.address, Arc::clone(&receiver.socket)))
    }

    /// The sockets that [`Self::receive`] looks at.
    pub fn warm_sockets(&self) -> impl Iterator<Item = Arc<PrivateFd>> {
        let warm = self.receivers.iter().filter(|receiver| receiver.warm_until.is_some());
        warm.map(|receiver| Arc::clone(&receiver.socket))
    }

    /// Has the shard's thread come and look, as for a new socket.
    pub fn expect_socket(&mut self) {
        self.has_new_cold_socket = true;
    }

    /// Whether the last result of [`Self::sockets`] is out of date.
    #[inline]
    pub fn has_new_cold_socket(&self) -> bool {
        self.has_new_cold_socket
    }

    /// Whether [`Self::receive`] and [`Self::flush`] have nothing to look at.
    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.is_warm && self.injector.is_none() && !self.is_delaying_ack && self.outbox.is_empty()
    }

    /// Has [`Self::receive`] poll the socket of `address` for a while. False if there is none.
    #[inline]
    pub fn warm(&mut self, address: Gid, now: Instant) -> bool {
        if let Some(receiver) =
            self.receivers.iter_mut().find(|receiver| receiver.address == address)
        {
            (receiver.warm_until, self.is_warm) = (Some(now + WARMTH), true);
            return true;
        }
        false
    }

    #[inline]
    fn release(&mut self, now: Instant, hurry: bool) {
        self.flush_at = None;
        while let Some(injector) = &mut self.injector
            && let Some(Survivor { destination, bytes, flipped_bit }) = injector.poll(now, hurry)
        {
            self.outbox.reserve()[..bytes.len()].copy_from_slice(&bytes);
            let packet = self.outbox.commit(&destination, bytes.len());
            flipped_bit.inspect(|bit| packet[bit / 8] ^= 1 << (bit % 8));
        }
        if self.is_delaying_ack {
            return self.flush_with_delayed_ack(now, hurry);
        }
        self.outbox.flush();
    }

    #[inline]
    fn track(&mut self, route: &Route, slot: Slot) -> io::Result<Track> {
        if let Some(track) =
            self.last_track.filter(|track| track.route == *route && track.slot == slot)
        {
            return Ok(track);
        }
        let key = (route.source, slot.get() % FLOWS);
        let sender = match self.senders.get(&key) {
            Some(sender) => *sender,
            None => self.open_sender(key)?,
        };
        Ok(*self.last_track.insert(Track { sender, route: *route, slot }))
    }

    #[cold]
    fn open_sender(&mut self, key @ (source, flow): (Gid, u16)) -> io::Result<usize> {
        let address = self.addresses.iter().find(|address| address.ip == source.ip());
        let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let opened = sockets::sender(address, flow, self.buffer);
        // Sharing a flow costs at most some retries.
        if !opened.as_ref().is_ok_and(|(socket, _)| leaves_descriptors(socket, PROGRAMS_SHARE))
            && let Some(index) = self.outbox.senders.iter().position(|it| it.source == source)
        {
            self.senders.insert(key, index);
            return Ok(index);
        }
        let (socket, port) = opened?;
        let (index, interface_index) = (self.outbox.senders.len(), address.interface_index);
        self.outbox.senders.push(Sender {
            socket,
            source,
            port,
            interface_index,
            sends_gso_batches: true,
        });
        self.senders.insert(key, index);
        Ok(index)
    }
}
