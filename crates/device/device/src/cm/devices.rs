//! The devices that a connection manager serves. An id belongs to the one that has its local address.

use std::net::IpAddr;
use std::sync::Arc;

use crate::Device;

/// Never empty.
#[derive(Clone)]
pub(super) struct Devices(Arc<[Device]>);

impl Devices {
    pub fn new(first: Device, others: Vec<Device>) -> Self {
        Self([first].into_iter().chain(others).collect())
    }

    pub fn all(&self) -> &[Device] {
        &self.0
    }

    /// It lends the manager its slot and its thread.
    pub fn first(&self) -> &Device {
        &self.0[0]
    }

    pub fn with_address(&self, ip: IpAddr) -> Option<&Device> {
        self.0.iter().find(|device| device.port_with(ip).address(ip).is_some())
    }

    /// For an address that none has, the first that still works.
    pub fn of(&self, ip: Option<IpAddr>) -> &Device {
        let working = || self.0.iter().find(|device| !device.has_failed());
        match self.all() {
            [only] => only,
            _ => ip.and_then(|ip| self.with_address(ip)).or_else(working).unwrap_or(self.first()),
        }
    }
}
