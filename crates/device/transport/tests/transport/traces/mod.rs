//! One queue pair against a scripted peer. Each test reads as a packet trace, silences included.

mod allocation;
mod completions;
mod frames;
mod keys;
mod largest_message;
mod on_demand;
mod receives;
mod refusals;
mod reorder_buffers;
mod replay;
mod requests;
mod retry;
mod rnr;
mod script;
mod selective;
mod sequence;
mod states;
mod tail_loss_probe;
mod unreliable;
mod window;
mod xrc;

mod prelude {
    pub use std::time::Duration;

    pub use softrdma_transport::Status::*;
    pub use softrdma_transport::*;
    pub use softrdma_wire::Position::*;
    pub use softrdma_wire::*;

    pub use super::frames::*;
    pub use super::script::*;
    pub use crate::support::*;
}
