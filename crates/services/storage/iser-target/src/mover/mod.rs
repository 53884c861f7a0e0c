//! The two ways in which a session's PDUs and data travel.

mod framing;
mod iser;
mod tcp;

use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use framing::{Format, Input};
pub use iser::Iser;
use softrdma_iscsi::negotiation::Parameters;
pub use tcp::Tcp;

use crate::memory::Memory;
use crate::session::{Capacity, End, Outgoing, Session};

pub type Buffer<M> = <<M as Mover>::Memory as Memory>::Buffer;

/// Only `sleep` and `close` wait.
pub trait Mover {
    type Memory: Memory;

    /// Whether a look for work is so cheap that repeating it can beat a sleep.
    const CAN_SPIN: bool;

    fn memory(&self) -> Self::Memory;

    fn capacity(&self) -> Capacity;

    /// The login is over, or its results have been amended.
    fn begin(&mut self, parameters: &Parameters);

    /// Gives the session the next PDU, and says whether there was one. It takes none while too much
    /// waits to be sent, which bounds the memory that a peer can tie up by not listening.
    fn receive(&mut self, session: &mut Session<Self::Memory>) -> Result<bool, End>;

    /// It may hold this back, for a batch, until the next `flush`.
    fn send(&mut self, outgoing: Outgoing<Buffer<Self>>) -> Result<(), End>;

    /// Moves what was sent along, and says whether any of it has finished.
    fn flush(&mut self, session: &mut Session<Self::Memory>) -> Result<bool, End>;

    /// Comes before the last look for work that comes before `sleep`.
    fn arm(&mut self);

    /// Until there may be work, `bell` is readable or the time is up.
    fn sleep(&mut self, bell: BorrowedFd<'_>, timeout: Duration);

    /// Gives the peer this long to take what was sent.
    fn close(&mut self, timeout: Duration);
}
