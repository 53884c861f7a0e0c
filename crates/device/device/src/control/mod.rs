//! How the `softrdma` command reaches a running program: each open device listens on the abstract
//! Unix name `softrdma/UID/control/SLOT`, for its own user only.
//!
//! A connection carries one request and its reply. Each is one message that starts with
//! [`VERSION`], which must stay so. The reply itself comes in a memory file with that message, so
//! it may have any length and the device never waits for its reader. A request of another version
//! gets the message without a file.

mod client;
mod server;
mod statistics;

use rustix::net::SocketAddrUnix;
use serde::{Deserialize, Serialize};
use softrdma_host::{Slot, abstract_name};

pub use self::client::{ControlError, Remote};
pub(crate) use self::server::Server;
pub use self::statistics::{Connection, Depth, QpStatistics, Statistics};
use crate::shared::Shared;
use std::sync::Arc;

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
        Request::Fault(text) => (text.parse())
            .and_then(|rules| shared.add_rules(&rules).map_err(|error| error.to_string()))
            .map_or_else(Reply::Refused, |()| Reply::Done),
        Request::Statistics => {
            let (mut all, mut qps) = (Statistics::default(), Vec::new());
            shared.change_each(|engine, _| {
                // A sleeping process has yet to read the PSN updates of its peers' direct copies.
                engine.catch_up();
                qps.append(&mut engine.add_statistics(&mut all));
            });
            qps.sort_by_key(|(created, _)| *created);
            all.pairs.extend(qps.into_iter().map(|(_, entry)| entry));
            Reply::Statistics(Box::new(all))
        }
    }
}
