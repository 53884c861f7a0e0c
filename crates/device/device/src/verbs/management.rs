//! What the connection manager needs: a way to send from queue pair 1.

use softrdma_host::Slot;
use softrdma_transport::{Source, Transmit};
use softrdma_wire::{Headers, Packet, PathMtu, Qpn, Route};

use crate::error::failed_to;
use crate::{Device, Result, memory};

impl Device {
    /// Sends a management datagram. It always takes the UDP link, and meets the packet faults.
    pub fn send_management(&self, route: Route, mad: &[u8; 256]) -> Result<()> {
        let headers = Headers::management();
        let (mtu, source) = (PathMtu::Bytes256, Source::Inline(mad));
        let burst = Transmit { route: &route, headers, mtu, length: mtu.bytes(), source };
        let shared = self.shared()?;
        // A disconnect must not overtake an ACK that another shard has delayed.
        shared
            .all()
            .skip(1)
            .for_each(|it| it.change(|engine, _| engine.egress.udp.send_delayed_ack()));
        shared.first().change(|engine, now| {
            if engine.egress.is_port_down {
                return Ok(());
            }
            let udp = &mut engine.egress.udp;
            udp.prepare(&route, Slot::of(Qpn::MANAGEMENT))
                .map_err(failed_to("open a UDP socket"))?;
            udp.send(now, &burst, memory::pieces(source));
            udp.flush(now);
            Ok(())
        })
    }

    /// Captures a management datagram that the helper has passed on, and says whether it gets in.
    pub fn receive_management(&self, route: &Route, mad: &[u8; 256]) -> bool {
        self.lock().is_ok_and(|mut state| {
            let egress = &mut state.engine.egress;
            egress
                .udp
                .capture_forwarded(route, &Packet { headers: Headers::management(), payload: mad });
            !egress.is_port_down
        })
    }
}
