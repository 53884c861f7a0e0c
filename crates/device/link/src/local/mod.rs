//! The local link: shared memory between the processes of one host.
//!
//! A process makes a ring to each process that it sends to, itself included. While the receiver
//! polls, a message costs no system call. A receiver that is about to sleep asks for a doorbell.

mod atomic;
mod direct;
mod ends;
mod frame_header;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
pub(crate) mod mapping;
mod prefetch;
mod ring;
mod single_copy;
mod stores;

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, SocketType};
use softrdma_host::{Connection, SOCKET_FLAGS, Slot, unix_socket};
use softrdma_os::{PrivateFd, leaves_descriptors, ready_in};
use softrdma_transport::Transmit;

pub use self::direct::{Backing, LivenessFutex, PsnUpdate, Publisher, Revoked};
use self::ends::Inbound;
pub use self::ends::{Outbound, Stranger};
pub use self::frame_header::Delivery;
use crate::SharedBytes;

/// Twice the processes that a host can have, for those that have just died.
const MAX_INBOUND: usize = 2048;
/// How long a failure to reach a process is remembered.
const ABSENCE: Duration = Duration::from_millis(100);
/// A refusal is remembered for longer than retries last, or each would go into another doomed ring.
const REFUSAL: Duration = Duration::from_secs(60);
/// A ring that stays full this long loses what is sent to it, as a network would. Otherwise a
/// stopped process would hold up its senders for ever.
const TIMEOUT: Duration = Duration::from_millis(250);
/// Looking past a frame waits for the next cache line, and holds up the answer. That pays only in a
/// stream, which is more than an acknowledgement and a reply.
const LOOKS_BEFORE_A_STREAM: u8 = 2;
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// Whether a ring can take a burst of up to [`LocalLink::MAX_BURST`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Yes,
    /// Not now, but by this time at the latest.
    Full {
        until: Instant,
    },
    /// That process is gone, or does not allow the local link.
    NoRing,
}

#[derive(Default)]
enum Destination {
    #[default]
    Unknown,
    Absent {
        until: Instant,
        has_refused: bool,
    },
    Ring {
        ring: Box<Outbound>,
        full_until: Option<Instant>,
    },
}

/// What a socket in the epoll set is.
enum Role {
    Handshake(Connection),
    Inbound,
    Outbound(Slot),
}

pub struct LocalLink {
    slot: Slot,
    /// Closed while descriptors are short, so that new peers choose UDP.
    listener: Option<PrivateFd>,
    /// Holds the listener's name meanwhile.
    reservation: Option<PrivateFd>,
    events: PrivateFd,
    sweep_at: Option<Instant>,
    roles: HashMap<RawFd, Role>,
    inbound: Vec<Inbound>,
    /// How many looks in a row have found a frame.
    lucky_looks: u8,
    /// By slot.
    destinations: Vec<Destination>,
    /// Rings that were written since the last flush.
    unflushed: Vec<Slot>,
    /// Without one, this process takes no part in the direct path.
    publisher: Option<Arc<Publisher>>,
}

impl LocalLink {
    /// In bytes of payload.
    pub const MAX_BURST: u32 = ring::MAX_PAYLOAD as u32;

    pub fn open(slot: Slot, publisher: Option<Arc<Publisher>>) -> io::Result<Self> {
        let events = PrivateFd::from(epoll::create(CreateFlags::CLOEXEC)?);
        let (roles, inbound, destinations, unflushed) = Default::default();
        let mut link = Self {
            slot,
            listener: None,
            reservation: None,
            events,
            sweep_at: None,
            roles,
            inbound,
            lucky_looks: 0,
            destinations,
            unflushed,
            publisher,
        };
        link.listen().map(|()| link)
    }

    /// For a slot without a local link. No other user can then take the rings that are meant for it.
    pub fn reserve(slot: Slot) -> io::Result<PrivateFd> {
        let socket = unix_socket(SocketType::SEQPACKET)?;
        net::bind(&socket, &ends::name(slot))?;
        Ok(socket)
    }

