//! What a queue pair knows of a failure beyond its status. Kept only for a checker.

use softrdma_wire::{Headers, Reth};

use crate::{DomainId, Refusal, Status, WorkId};

#[derive(Clone, Copy, Debug)]
pub enum ErrorRecord {
    Refused(Refused),
    /// The oldest of the `unfinished` sends has failed, and not by a scripted fault.
    SendFailed {
        unfinished: usize,
        status: Status,
    },
    /// The peer has no receive for the oldest of the `unfinished` sends.
    PeerNotReady {
        unfinished: usize,
    },
}

/// A peer's request that the responder turned down, or could not finish.
#[derive(Clone, Copy, Debug)]
pub struct Refused {
    pub refusal: Refusal,
    pub headers: Headers,
    /// The memory that the message names, whichever of its packets this was.
    pub target: Option<Reth>,
    pub receive: Option<ReceiveInHand>,
}

#[derive(Clone, Copy, Debug)]
pub struct ReceiveInHand {
    pub id: WorkId,
    /// That of its keys.
    pub domain: DomainId,
    /// The bytes of the message so far.
    pub needed: u64,
    /// The receives behind it in the queue pair's own queue.
    pub waiting: u32,
}
