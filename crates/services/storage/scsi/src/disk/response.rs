//! How commands end.

use crate::{Residual, Sense, Status, Transfer};

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Done(Response),
    /// The task's own nexus aborted it or is gone, and gets no response.
    Aborted,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Response {
    pub status: Status,
    /// Empty, or at most [`Sense::MAX_LENGTH`] bytes.
    pub sense: Vec<u8>,
    /// The bytes at the start of the task's buffer that go to the initiator.
    pub data_in: usize,
    pub residual: Residual,
}

impl Response {
    /// Ends a command that has moved no data.
    pub fn refusal(status: Status, expected: Transfer) -> Self {
        Self {
            status,
            sense: Vec::new(),
            data_in: 0,
            residual: Residual::between(expected.bytes(), 0),
        }
    }
}

/// Why a command does not end with GOOD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    Check(Sense),
    Conflict,
    /// By another nexus. The control page sets TAS, so the initiator is told (SAM-5 5.6).
    Aborted,
    /// Aborted by its own nexus, or with it.
    Withdrawn,
}

impl From<Sense> for Failure {
    fn from(sense: Sense) -> Self {
        Self::Check(sense)
    }
}

impl Failure {
    pub fn response(self, descriptor_format: bool, expected: Transfer) -> Response {
        match self {
            Self::Conflict => Response::refusal(Status::RESERVATION_CONFLICT, expected),
            Self::Aborted | Self::Withdrawn => Response::refusal(Status::TASK_ABORTED, expected),
            Self::Check(sense) => {
                // After these the initiator cannot know which format is set (SPC-4 4.5.1).
                let changes_format =
                    matches!(sense, Sense::RESET | Sense::UNIT_RESET | Sense::MODE_CHANGED);
                let sense = if descriptor_format && !changes_format {
                    sense.descriptor_format()
                } else {
                    sense.fixed_format()
                };
                Response { sense, ..Response::refusal(Status::CHECK_CONDITION, expected) }
            }
        }
    }
}
