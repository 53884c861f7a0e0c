//! What the device's fault rules do to ids.

use std::time::Instant;

use softrdma_wire::Qpn;

use crate::cm::EventKind;
use crate::cm::manager::State;

impl State {
    /// Does what [`Id::disconnect`](crate::cm::Id::disconnect) would, and says whether `qpn` has an id.
    pub(super) fn disconnect(&mut self, qpn: Qpn) -> bool {
        let entries = self.entries.values().filter(|entry| entry.negotiated.qpn == Some(qpn));
        let connections: Vec<_> = entries.filter_map(|entry| entry.connection().ok()).collect();
        for connection in &connections {
            // It may be over already.
            let _ = self.protocol.disconnect(Instant::now(), *connection);
        }
        !connections.is_empty()
    }

    /// As on Linux, an id with a wildcard address belongs to no device, and hears nothing.
    pub(super) fn report_removal(&self) {
        for entry in self.entries.values().filter(|entry| !entry.unaccepted) {
            if entry.addresses.local.is_some_and(|local| !local.ip().is_unspecified()) {
                entry.report(EventKind::DeviceRemoved);
            }
        }
    }
}
