//! What comes back from a queue.

use std::fmt;

use softrdma_device::Status as Code;

use crate::{Buffer, BufferList, DatagramAddress};

/// How a work request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// The endpoint closed first. The request may or may not have taken effect.
    Flushed,
    /// A message was longer than the receive that it met.
    LocalLength,
    /// The device could not use the request's own memory.
    LocalProtection,
    /// The peer found the request invalid, as when a message is longer than its receive.
    RemoteInvalidRequest,
    /// The peer's key does not open that range for that purpose.
    RemoteAccess,
    /// The peer could not carry the request out.
    RemoteOperation,
    /// The peer does not acknowledge.
    RetryExceeded,
    /// The peer had no receive posted, however often it was tried.
    ReceiverNotReady,
    /// Any other `ibv_wc_status`. Later versions may give these a name.
    #[non_exhaustive]
    Other {
        /// Its value.
        code: u32,
    },
}

impl Status {
    /// From an `ibv_wc_status`.
    #[inline(always)]
    pub(crate) fn check(code: u32) -> Result<(), Self> {
        if code == Code::Success as u32 { Ok(()) } else { Err(Self::of_failure(code)) }
    }

    #[cold]
    #[inline(never)]
    fn of_failure(code: u32) -> Self {
        const NAMED: [(Code, Status); 8] = [
            (Code::Flushed, Status::Flushed),
            (Code::LocalLength, Status::LocalLength),
            (Code::LocalProtection, Status::LocalProtection),
            (Code::RemoteInvalidRequest, Status::RemoteInvalidRequest),
            (Code::RemoteAccess, Status::RemoteAccess),
            (Code::RemoteOperation, Status::RemoteOperation),
            (Code::RetryExceeded, Status::RetryExceeded),
            (Code::RnrRetryExceeded, Status::ReceiverNotReady),
        ];
        let named = NAMED.into_iter().find(|(known, _)| *known as u32 == code);
        named.map_or(Self::Other { code }, |(_, status)| status)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Flushed => "the queue pair stopped before it completed",
            Self::LocalLength => "the message is longer than the receive buffer",
            Self::LocalProtection => "the device could not use its memory",
            Self::RemoteInvalidRequest => "the peer found it invalid, or too long for its receive",
            Self::RemoteAccess => "the peer's key does not allow that access",
            Self::RemoteOperation => "the peer could not carry it out",
            Self::RetryExceeded => "the peer does not acknowledge",
            Self::ReceiverNotReady => "the peer has no receive posted",
            Self::Other { code } => return write!(f, "the device reports status {code}"),
        })
    }
}

impl std::error::Error for Status {}

/// What used a receive up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arrival {
    /// The bytes of the message, without a datagram's routing header. Zero for a write.
    pub length: usize,
    /// The sender's immediate data.
    pub immediate: Option<u32>,
    /// For a write with immediate data, the bytes that its last request put in a
    /// [`Region`](crate::Region).
    pub written: Option<usize>,
    /// The key that the sender has invalidated with this message.
    pub invalidated: Option<u32>,
    /// The sender of a datagram.
    pub source: Option<DatagramAddress>,
    /// Whether a datagram was sent to a group.
    pub is_multicast: bool,
}

/// A message from a [`Channel`](crate::Channel).
#[derive(Debug)]
#[non_exhaustive]
pub struct Message {
    /// Exactly the bytes that were sent. The buffer is yours, and the channel has replaced it.
    pub data: Buffer,
    /// What came with them.
    pub arrival: Arrival,
}

/// A finished request of a [`QueuePair`](crate::QueuePair).
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The id that the request was posted with. Only this tells a failed send from a failed receive.
    pub id: u64,
    /// Whether it succeeded.
    pub status: Result<(), Status>,
    /// The request's buffers, whole, and whatever the status.
    pub buffers: BufferList,
    /// For a receive that succeeded.
    pub arrival: Option<Arrival>,
}
