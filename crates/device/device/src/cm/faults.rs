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
    pub(super) fn report_removal(&mut self) {
        for entry in self.entries.values_mut().filter(|it| !it.unaccepted && !it.is_removed) {
            let local = entry.addresses.local.map(|it| it.ip()).filter(|ip| !ip.is_unspecified());
            if local.is_some() && self.devices.of(local).has_failed() {
                entry.is_removed = true;
                entry.report(EventKind::DeviceRemoved);
            }
        }
    }
}
