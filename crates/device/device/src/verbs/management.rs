//! What the connection manager needs: a way to send from queue pair 1.

use std::sync::Arc;

use softrdma_host::{Slot, is_foreign, is_in_use};
use softrdma_wire::{Headers, Packet, Qpn, Route};

use crate::error::failed_to;
use crate::shared::Shared;
use crate::{Device, Result};

impl Device {
    /// Sends a management datagram over UDP, where it meets the packet faults, or else calls `send_locally`.
    pub(crate) fn send_management(
        &self,
        route: &Route,
        mad: &[u8; 256],
        send_locally: impl FnOnce(),
    ) -> Result<()> {
        let shared = self.shared()?;
        // A disconnect must not overtake a delayed ACK.
        shared.change_each(|engine, _| engine.egress.udp.send_delayed_ack());
        if shared.first().lock().engine.egress.is_port_down {
            return Ok(());
        }
        if !shared.takes_udp(route) {
            send_locally();
            return Ok(());
        }
        shared.first().change(|engine, now| {
            let prepared = engine.egress.udp.prepare(route, Slot::of(Qpn::MANAGEMENT));
            prepared
                .map(|()| engine.egress.send_mad(route, mad, now))
                .map_err(failed_to("open a UDP socket"))
        })
    }

    /// Captures a management datagram that the helper has passed on, and says whether it gets in.
    pub(crate) fn receive_management(&self, route: &Route, mad: &[u8; 256]) -> bool {
        self.lock().is_ok_and(|mut state| {
            let egress = &mut state.engine.egress;
            egress
                .udp
                .capture_forwarded(route, &Packet { headers: Headers::management(), payload: mad });
            !egress.is_port_down
        })
    }
}

impl Shared {
    /// Within the host, only if the user wants packets or the recipient is no softrdma, and both ends have a port.
    fn takes_udp(self: &Arc<Self>, route: &Route) -> bool {
        let destination = route.destination.ip();
        if self.port().on_host(destination).is_none() {
            return true;
        }
        let wants_packets =
            !self.config.allows_local_link() || self.first().lock().engine.egress.udp.has_faults();
        if wants_packets {
            self.listen_if_free(route.source, 0)
                && (is_in_use(destination) || is_foreign(destination))
        } else {
            route.source != route.destination
                && is_foreign(destination)
                && self.listen_if_free(route.source, 0)
        }
    }
}
