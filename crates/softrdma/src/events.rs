//! News of the device itself.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use softrdma_device::{self as device, AsyncEvent, Event, EventQueue};
use softrdma_os::sleep_on;

/// Something that has happened to a [`Device`](crate::Device).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceEvent {
    /// The link is down.
    PortDown,
    /// The link is up again.
    PortUp,
    /// [`Device::current_addresses`](crate::Device::current_addresses) has changed.
    AddressesChanged,
    /// The device has failed for good.
    Fatal,
}

/// The events since [`Device::events`](crate::Device::events). Its descriptor is readable while there are any.
#[derive(Debug)]
pub struct DeviceEvents(pub(crate) Arc<EventQueue<AsyncEvent>>);

impl DeviceEvents {
    /// The next event, or `None` if none comes within `timeout`.
    pub fn next(&self, timeout: impl Into<Option<Duration>>) -> Option<DeviceEvent> {
        let deadline = timeout.into().and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            if let Some(AsyncEvent { event: Event::Device(event), .. }) = self.0.try_take() {
                return Some(match event {
                    device::DeviceEvent::PortDown => DeviceEvent::PortDown,
                    device::DeviceEvent::PortUp => DeviceEvent::PortUp,
                    device::DeviceEvent::GidChange => DeviceEvent::AddressesChanged,
                    device::DeviceEvent::Fatal => DeviceEvent::Fatal,
                });
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return None;
            }
            sleep_on([self.as_fd()], left);
        }
    }
}

impl AsFd for DeviceEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
