//! How the `softrdma` command reaches a running program: each open device listens on the abstract
//! Unix name `softrdma/UID/control/SLOT`, for its own user only.
//!
//! A connection carries one request and its reply. Each is one message that starts with
//! [`VERSION`], which must stay so. The reply itself comes in a memory file with that message, so
//! it may have any length and the device never waits for its reader. A request of another version
//! gets the message without a file.

mod client;
mod port_counters;
mod server;
mod statistics;

use std::sync::Arc;

use rustix::net::SocketAddrUnix;
use serde::{Deserialize, Serialize};
use softrdma_host::{Slot, abstract_name};

pub use self::client::{ControlError, Remote};
pub use self::port_counters::{PORT_COUNTERS, PortCounters};
pub(crate) use self::server::Server;
pub use self::statistics::{
    Connection, CqStatistics, Depth, Listed, QpStatistics, RegionStatistics, Statistics,
};
use crate::Rules;
use crate::shared::Shared;

const VERSION: u32 = 2;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The text of some fault rules.
    Fault(String),
    Statistics,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// Every rule was for another device.
    NotConcerned,
    /// With the reason, for the user.
    Refused(String),
    Statistics(Box<Statistics>),
}

fn name(slot: Slot) -> SocketAddrUnix {
    abstract_name(format_args!("control/{slot}"))
}

/// Runs on the background thread, with no lock held. It must not wait.
fn answer(shared: &Arc<Shared>, request: Request) -> Reply {
    match request {
        Request::Fault(text) => take_rules(shared, &text).unwrap_or_else(Reply::Refused),
        Request::Statistics => Reply::Statistics(Box::new(Statistics::of(shared))),
    }
}

fn take_rules(shared: &Arc<Shared>, text: &str) -> Result<Reply, String> {
    let rules: Rules = text.parse()?;
    shared.config.check_devices(&rules)?;
    if rules.for_device(shared.config.name()).is_empty() {
        return Ok(Reply::NotConcerned);
    }
    shared.add_rules(&rules).map(|()| Reply::Done).map_err(|error| error.to_string())
}
