//! What goes into a session, and what comes out.

use std::io;
use std::ops::{DerefMut, Range};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use softrdma_iscsi::TaskTag;
use softrdma_iscsi::iser::{self, SteeringTag};
use softrdma_iscsi::negotiation::Parameters;
use softrdma_iscsi::pdu::{self, CommandResponse};
use softrdma_scsi::{Lun, Management, Nexus, Outcome, Sense, Task, Transfer};

use super::login::Refusal;
use crate::counters::Tally;
use crate::memory::Leased;
use crate::slots::Eviction;

/// A PDU from the initiator.
pub struct Incoming<'a> {
    pub header: &'a pdu::Header,
    pub data: &'a [u8],
    pub steering: iser::Header,
    /// False if the data's digest is wrong.
    pub is_intact: bool,
}

pub enum Action<B> {
    Move(Outgoing<B>),
    /// To be answered by `handle_finished`.
    Run(Job<B>),
    /// A command that came at this time has been answered. To be passed to `count`.
    Count(Lun, Tally, Instant),
    /// The login is over, and its results apply to all later PDUs.
    Begin {
        parameters: Parameters,
    },
    /// The initiator has declared something anew, for all later PDUs.
    Amend(Parameters),
    End(End),
}

pub enum Outgoing<B> {
    /// With its data segment.
    Pdu(pdu::Response, Vec<u8>),
    /// The end of a command: so many bytes of its data, and then the response.
    Status {
        response: CommandResponse,
        segment: Vec<u8>,
        data: Option<(Leased<B>, usize)>,
        steering: iser::Header,
    },
    /// Fills a range of the buffer by RDMA. To be answered by `handle_fetched`.
    Fetch { tag: TaskTag, buffer: Leased<B>, range: Range<usize>, from: SteeringTag },
}

/// Something that may have to wait for a disk.
pub enum Job<B> {
    Command(TaskTag, Ready<B>),
    Manage(TaskTag, Arc<Nexus>, Management),
}

pub enum Finished<B> {
    Command(TaskTag, Outcome, Option<Leased<B>>),
    Manage(TaskTag),
    /// Task management has stopped halfway.
    Broken,
}

/// A task, with the buffer for its data if it has any.
pub struct Ready<B> {
    pub task: Task,
    pub buffer: Option<Leased<B>>,
}

impl<B: DerefMut<Target = [u8]>> Ready<B> {
    pub fn bytes(&mut self) -> &mut [u8] {
        self.buffer.as_mut().map_or(&mut [], |buffer| &mut buffer.bytes)
    }

    /// Calls `Task::run` or `Task::try_run`.
    pub fn run<T>(&mut self, run: impl FnOnce(&Task, &[u8], &mut [u8]) -> T) -> T {
        let bytes = self.buffer.as_mut().map_or(&mut [][..], |buffer| &mut buffer.bytes);
        match self.task.transfer() {
            Transfer::Out(_) => run(&self.task, bytes, &mut []),
            Transfer::In(_) | Transfer::None => run(&self.task, &[], bytes),
        }
    }
}

impl<B: DerefMut<Target = [u8]> + Send + 'static> softrdma_service::Job for Job<B> {
    type Output = Finished<B>;

    /// A panic fails the job alone.
    fn run(self) -> Finished<B> {
        match self {
            Self::Command(tag, mut ready) => {
                let outcome = catch_unwind(AssertUnwindSafe(|| ready.run(Task::run)));
                let failure = |_| Outcome::Done(ready.task.fail(Sense::INTERNAL_FAILURE));
                Finished::Command(tag, outcome.unwrap_or_else(failure), ready.buffer)
            }
            // The session has checked that the unit exists.
            Self::Manage(tag, nexus, function) => {
                match catch_unwind(AssertUnwindSafe(|| nexus.manage(function))) {
                    Ok(_) => Finished::Manage(tag),
                    Err(_) => Finished::Broken,
                }
            }
        }
    }

    /// It goes ahead of the commands that it is to abort.
    fn is_urgent(&self) -> bool {
        matches!(self, Self::Manage(..))
    }
}

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub enum End {
    #[error("logged out")]
    LoggedOut,
    #[error("disconnected")]
    Closed,
    #[error("login refused: {0}")]
    Refused(Refusal),
    #[error("dropped: {0}")]
    Violation(&'static str),
    #[error("dropped: a PDU has {length} bytes of data, and the limit is {limit}")]
    Oversized { length: usize, limit: usize },
    #[error("dropped: {0}")]
    Malformed(#[from] iser::ParseError),
    #[error("dropped: {0}")]
    TimedOut(&'static str),
    #[error("dropped: {0}")]
    Evicted(Eviction),
    #[error("dropped at its own request for a cold reset")]
    ColdReset,
    #[error("lost: {0}")]
    Lost(io::Error),
}

impl End {
    /// Whether a PDU has been sent that the initiator should still get.
    pub fn has_last_words(&self) -> bool {
        matches!(self, Self::LoggedOut | Self::Refused(_) | Self::Violation(_) | Self::ColdReset)
    }
}

impl From<io::Error> for End {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => Self::Closed,
            _ => Self::Lost(error),
        }
    }
}

impl From<softrdma::Error> for End {
    fn from(error: softrdma::Error) -> Self {
        match error.status() {
            // The peer's queue pair may stop before its word of that arrives.
            Some(softrdma::Status::Flushed) => Self::Closed,
            _ => io::Error::from(error).into(),
        }
    }
}
