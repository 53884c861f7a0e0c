//! Memory that the device can reach. All that turns addresses into references is here.

mod buffer;
mod keys;
mod list;
mod mapping;
mod pool;
mod region;
mod remote;

pub use buffer::Buffer;
pub(crate) use keys::{Registration, Window};
pub use list::{BufferList, IntoBuffers};
pub(crate) use pool::{Pool, Supply};
pub use region::{Access, Region};
pub use remote::RemoteBuffer;