    /// The user that the ring to `slot` leads to, unless it is this one.
    #[inline(always)]
    pub fn other_user(&self, slot: Slot) -> Option<u32> {
        self.outbound(slot)?.other_user
    }

    /// A mark for all that has been sent to `slot` so far.
    #[inline]
    pub fn position(&self, slot: Slot) -> u64 {
        self.outbound(slot).map_or(0, |ring| ring.producer.position())
    }

    /// Whether the process lives, and has yet to read what was sent before that mark.
    pub fn is_behind(&self, slot: Slot, position: u64) -> bool {
        self.outbound(slot)
            .is_some_and(|ring| ring.producer.has_unread_before(position) && ring.is_open())
    }

    #[inline]
    fn outbound(&self, slot: Slot) -> Option<&Outbound> {
        let Destination::Ring { ring, .. } = self.destinations.get(usize::from(slot.get()))? else {
            return None;
        };
        Some(ring)
    }

    /// Whether `slot` can be reached now, whatever was found before.
    pub fn reaches(&mut self, slot: Slot, now: Instant) -> bool {
        match self.destination(slot) {
            // The ring may lead to an earlier owner of the slot, whose death is not handled yet.
            Destination::Ring { ring, .. } if ring.is_open() => return true,
            Destination::Ring { .. } => self.close_outbound(slot),
            _ => {}
        }
        self.connect(slot, now) != Room::NoRing
    }

    #[inline(always)]
    pub fn room(&mut self, slot: Slot, now: Instant) -> Room {
        match self.destinations.get_mut(usize::from(slot.get())) {
            Some(Destination::Ring { ring, full_until }) => {
                if self.sweep_at.is_none() && ring.producer.holds_memory() {
                    self.sweep_at = Some(now + SWEEP_INTERVAL);
                }
                if ring.producer.has_room() {
                    *full_until = None;
                    return Room::Yes;
                }
                let until = *full_until.get_or_insert_with(|| now + TIMEOUT);
                if now < until { Room::Full { until } } else { Room::Yes }
            }
            Some(Destination::Absent { until, .. }) if now < *until => Room::NoRing,
            _ => self.connect(slot, now),
        }
    }

    /// Whether the process closed the last ring to it unanswered, as for want of descriptors.
    pub fn has_refused(&mut self, slot: Slot) -> bool {
        matches!(self.destination(slot), Destination::Absent { has_refused: true, .. })
    }

    /// Whether a ring that is full can still take a burst with no payload.
    pub fn has_room_for_headers(&mut self, slot: Slot) -> bool {
        let Destination::Ring { ring, .. } = self.destination(slot) else { return false };
        ring.producer.has_room_for_frame_headers()
    }

