//! Keeps the port in step with the host's addresses and interfaces.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use softrdma_os::lock;
use softrdma_transport::DeviceEvent;
use softrdma_wire::Gid;

use crate::shared::Shared;
use crate::{Device, Port};

impl Device {
    /// The port, read again if `ip` is news to it. A program may learn of an address before we do.
    pub fn port_with(&self, ip: IpAddr) -> Arc<Port> {
        if !ip.is_unspecified() && self.port().on_host(ip).is_none() {
            self.shared().iter().for_each(|shared| shared.update_port());
        }
        self.port()
    }
}

fn gids(port: &Port) -> impl Iterator<Item = (usize, Gid)> {
    port.gid_entries().map(|(index, entry)| (index, entry.gid))
}

impl Shared {
    pub(crate) fn port(&self) -> Arc<Port> {
        Arc::clone(&lock(&self.port))
    }

    /// However many changes come, one errand at most waits for its turn.
    pub(crate) fn update_port_soon(self: &Arc<Self>) {
        if !self.is_update_due.swap(true, SeqCst) && self.start_errand(Self::update_port).is_err() {
            self.is_update_due.store(false, SeqCst);
        }
    }

    fn update_port(self: &Arc<Self>) {
        let _turn = lock(&self.updating);
        self.is_update_due.store(false, SeqCst);
        let before = self.port();
        let Ok(port) = before.updated(&self.config).map(Arc::new) else { return };
        *lock(&self.port) = Arc::clone(&port);
        self.change_each(|engine, _| engine.set_addresses(&port));
        self.listen_on_new_addresses();
        self.first().change(|first, _| {
            first.set_link_down(port.is_link_down);
            if !gids(&port).eq(gids(&before)) {
                first.tell_contexts(DeviceEvent::GidChange);
            }
        });
    }
}
