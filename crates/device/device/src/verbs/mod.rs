//! The device's calls, by the objects that they concern.

mod management;
mod memory;
mod polling;
mod posting;
mod queue_pairs;
mod queues;

pub use memory::Prefetch;
pub(crate) use posting::add_receives;
pub use posting::{ReceiveBatch, SendBatch};
