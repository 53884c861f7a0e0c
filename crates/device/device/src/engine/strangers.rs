//! Who may use the local link, and what another user may send on it.

use softrdma_host::Slot;
use softrdma_link::{Delivery, Stranger};
use softrdma_wire::{Gid, Service};

use super::Queues;
use super::counting::log_drop;
use super::peers::{Path, Peers};

/// All of the host's addresses.
#[derive(Default)]
pub(super) struct Host(pub Vec<Gid>);

impl Host {
    pub fn has(&self, address: Gid) -> bool {
        self.0.contains(&address) || address.ip().is_loopback()
    }
}

impl Queues {
    /// It speaks only for its own queue pairs, and only to those that are connected to it.
    #[inline(never)]
    pub(super) fn admits_stranger(
        &mut self,
        Stranger { slot, user }: Stranger,
        delivery: &Delivery<'_>,
        peers: &Peers,
        host: &Host,
    ) -> bool {
        let Delivery::Burst(arrival) = delivery else { return false };
        let headers = &arrival.headers;
        let is_admitted = match (headers.service, self.qps.peek(headers.destination)) {
            (Service::Ud, _) => {
                Slot::of(headers.datagram.source) == slot && host.has(arrival.route.source)
            }
            (_, entry) => entry
                .filter(|it| it.peer_user == user)
                .and_then(|it| it.peer)
                .is_some_and(|id| peers[id].path == Path::Local(slot)),
        };
        if !is_admitted {
            self.drops.not_admitted += 1;
            log_drop(arrival, "it comes from another user's process that is not the peer");
        }
        is_admitted
    }
}
