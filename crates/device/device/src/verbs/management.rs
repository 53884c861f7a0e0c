//! What the connection manager needs: a way to send from queue pair 1, and time on the thread.

use std::sync::Weak;
use std::sync::atomic::Ordering::Release;

use softrdma_host::Slot;
use softrdma_os::lock;
use softrdma_transport::{Source, Transmit};
use softrdma_wire::{Headers, Packet, PathMtu, Qpn, Route};

use crate::error::failed_to;
use crate::{Agent, Device, Result, memory};

impl Device {
    /// Sends a management datagram. It always takes the UDP link, and meets the packet faults.
    pub fn send_management(&self, route: Route, mad: &[u8; 256]) -> Result<()> {
        let headers = Headers::management();
        let (mtu, source) = (PathMtu::Bytes256, Source::Inline(mad));
        let run = Transmit { route, headers, mtu, length: mtu.bytes(), source };
        self.change(|engine, now| {
            if engine.outlets.is_port_down {
                return Ok(());
            }
            let udp = &mut engine.outlets.udp;
            udp.prepare(&route, Slot::of(Qpn::MANAGEMENT))
                .map_err(failed_to("open a UDP socket"))?;
            udp.send(now, &run, memory::pieces(source));
            udp.flush(now);
            Ok(())
        })
    }

    /// Captures a management datagram that the helper has passed on, and says whether it gets in.
    pub fn receive_management(&self, route: &Route, mad: &[u8; 256]) -> bool {
        self.lock().is_ok_and(|mut state| {
            let outlets = &mut state.engine.outlets;
            outlets
                .udp
                .capture_forwarded(route, &Packet { headers: Headers::management(), payload: mad });
            !outlets.is_port_down
        })
    }

    /// Replaces any earlier agent.
    pub fn attach(&self, agent: Weak<dyn Agent>) {
        if let Ok(shared) = self.shared() {
            *lock(&shared.agent) = Some(agent);
            self.wake_agent();
        }
    }

    /// Has the agent run again soon.
    pub fn wake_agent(&self) {
        if let Ok(shared) = self.shared() {
            shared.agent_is_due.store(true, Release);
            shared.wake();
        }
    }
}
