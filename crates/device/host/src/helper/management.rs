//! Queue pair 1: the helper's input and output for [`CmRouter`](crate::cm::CmRouter).

use std::time::Instant;

use softrdma_transport::cm::RoutedMad;
use softrdma_wire::cm::Mad;
use softrdma_wire::{Flow, Headers, Icrc, Packet, QKey, ROCE_PORT, Route, Service};

use super::Helper;

impl Helper {
    pub(super) fn handle_management(
        &mut self,
        flow: &Flow,
        Packet { headers, payload }: &Packet<'_>,
    ) {
        if headers.service != Service::Ud
            || headers.datagram.qkey != QKey::MANAGEMENT
            || !headers.partition.is_default_partition()
        {
            self.drops.not_admitted += 1;
        } else if let Ok(mad) = Mad::parse(payload) {
            let routed = RoutedMad { route: Route::new(flow.source, flow.destination), mad };
            if let Some(answer) = self.cm_router.handle_mad(Instant::now(), &routed) {
                self.send_mad(&answer);
            }
        } else {
            self.drops.malformed += 1;
        }
    }

    /// Sends the wills and refusals that are due, and returns when to do so again.
    pub(super) fn send_due_mads(&mut self) -> Option<Instant> {
        for routed in self.cm_router.poll_transmit(Instant::now()) {
            self.send_mad(&routed);
        }
        self.cm_router.poll_timeout()
    }

    fn send_mad(&self, RoutedMad { route, mad }: &RoutedMad) {
        let headers = Headers::management();
        let mut bytes = Packet { headers, payload: &mad.to_bytes() }.to_bytes();
        let flow =
            Flow { source: route.source, destination: route.destination, source_port: ROCE_PORT };
        Icrc::new(&flow, bytes.len() as u16).write_icrc(&mut bytes, 0);
        self.port.send(&flow, &bytes);
    }
}
