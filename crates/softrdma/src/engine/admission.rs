//! The checks that work passes before it is queued. They refuse whatever the device would, since a
//! failure there costs the connection.

use std::hint::cold_path;
use std::mem;
use std::sync::Arc;

use softrdma_device::wire::{GRH_LENGTH, Key};
use softrdma_device::{Access, Sge};

use super::connection::Phase;
use super::{Owner, State};
use crate::backend::Quick;
use crate::memory::Window;
use crate::work::Action;
use crate::{Buffer, BufferList, Error, ErrorKind, RemoteBuffer, Result, Returned, Work};

const ATOMIC_LENGTH: usize = size_of::<u64>();

impl State {
    /// Takes the buffer of a plain send that can go at once, and returns its descriptor. Anything else
    /// is left for [`Self::enqueue`].
    #[inline(always)]
    pub fn send_at_once(&mut self, buffers: &mut BufferList, owner: Owner) -> Option<usize> {
        let [only] = &buffers[..] else { return None };
        let sge = self.can_go_at_once(only).then(|| only.sge())?;
        // Latency matters most for these, so they are posted first and recorded while they travel.
        // SAFETY: the buffer is this device's, and its descriptor keeps it like any other.
        let posted = unsafe { self.queues.post_plain(self.sends.next_id(), sge) };
        let descriptor = self.sends.record_plain(mem::take(buffers), owner);
        self.attempt(|_| posted);
        Some(descriptor)
    }

    /// Returns the descriptor. On a channel, the caller has a permit, which goes to the work or back.
    #[inline(always)]
    pub fn submit(&mut self, mut work: Work, owner: Owner) -> Result<usize, Returned<Work>> {
        if work.is_plain_send()
            && let Some(descriptor) = self.send_at_once(&mut work.buffers, owner)
        {
            return Ok(descriptor);
        }
        cold_path();
        self.enqueue(work, owner)
    }

    /// Whether a plain send would pass every check, and wait for nothing.
    #[inline(always)]
    fn can_go_at_once(&self, buffer: &Buffer) -> bool {
        self.end.is_none()
            && self.phase == Phase::Open
            && self.shape.local.is_none()
            && buffer.belongs_to(self.adapter)
            && (1..=self.shape.message_length).contains(&buffer.size())
            && self.sends.waiting() == 0
            && self.sends.posted() < self.shape.send_depth
    }

    #[inline(never)]
    pub fn enqueue(&mut self, work: Work, owner: Owner) -> Result<usize, Returned<Work>> {
        if let Err(error) = self.check_work(&work) {
            if self.shape.is_fed {
                self.give_back_permit();
            }
            return Err(Returned::new(error, work));
        }
        let has_more = work.has_more;
        let descriptor = self.sends.push(work, owner, None);
        if !has_more {
            self.post();
        }
        Ok(descriptor)
    }

    /// Opens `buffer` through a new window. Returns the descriptor that owns both, and the key.
    pub fn bind(
        &mut self,
        buffer: Buffer,
        access: Access,
    ) -> Result<(usize, Key), Returned<Buffer>> {
        let window = match self.check_usable().and_then(|()| Window::new(self.device.adapter())) {
            Ok(window) => window,
            Err(error) => return Err(Returned::new(error, buffer)),
        };
        let (key, work) = (window.keys.remote, Work::new(Action::Bind(access), buffer.into()));
        let descriptor = self.sends.push(work, Owner::Handle, Some(window));
        self.post();
        Ok((descriptor, key))
    }

    #[inline(always)]
    pub(super) fn post_receive(&mut self, id: u64, buffers: &mut BufferList) -> Quick {
        let posted = match self.plain_receive(buffers) {
            // SAFETY: it is the buffer's.
            Some(sge) => unsafe { self.receives.post_plain(&mut self.queues, id, buffers, sge) },
            None => {
                cold_path();
                self.check_receive(buffers)?;
                self.receives.post(&mut self.queues, id, buffers)
            }
        };
        if let Err(error) = posted {
            self.close(*error);
        }
        Ok(())
    }

    #[inline]
    fn post(&mut self) {
        self.attempt(Self::feed);
        if self.sends.waiting() > 0 {
            self.progress();
        }
    }

    #[inline]
    fn check_usable(&self) -> Result<()> {
        self.check_open()?;
        if self.phase == Phase::Idle { Err(Error::NOT_CONNECTED) } else { Ok(()) }
    }

