//! The device: joins the transport to the links and to the program's memory. Internal to softrdma:
//! nothing here is a stable interface.
//!
//! The queues live in a few shards, each an engine behind its own lock. Posting, polling and waiting
//! run the engine on the caller's thread. A background thread runs it whenever the program does not.

mod agent;
mod attention;
mod background;
mod careful;
mod catalogue;
mod clock;
pub mod cm;
mod config;
pub mod control;
pub mod counters;
mod device;
mod engine;
mod errands;
mod error;
mod faults;
mod host_changes;
mod limits;
mod listening;
mod locked_memory;
pub mod log;
mod memory;
mod opening;
mod pages;
mod placement;
mod port;
mod profile;
mod rejoin;
mod shard;
mod shared;
pub mod unmapping;
mod verb;
mod verbs;

pub use agent::Agent;
pub use config::{
    ByteCount, Config, ConfigError, DEFAULT_NAME, LinkChoice, MAX_NICS, Nic, Place, SETTINGS,
    Setting, duration, size,
};
pub use device::{Device, WeakDevice};
pub use engine::{AsyncEvent, CompletionChannel, Observer};
pub use error::{Error, Result};
pub use faults::{HOST_RULES_VARIABLE, Rules};
pub use limits::Limits;
pub use port::{Fabric, GidEntry, GidKind, Port};
pub use profile::Profile;
pub use softrdma_host::{HelperProgram, Slot};
pub use softrdma_os::EventQueue;
pub use softrdma_transport::{
    Access, Arm, Capacities, Completed, Completion, CqId, Data, DeviceEvent, DomainId, Event,
    MAX_MESSAGE_LENGTH, MIN_ACK_TIMEOUT, Operation, QpAttributes, QpChanges, QpEvent, QpKind,
    QpSetup, QpState, RNR_RETRY_FOREVER, ReceiveRequest, ReceiveTarget, Recipient, Region,
    SendFlags, SendRequest, Sge, SrqAttributes, SrqSetup, Status, VerbError, WindowBinding,
    WindowKind, WorkId,
};
pub use softrdma_wire as wire;
pub use verb::Verb;
pub use verbs::{Prefetch, ReceiveBatch, SendBatch};
