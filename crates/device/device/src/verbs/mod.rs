//! The device's calls, by the objects that they concern.

mod management;
mod memory;
mod polling;
mod posting;
mod queue_pairs;
mod queues;
mod waiting;

pub use memory::Prefetch;
pub(crate) use polling::Idleness;
pub use posting::{ReceiveBatch, SendBatch};
