//! The two ends of a ring. It carries bursts of packets from one process to another, and a
//! socket carries its doorbells and tells of the other end's death.
//!
//! The sender's first message brings the ring and its slot, and the receiver's first brings its MR table, if it
//! has one. Every other message is a doorbell.

use std::io;
use std::iter;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SocketAddrUnix, SocketType};
use softrdma_host::{Connection, Slot, shared_name, unix_socket};
use softrdma_os::{PrivateFd, leaves_descriptors};
use softrdma_transport::{OneSided, Transmit};
use softrdma_wire::Route;

use super::direct::{Cancellation, PsnUpdate, Reach, Revoked, Surroundings};
use super::frame_header::{self, Delivery};
use super::ring::{Consumer, Corrupt, Producer};
use crate::SharedBytes;

/// Changes with the layout of rings, frames or MR tables. Builds that differ then talk over UDP.
const VERSION: u32 = 8;

/// Rings leave the program a quarter of its descriptors. Further peers are reached over UDP.
pub(super) const PROGRAMS_SHARE: u64 = 4;
/// The most that one ring delivers at a time, so that acknowledgements and other rings get a turn.
const FRAMES_PER_TURN: usize = 32;
const BYTES_PER_TURN: usize = 64 << 10;
/// PSN updates of direct copies wake nobody, except often enough to keep them from filling the ring.
const PSN_UPDATES_PER_DOORBELL: u32 = 2048;

pub(super) fn name(slot: Slot) -> SocketAddrUnix {
    shared_name(format_args!("rings/{VERSION}/{slot}"))
}

fn ring_doorbell(socket: &Connection, files: &[BorrowedFd<'_>]) {
    // A full socket has doorbells enough, and a closed one is noticed by reading.
    let _ = socket.send(&0u8, files);
}

/// Takes a message off the socket, and returns any file that it brought.
fn answer_doorbell(socket: &Connection) -> Result<Option<PrivateFd>, Gone> {
    match socket.receive::<u8>(RecvFlags::empty()) {
        Ok((_, mut files)) => Ok(files.pop()),
        Err(Errno::AGAIN | Errno::MFILE) => Ok(None),
        Err(_) => Err(Gone),
    }
}

/// The process at the other end.
pub(super) struct Gone;

pub struct Outbound {
    pub(super) socket: Connection,
    pub(super) producer: Producer,
    route: Option<Route>,
    reach: Option<Reach>,
    /// The latest, which may still grow.
    psn_update: Option<PsnUpdate>,
    quiet_psn_updates: u32,
    /// The other process has answered, so it has the ring.
    pub(super) is_accepted: bool,
    pub(super) other_user: Option<u32>,
}

impl Outbound {
    /// Never waits: frames can be sent before the other process has accepted the ring.
    pub fn connect(own: Slot, slot: Slot) -> io::Result<Self> {
        let socket = Connection(unix_socket(SocketType::SEQPACKET)?);
        if !leaves_descriptors(&socket, PROGRAMS_SHARE) {
            return Err(Errno::MFILE.into());
        }
        net::connect(&socket, &name(slot))?;
        Self::over(own, socket)
    }

    pub(super) fn over(own: Slot, socket: Connection) -> io::Result<Self> {
        let (producer, file, salt) = Producer::new()?;
        socket.send(&(salt, own), &[file.as_fd()])?;
        Ok(Self {
            other_user: socket.other_user()?,
            socket,
            producer,
            route: None,
            reach: None,
            psn_update: None,
            quiet_psn_updates: 0,
            is_accepted: false,
        })
    }

    pub fn is_open(&self) -> bool {
        poll(&mut [PollFd::new(&self.socket, PollFlags::RDHUP)], Some(&Timespec::default()))
            != Ok(1)
    }

    pub(super) fn answer_doorbell(&mut self, allows_direct: bool) -> Result<(), Gone> {
        let file = answer_doorbell(&self.socket)?;
        self.is_accepted = true;
        if let Some(mr_table) = file.filter(|_| allows_direct && self.other_user.is_none()) {
            self.reach =
                self.socket.peer_process().and_then(|process| Reach::new(mr_table, process).ok());
        }
        Ok(())
    }

    #[inline(always)]
    pub fn send<'a>(
        &mut self,
        burst: &Transmit<'_>,
        pieces: impl Iterator<Item = SharedBytes<'a>>,
    ) {
        self.follow(burst.route);
        self.producer.push(&frame_header::of_burst(burst), burst.length as usize, pieces);
    }

    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        self.producer.has_room()
    }

    #[inline(always)]
    fn follow(&mut self, route: &Route) {
        if self.route.as_ref() != Some(route) {
            self.change_route(route);
        }
    }

    #[cold]
    fn change_route(&mut self, route: &Route) {
        self.route = Some(*route);
        self.producer.push(&frame_header::of_route(route), 0, iter::empty());
    }

    #[inline(always)]
    pub fn flush(&self) {
        if self.producer.owes_doorbell() {
            ring_doorbell(&self.socket, &[]);
        }
    }

    #[inline]
    pub fn is_worth_trying(&mut self, request: &OneSided) -> bool {
        self.reach
            .as_mut()
            .is_some_and(|reach| reach.is_worth_trying(request, self.producer.consumer_sleeps()))
    }

    #[inline]
    pub fn is_mapped(&mut self, request: &OneSided) -> bool {
        self.reach.as_mut().is_some_and(|reach| reach.is_mapped(request))
    }

    /// Carries out `request` on `pieces`. False if it must take the ring instead. Make sure of the
    /// room first.
    ///
    /// # Safety
    /// For a read, `pieces` must be valid for writing.
    #[inline]
    pub unsafe fn copy<'a>(
        &mut self,
        request: &OneSided,
        pieces: impl Iterator<Item = SharedBytes<'a>> + Clone,
    ) -> bool {
        let ring = Surroundings {
            hazard_pointer: self.producer.hazard_pointer(),
            responder_sleeps: self.producer.consumer_sleeps(),
        };
        let Some(reach) = &mut self.reach else { return false };
        // SAFETY: for a read, `pieces` are valid for writing.
        if !unsafe { reach.copy(request, pieces, ring) } {
            return false;
        }
        self.tell(PsnUpdate::of(request));
        true
    }

    /// A responder that sleeps gets one PSN update for many copies. One that polls would have taken the
    /// last PSN update already, and its cache line with it.
    #[inline]
    fn tell(&mut self, psn_update: PsnUpdate) {
        if self.producer.consumer_sleeps()
            && let Some(last) = &mut self.psn_update
            && let Some(both) = last.joined(psn_update)
            && self.producer.change_tally(last.tally(), both.tally())
        {
            *last = both;
            return;
        }
        self.psn_update = Some(psn_update);
        self.producer
            .push_with_tally(&frame_header::of_psn_update(&psn_update), psn_update.tally());
        self.quiet_psn_updates = (self.quiet_psn_updates + 1) % PSN_UPDATES_PER_DOORBELL;
        if self.quiet_psn_updates == 0 {
            self.flush();
        }
    }
}

