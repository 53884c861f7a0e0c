//! The initiator's rules, with no I/O or clock. Section numbers refer to RFC 7143 unless they name
//! another.

mod flow;
mod login;
mod tasks;

pub use flow::{Flow, LOGOUT_TIMEOUT};
pub use login::{Established, Identity, Login, Progress, SEGMENT_LENGTH, gather};
use softrdma_iscsi::TaskTag;
pub use tasks::{Ending, Keyed, Tasks};

/// Tags of commands are below this one, and those of the session's own requests from it up.
pub const SESSION_TAG: TaskTag = TaskTag(1 << 31);
const PING_TAG: TaskTag = TaskTag(SESSION_TAG.0 + 1);
