//! Builders. Each checks its values when it is used, against the device.

mod connect;
mod device;
mod queue;

pub use connect::ConnectOptions;
pub(crate) use device::SYSTEM_PREFIX;
pub use device::{DeviceOptions, Link, Profile};
pub use queue::QueueOptions;