    /// The SGE, if it is one buffer on a connection, and would pass every check.
    #[inline(always)]
    fn plain_receive(&self, buffers: &BufferList) -> Option<Sge> {
        let [only] = &buffers[..] else { return None };
        let is_plain = only.belongs_to(self.adapter)
            && only.size() > 0
            && self.end.is_none()
            && self.shape.local.is_none()
            && self.receives.posted() < self.shape.receive_depth;
        is_plain.then(|| only.sge())
    }

    #[inline(never)]
    fn check_receive(&self, buffers: &BufferList) -> Result<()> {
        self.check_open()?;
        buffers.check_owner(self.device.adapter())?;
        Error::at_most("the number of buffers", buffers.sges().count(), self.shape.sges)?;
        if self.shape.local.is_some() && buffers.first().is_none_or(|it| it.size() < GRH_LENGTH) {
            return Err(Error::invalid("a datagram's first buffer needs 40 bytes for its header"));
        }
        require(self.receives.posted() < self.shape.receive_depth, || {
            Error::fixed(ErrorKind::QueueFull, "the receive queue is full")
        })
    }

    #[inline]
    fn check_work(&self, work: &Work) -> Result<()> {
        self.check_usable()?;
        work.buffers.check_owner(self.device.adapter())?;
        self.check_destination(work)?;
        self.check_trailer(work)?;
        let (length, shape) = (work.buffers.total_length(), &self.shape);
        match work.action {
            Action::Send | Action::Bind(_) => {}
            Action::Write(to) => check_room(length, to)?,
            Action::Read(from) => check_room(length, from).and_then(|()| self.check_reading())?,
            Action::Atomic(word, _) => self.check_atomic(length, word)?,
        }
        // A channel splits what is not a message.
        if !shape.is_fed || matches!(work.action, Action::Send) {
            let (what, sges) = match work.action {
                Action::Read(_) => ("the number of buffers in a read", shape.read_sges),
                _ => ("the number of buffers", shape.sges),
            };
            Error::at_most(what, work.buffers.sges().count(), sges)?;
            Error::at_most("the message's length", length, shape.message_length)?;
        }
        require(shape.is_fed || self.sends.has_room(), || {
            Error::fixed(ErrorKind::QueueFull, "the send queue is full")
        })
    }

    #[inline]
    fn check_destination(&self, work: &Work) -> Result<()> {
        Err(Error::invalid(match (self.shape.local, &work.destination, work.action) {
            (None, None, _) => return Ok(()),
            (None, Some(_), _) => "only a datagram has a destination",
            (Some(_), None, Action::Send) => "a datagram needs a destination: see Work::to",
            (Some(_), Some(to), Action::Send) => {
                if Arc::ptr_eq(&to.0.adapter, self.device.adapter()) {
                    return Ok(());
                }
                "the destination was made by another device"
            }
            (Some(_), ..) => "a datagram endpoint can only send",
        }))
    }

    #[inline]
    fn check_trailer(&self, work: &Work) -> Result<()> {
        Err(match (work.action, work.immediate, work.invalidate) {
            (_, None, None) | (Action::Send | Action::Write(_), _, None) => return Ok(()),
            (_, Some(_), None) => Error::invalid("only a send or a write has immediate data"),
            (Action::Send, None, Some(_)) if self.shape.local.is_none() => {
                return require(self.device.limits().invalidation, || {
                    Error::fixed(ErrorKind::Unsupported, "the device cannot invalidate keys")
                });
            }
            _ => Error::invalid("only a reliable send without immediate data can invalidate a key"),
        })
    }

    fn check_reading(&self) -> Result<()> {
        require(self.sends.read_depth > 0, || match self.phase {
            Phase::Connecting => Error::NOT_CONNECTED,
            _ => Error::fixed(ErrorKind::Unsupported, "the connection's read depth is 0"),
        })
    }

    fn check_atomic(&self, length: usize, word: RemoteBuffer) -> Result<()> {
        require(self.device.limits().atomics, || {
            Error::fixed(ErrorKind::Unsupported, "the device has no atomics")
        })?;
        require(length == ATOMIC_LENGTH && word.address().is_multiple_of(8), || {
            Error::invalid("an atomic needs a buffer of 8 bytes, and an address that 8 divides")
        })?;
        check_room(length, word).and_then(|()| self.check_reading())
    }
}

#[inline]
fn check_room(length: usize, remote: RemoteBuffer) -> Result<()> {
    require(length as u64 <= remote.length(), || {
        let room = remote.length();
        Error::new(
            ErrorKind::InvalidInput,
            format!("{length} bytes exceed a remote buffer of {room}"),
        )
    })
}

#[inline]
fn require(condition: bool, error: impl FnOnce() -> Error) -> Result<()> {
    if condition { Ok(()) } else { Err(error()) }
}
