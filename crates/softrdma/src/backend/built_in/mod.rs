//! The built-in device.

mod connection;
mod queues;

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use softrdma_device::cm::ConnectionManager;
use softrdma_device::wire::{Key, Route};
use softrdma_device::{
    Access, AsyncEvent, CompletionChannel, Config, CqId, Device, DomainId, EventQueue,
    MAX_MESSAGE_LENGTH, Observer, Region, Rules, Verb, WindowKind,
};
use softrdma_os::lock;

use self::queues::BuiltInQueues;
use super::{Adapter, Description, Extent, Keys, Listening, Path, Queues, Shape};
use crate::{Address, DeviceEvents, Error, ErrorKind, Limits, Result};

const HOP_LIMIT: u8 = 64;

struct BuiltIn {
    device: Device,
    domain: DomainId,
    /// Never read: a queue pair's failure shows in its completions, and its events end with it.
    events: Arc<EventQueue<AsyncEvent>>,
    manager: Mutex<Option<ConnectionManager>>,
}

pub fn open(config: &Config) -> Result<crate::Device> {
    let device = Device::open(config).map_err(Error::of_device)?;
    let (limits, port) = (device.limits(), device.port());
    let description = Description {
        name: config.name().to_owned(),
        addresses: port.addresses().map(|address| address.ip).collect(),
        limits: Limits {
            queue_depth: limits.max_requests.min(limits.max_completions / 2) as usize,
            sges: limits.max_sges as usize,
            read_sges: limits.max_read_sges as usize,
            read_depth: limits.max_read_depth,
            served_read_depth: limits.max_read_depth,
            message_length: MAX_MESSAGE_LENGTH as usize,
            datagram_length: port.active_mtu().bytes() as usize,
            atomics: true,
            invalidation: limits.has_windows,
        },
    };
    let domain = device.create_domain().map_err(Error::of_device)?;
    let adapter = BuiltIn { device, domain, events: event_queue()?, manager: Mutex::default() };
    Ok(crate::Device::new(Arc::new(adapter), description))
}

fn event_queue<T>() -> Result<Arc<EventQueue<T>>> {
    EventQueue::new().map(Arc::new).map_err(Error::failed_to("make an event descriptor"))
}

impl BuiltIn {
    fn manager(&self) -> Result<ConnectionManager> {
        let mut slot = lock(&self.manager);
        let open =
            || ConnectionManager::open(self.device.clone(), Vec::new()).map_err(Error::of_manager);
        let manager = slot.clone().map_or_else(open, Ok)?;
        Ok(slot.insert(manager).clone())
    }

    fn observer(&self, cookie: u64) -> Observer {
        Observer { events: Arc::clone(&self.events), cookie }
    }
}

fn keys(key: Key) -> Keys {
    Keys { handle: 0, local: key, remote: key }
}

impl Adapter for BuiltIn {
    fn is_built_in(&self) -> bool {
        true
    }

    fn add_rules(&self, text: &str) -> Result<()> {
        let rules = Rules::resolve_peers(text).and_then(|text| text.parse()).map_err(|reason| {
            Error::new(
                ErrorKind::InvalidInput,
                format_args!("the rule cannot be {text:?}: {reason}"),
            )
        })?;
        self.device.add_rules(&rules).map_err(Error::of_device)
    }

    fn events(&self) -> Result<DeviceEvents> {
        let events = event_queue()?;
        self.device.observe(&events).map(|()| DeviceEvents(events)).map_err(Error::of_device)
    }

    fn current_datagram_length(&self) -> Option<usize> {
        Some(self.device.port().active_mtu().bytes() as usize)
    }

    fn current_addresses(&self, wanted: Option<IpAddr>) -> Option<Vec<IpAddr>> {
        let port = wanted.map_or_else(|| self.device.port(), |ip| self.device.port_with(ip));
        Some(port.addresses().map(|address| address.ip).collect())
    }

    unsafe fn register(&self, extent: Extent<'_>, access: Access) -> Result<Keys> {
        let (domain, address, length) = (self.domain, extent.address, extent.length as u64);
        let region = Region { domain, address, length, iova: address, access };
        // SAFETY: the extent stays mapped, and its file open, until it is deregistered.
        let key = unsafe { self.device.register_shared(region, extent.file, extent.offset) };
        key.map(keys).map_err(Error::of_device)
    }

    unsafe fn deregister(&self, region: Keys) -> Result<()> {
        self.device.deregister(region.local).map_err(Error::of_device)
    }

    fn create_window(&self) -> Result<Keys> {
        let window = self.device.create_window(self.domain, WindowKind::QueuePair);
        window.map(keys).map_err(Error::of_device)
    }

    unsafe fn destroy_window(&self, window: Keys) -> Result<()> {
        self.device.destroy_window(window.local).map_err(Error::of_device)
    }

    fn create_path(&self, from: IpAddr, to: IpAddr) -> Result<Path> {
        self.device.called(Verb::CreateAh).map_err(Error::of_device)?;
        let port = self.device.port();
        port.address(from).ok_or(Error::invalid("the source is not an address of the device"))?;
        let route =
            port.route(Route { hop_limit: HOP_LIMIT, ..Route::new(from.into(), to.into()) });
        route.map(Path::Route).map_err(Error::of_device)
    }

    unsafe fn destroy_path(&self, _: Path) {}

    fn create_queues(self: Arc<Self>, shape: &Shape) -> Result<Box<dyn Queues>> {
        Ok(Box::new(BuiltInQueues::new(self, shape)?))
    }

    fn listen(self: Arc<Self>, address: Address) -> Result<Box<dyn Listening>> {
        Ok(Box::new(connection::Listener::new(&self.manager()?, address)?))
    }
}

/// What a thread needs to poll or sleep for an endpoint, without the endpoint's lock.
pub struct Driver {
    pub device: Device,
    pub cq: CqId,
    pub channel: Arc<CompletionChannel>,
}
