//! The checks that work passes before it is queued. They refuse whatever the device would, since a
//! failure there costs the connection.

use std::sync::Arc;

use softrdma_device::Access;
use softrdma_device::wire::{GRH_LENGTH, Key};

use super::connection::Phase;
use super::{Owner, State};
use crate::memory::Window;
use crate::work::Action;
use crate::{Buffer, BufferList, Error, ErrorKind, RemoteBuffer, Result, Returned, Work};

const ATOMIC_LENGTH: usize = size_of::<u64>();

impl State {
    /// Returns the descriptor. On a channel, the caller has a permit, which goes to the work or back.
    #[inline]
    pub fn submit(&mut self, work: Work, owner: Owner) -> Result<usize, Returned<Work>> {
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

    /// Takes the buffers, unless it fails.
    #[inline]
    pub fn post_receive(&mut self, id: u64, buffers: &mut BufferList) -> Result<()> {
        self.check_receive(buffers)?;
        self.attempt(|state| state.receives.post(&mut *state.queues, id, buffers));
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

    #[inline]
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