/// A sender of another user. It speaks for its slot alone, and copies nothing.
#[derive(Clone, Copy)]
pub struct Stranger {
    pub slot: Slot,
    /// As [`LocalLink::other_user`](super::LocalLink::other_user) gives it for that slot.
    pub user: Option<u32>,
}

pub(super) struct Inbound {
    pub socket: Connection,
    pub consumer: Consumer,
    route: Route,
    /// The sender is gone. What it left in the ring is still delivered.
    pub is_orphaned: bool,
    pub stranger: Option<Stranger>,
    cancellation: Cancellation,
}

impl Inbound {
    /// The ring that the sender's first message brings, and its slot if it is another user's.
    pub fn read_handshake(socket: &Connection) -> io::Result<(Consumer, Option<Stranger>)> {
        let ((salt, slot), files) = socket.receive(RecvFlags::empty())?;
        let consumer = Consumer::new(files.first().ok_or(io::ErrorKind::InvalidData)?, salt)?;
        if socket.other_user()?.is_none() {
            return Ok((consumer, None));
        }
        let owner = Connection(unix_socket(SocketType::SEQPACKET)?);
        if net::connect(&owner, &name(slot)).is_err() || !owner.has_same_peer(socket) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok((consumer, Some(Stranger { slot, user: owner.other_user()? })))
    }

    pub fn new(
        socket: Connection,
        (consumer, stranger): (Consumer, Option<Stranger>),
        mr_table: Option<BorrowedFd<'_>>,
    ) -> Self {
        ring_doorbell(&socket, mr_table.filter(|_| stranger.is_none()).as_slice());
        let (route, cancellation) = Default::default();
        Self { socket, consumer, route, is_orphaned: false, stranger, cancellation }
    }

    /// Asks for the doorbell. False if there is work already.
    pub fn prepare_to_sleep(&self) -> bool {
        self.consumer.ask_for_doorbell();
        !self.consumer.has_frame() && !self.is_orphaned
    }

    pub fn answer_doorbell(&mut self) -> Result<(), Gone> {
        answer_doorbell(&self.socket).map(drop).inspect_err(|Gone| self.is_orphaned = true)
    }

    /// Delivers one frame, or in a stream a turn's.
    #[inline]
    pub fn receive(
        &mut self,
        is_stream: bool,
        deliver: &mut impl FnMut(Delivery<'_>),
    ) -> Result<(), Corrupt> {
        let mut bytes = 0;
        for _ in 0..FRAMES_PER_TURN {
            bytes +=
                self.consumer.pop(|frame| frame_header::read(frame, &mut self.route, deliver))?;
            if !is_stream || bytes >= BYTES_PER_TURN || !self.consumer.has_frame() {
                break;
            }
        }
        if self.consumer.owes_doorbell() {
            ring_doorbell(&self.socket, &[]);
        }
        Ok(())
    }

    pub fn is_copying(&self, revoked: Revoked) -> bool {
        let hazard_pointer = self.consumer.hazard_pointer();
        let is_harmless =
            |turn| self.cancellation.has_taken_effect(turn, || self.socket.peer_process());
        !self.is_orphaned
            && self.stranger.is_none()
            && hazard_pointer.concerns(revoked)
            && !hazard_pointer.cancel().is_some_and(is_harmless)
    }
}