    /// Sends a burst that there is room for, and says whether it did. Follow with [`Self::flush`].
    #[inline(always)]
    pub fn send<'a>(
        &mut self,
        burst: &Transmit<'_>,
        pieces: impl Iterator<Item = SharedBytes<'a>>,
    ) -> bool {
        let slot = Slot::of(burst.headers.destination);
        if let Destination::Ring { ring, full_until } = self.destination(slot)
            && (full_until.is_none()
                || burst.length == 0 && ring.producer.has_room_for_frame_headers())
        {
            ring.send(burst, pieces);
            // Waking the receiver early lets its copy overlap ours.
            if burst.length == Self::MAX_BURST {
                ring.flush();
            } else {
                self.flush_later(slot);
            }
            return true;
        }
        false
    }

    /// The ring to `slot`, if there is one that was not full at the last look.
    #[inline(always)]
    pub fn ring(&mut self, slot: Slot) -> Option<&mut Outbound> {
        match self.destinations.get_mut(usize::from(slot.get()))? {
            Destination::Ring { ring, full_until: None } => Some(ring),
            _ => None,
        }
    }

    #[inline(always)]
    fn flush_later(&mut self, slot: Slot) {
        if self.unflushed.last() != Some(&slot) {
            self.unflushed.push(slot);
        }
    }

    /// Wakes the sleepers that have been sent something.
    #[inline(always)]
    pub fn flush(&mut self) {
        while let Some(slot) = self.unflushed.pop() {
            if let Destination::Ring { ring, .. } = self.destination(slot) {
                ring.flush();
            }
        }
    }

    /// Gives each ring a turn, and says whether anything came.
    #[inline]
    pub fn receive(&mut self, mut deliver: impl FnMut(Delivery<'_>, Option<Stranger>)) -> bool {
        let (mut any, is_stream) = (false, self.lucky_looks >= LOOKS_BEFORE_A_STREAM);
        for index in (0..self.inbound.len()).rev() {
            let ring = &mut self.inbound[index];
            let is_over = if ring.consumer.has_frame() {
                any = true;
                let stranger = ring.stranger;
                ring.receive(is_stream, &mut |delivery| deliver(delivery, stranger)).is_err()
            } else {
                ring.is_orphaned
            };
            if is_over {
                self.close_inbound(index);
            }
        }
        self.lucky_looks = if any { self.lucky_looks.saturating_add(1) } else { 0 };
        any
    }

    /// When to call [`Self::sweep`].
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.sweep_at
    }

    /// Gives back the memory of the rings that have come to rest.
    #[cold]
    pub fn sweep(&mut self, now: Instant) {
        self.sweep_at = None;
        for destination in &mut self.destinations {
            if let Destination::Ring { ring, .. } = destination {
                ring.producer.sweep();
                if ring.producer.holds_memory() {
                    self.sweep_at = Some(now + SWEEP_INTERVAL);
                }
            }
        }
    }

    /// Asks every sender for a doorbell. False if something has come already.
    pub fn prepare_to_sleep(&mut self) -> bool {
        self.inbound.iter().all(Inbound::prepare_to_sleep)
    }

    /// Spares the senders their doorbells, since someone here is polling.
    pub fn stay_awake(&mut self) {
        self.inbound.iter().for_each(|ring| ring.consumer.decline_doorbell());
    }

    /// Asks for a doorbell when the ring to `slot` has room. Look for room once more afterwards.
    pub fn ask_for_room(&mut self, slot: Slot) {
        if let Destination::Ring { ring, .. } = self.destination(slot) {
            ring.producer.ask_for_doorbell();
        }
    }

    /// Deals with what made the link's descriptor readable: new rings, doorbells and deaths.
    pub fn handle_events(&mut self) {
        let mut space = [MaybeUninit::uninit(); 64];
        let Ok(events) = ready_in(&self.events, &mut space, Some(Duration::ZERO)) else { return };
        for event in events {
            let descriptor = event.data.u64() as RawFd;
            match self.roles.get(&descriptor) {
                None => self.accept(),
                Some(Role::Handshake(_)) => self.greet(descriptor),
                Some(Role::Inbound) => self.answer_inbound(descriptor),
                Some(&Role::Outbound(slot)) => {
                    let allows_direct = self.publisher.is_some();
                    if let Destination::Ring { ring, .. } = self.destination(slot)
                        && ring.answer_doorbell(allows_direct).is_err()
                    {
                        self.close_outbound(slot);
                    }
                }
            }
        }
    }

    #[inline]
    fn destination(&mut self, slot: Slot) -> &mut Destination {
        let index = usize::from(slot.get());
        if index >= self.destinations.len() {
            self.destinations.resize_with(index + 1, Destination::default);
        }
        &mut self.destinations[index]
    }

    #[cold]
    fn connect(&mut self, slot: Slot, now: Instant) -> Room {
        let ring = Outbound::connect(self.slot, slot)
            .and_then(|ring| self.watch(&ring.socket).map(|()| ring));
        let Ok(ring) = ring else {
            let has_refused = self.has_refused(slot);
            *self.destination(slot) = Destination::Absent { until: now + ABSENCE, has_refused };
            return Room::NoRing;
        };
        let _ = self.listen();
        self.roles.insert(ring.socket.0.as_raw_fd(), Role::Outbound(slot));
        *self.destination(slot) = Destination::Ring { ring: Box::new(ring), full_until: None };
        Room::Yes
    }

    fn close_outbound(&mut self, slot: Slot) {
        if let Destination::Ring { ring, .. } = std::mem::take(self.destination(slot)) {
            if !ring.is_accepted {
                *self.destination(slot) =
                    Destination::Absent { until: Instant::now() + REFUSAL, has_refused: true };
            }
            self.forget(&ring.socket);
        }
    }

    #[cold]
    fn close_inbound(&mut self, index: usize) {
        let ring = self.inbound.swap_remove(index);
        self.forget(&ring.socket);
        drop(ring);
        let _ = self.listen();
    }

    fn listen(&mut self) -> io::Result<()> {
        if self.listener.is_none() {
            let listener = self.reservation.take().map_or_else(|| Self::reserve(self.slot), Ok)?;
            net::listen(&listener, MAX_INBOUND as i32)?;
            epoll::add(&self.events, &listener, token(&listener), EventFlags::IN)?;
            self.listener = Some(listener);
        }
        Ok(())
    }

    fn stop_listening(&mut self) {
        if let Some(listener) = self.listener.take() {
            tracing::debug!("descriptors are short, so further local peers must use UDP");
            let _ = epoll::delete(&self.events, &listener);
            drop(listener);
            self.reservation = Self::reserve(self.slot).ok();
        }
    }

    fn accept(&mut self) {
        while let Some(listener) = &self.listener {
            let socket = match net::accept_with(listener, SOCKET_FLAGS) {
                Ok(socket) => Connection(socket.into()),
                Err(Errno::AGAIN) => return,
                Err(_) => return self.stop_listening(),
            };
            if !leaves_descriptors(&socket, ends::PROGRAMS_SHARE) {
                self.stop_listening();
            }
            let has_place = self.roles.len().max(self.inbound.len()) < 2 * MAX_INBOUND;
            if has_place && self.watch(&socket).is_ok() {
                let descriptor = socket.0.as_raw_fd();
                self.roles.insert(descriptor, Role::Handshake(socket));
                self.greet(descriptor);
            }
        }
    }

    fn greet(&mut self, descriptor: RawFd) {
        let Some(Role::Handshake(socket)) = self.roles.remove(&descriptor) else { return };
        match Inbound::read_handshake(&socket) {
            Ok(ring) => {
                self.roles.insert(descriptor, Role::Inbound);
                self.inbound.push(Inbound::new(
                    socket,
                    ring,
                    self.publisher.as_deref().map(Publisher::file),
                ));
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.roles.insert(descriptor, Role::Handshake(socket));
            }
            Err(_) => self.forget(&socket),
        }
    }

    fn answer_inbound(&mut self, descriptor: RawFd) {
        let is_it = |ring: &&mut Inbound| ring.socket.0.as_raw_fd() == descriptor;
        if let Some(ring) = self.inbound.iter_mut().find(is_it)
            && ring.answer_doorbell().is_err()
        {
            let _ = epoll::delete(&self.events, &ring.socket);
        }
    }

    fn watch(&self, socket: &Connection) -> io::Result<()> {
        Ok(epoll::add(&self.events, socket, token(socket), EventFlags::IN)?)
    }

    /// Closing alone would leave the socket in the epoll set while a spawned child has a copy.
    fn forget(&mut self, socket: &Connection) {
        let _ = epoll::delete(&self.events, socket);
        self.roles.remove(&socket.0.as_raw_fd());
    }
}

/// Readable when [`LocalLink::handle_events`] has work.
impl AsFd for LocalLink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

fn token(socket: &impl AsFd) -> EventData {
    EventData::new_u64(socket.as_fd().as_raw_fd() as u64)
}
