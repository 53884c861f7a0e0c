//! An iSER initiator (RFC 7145): reads and writes a target's disks over RDMA, on any
//! [`softrdma::Device`].
//!
//! ```no_run
//! use softrdma_iser::{Initiator, Request};
//!
//! let device = softrdma::Device::open()?;
//! let initiator = Initiator::new(&device).name("iqn.2000-01.com.example:host")?;
//! let mut disk = initiator.open("127.0.0.1:3260", "iqn.2000-01.com.example:disk", 0)?;
//!
//! disk.write(1000, b"any offset, any length")?;
//! disk.flush()?;
//!
//! for id in 0..32 {
//!     disk.submit(id, Request::read(id * 4096, 4096));
//! }
//! while let Some(completion) = disk.complete(None) {
//!     println!("{}: {:?}", completion.id, completion.result?);
//! }
//! disk.close()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each command's buffer is open to the target for that command only. When a connection is lost, the
//! [`Disk`] logs in again and repeats what was unfinished or unflushed. It reports that through `tracing`.

#![forbid(unsafe_code)]
#![cfg_attr(not(feature = "fuzzing"), deny(missing_docs, missing_debug_implementations))]

mod blocks;
mod clock;
mod command;
mod connection;
mod discovery;
mod disk;
mod error;
mod initiator;
mod probe;
mod protocol;
mod session;
mod wire;

pub use blocks::{Completion, Extent, Request};
pub use disk::Disk;
pub use error::{Error, ErrorKind, Result};
pub use initiator::Initiator;
pub use probe::DiskInfo;

#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing {
    pub use crate::command::{Command, Verdict};
    pub use crate::protocol::{
        Ending, Flow, Identity, Keyed, Login, Progress, SEGMENT_LENGTH, Tasks,
    };
}
