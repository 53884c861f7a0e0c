//! The two ways that packets travel: RoCEv2 over UDP, and shared memory between the processes of
//! one host. Internal to softrdma: nothing here is a stable interface.
//!
//! Neither link waits or has a thread. Each takes a [`Transmit`](softrdma_transport::Transmit)
//! with its payload, and hands what arrives to a closure.

mod bytes;
mod faults;
mod local;
mod udp;

pub use bytes::SharedBytes;
pub use faults::{BitsPerSecond, FaultStrikes, Faults, Fraction, PacketKind, Peers};
#[cfg(feature = "fuzzing")]
pub use local::fuzzing;
pub use local::{
    Backing, Delivery, LivenessFutex, LocalLink, Outbound, PsnUpdate, Publisher, Revoked, Room,
    Stranger,
};
pub use udp::{Capture, Losses, UdpLink};

pub type Arrival<'a> = softrdma_transport::Incoming<'a, SharedBytes<'a>>;
