//! Connections by IP address and port, as Linux's `rdma_cm` makes them.
//!
//! An [`Id`] is like a socket, and reports to a [`Channel`]. It owns no queue pair: its user applies
//! [`Id::qp_changes`] at the right moments.
//!
//! | Client | Server |
//! |---|---|
//! | `resolve_address`, `resolve_route` | `bind`, `listen` |
//! | `connect` | [`EventKind::Requested`]: `take_request`, `propose`, ready the queue pair, `accept` |
//! | [`EventKind::Replied`]: ready the queue pair, `establish` | [`EventKind::Established`] |
//! | `disconnect`, [`EventKind::Disconnected`] | [`EventKind::Disconnected`] |

#![forbid(unsafe_code)]

mod address;
mod connect;
mod devices;
mod error;
mod event;
mod faults;
mod id;
mod incoming;
mod manager;
mod multicast;
mod negotiated;
mod routing;
mod space;

pub(crate) use self::routing::check_route;
pub use error::Error;
pub use event::{Channel, Destination, Enhancement, Event, EventKind, Parameters};
pub use id::{Addresses, Id, IdKey, IdOption, Path};
pub use manager::ConnectionManager;
pub use softrdma_wire::cm::{LookupStatus, Reason, ServiceId, Timeout};
pub use space::{DATAGRAM_QKEY, PortSpace};

type Result<T> = std::result::Result<T, Error>;
