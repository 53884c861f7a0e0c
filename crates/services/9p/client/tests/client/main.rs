//! The client against our server, and against a peer that each test plays itself.

mod bad_replies;
mod files;
mod old_bugs;
mod peer;
mod read_ahead;
mod transport;
