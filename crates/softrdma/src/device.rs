//! An open device.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use crate::backend::{self, Adapter, Description};
use crate::memory::Pool;
use crate::options::SYSTEM_PREFIX;
use crate::{Access, Buffer, DeviceEvents, DeviceOptions, Region, Result, Returned};

/// An RDMA device, with one protection domain and a pool of buffers.
///
/// Clones share all that. The device closes when the last thing that was made from it is dropped.
/// Nothing of it may be used in the child of a `fork`, which can open its own.
#[derive(Clone)]
pub struct Device(Arc<Open>);

struct Open {
    adapter: Arc<dyn Adapter>,
    description: Description,
    pool: Pool,
}

/// What a device can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The most requests in a send or a receive queue.
    pub queue_depth: usize,
    /// The most buffers in one send, write or receive request.
    pub sges: usize,
    /// The most buffers in one read request, which may be fewer.
    pub read_sges: usize,
    /// The most reads and atomics that a queue pair may have outstanding.
    pub read_depth: u8,
    /// The most reads and atomics that a queue pair serves at once.
    pub served_read_depth: u8,
    /// The most bytes in one request.
    pub message_length: usize,
    /// The most bytes in one datagram.
    pub datagram_length: usize,
    /// Whether it has [`Work::fetch_add`](crate::Work::fetch_add) and
    /// [`Work::compare_swap`](crate::Work::compare_swap).
    pub atomics: bool,
    /// Whether it has [`Work::invalidating`](crate::Work::invalidating), and whether a peer can use
    /// that on what [`Endpoint::expose`](crate::Endpoint::expose) opens.
    pub invalidation: bool,
}

impl Device {
    /// Opens the device that the `SOFTRDMA_*` variables describe: by default, the built-in one.
    /// [`DeviceOptions`] has other ways.
    pub fn open() -> Result<Self> {
        DeviceOptions::new().open()
    }

    /// The built-in devices' names, then those of the system's libibverbs, if that is installed.
    /// Each is as [`DeviceOptions::name`] takes it.
    pub fn names() -> Vec<String> {
        let system = backend::system::names().unwrap_or_default().into_iter();
        let own = DeviceOptions::new().built_in_names();
        let distinct =
            |name| if own.contains(&name) { format!("{SYSTEM_PREFIX}{name}") } else { name };
        own.iter().cloned().chain(system.map(distinct)).collect()
    }

    pub(crate) fn new(adapter: Arc<dyn Adapter>, description: Description) -> Self {
        let pool = Pool::new(Arc::clone(&adapter), description.limits.invalidation);
        Self(Arc::new(Open { adapter, description, pool }))
    }

    #[inline]
    pub(crate) fn adapter(&self) -> &Arc<dyn Adapter> {
        &self.0.adapter
    }

    /// Such as `soft0` or `mlx5_0`.
    pub fn name(&self) -> &str {
        &self.0.description.name
    }

    /// Whether it is softrdma's own, and not an adapter of the system.
    pub fn is_built_in(&self) -> bool {
        self.0.adapter.is_built_in()
    }

    /// What it can do.
    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.0.description.limits
    }

    /// Its RoCEv2 addresses when it was opened, the preferred one first. InfiniBand ports have none.
    pub fn addresses(&self) -> &[IpAddr] {
        &self.0.description.addresses
    }

    /// As [`Self::addresses`], but as they are now. Only the built-in device follows the host's.
    pub fn current_addresses(&self) -> Vec<IpAddr> {
        self.addresses_with(None)
    }

    /// As [`Limits::datagram_length`], but as it is now, and so for a device that is opened now.
    pub fn current_datagram_length(&self) -> usize {
        self.adapter().current_datagram_length().unwrap_or(self.limits().datagram_length)
    }

    pub(crate) fn addresses_with(&self, wanted: Option<IpAddr>) -> Vec<IpAddr> {
        self.adapter().current_addresses(wanted).unwrap_or_else(|| self.addresses().to_vec())
    }

    /// Starts to collect the built-in device's events. Each call gets all of them.
    ///
    /// ```
    /// use softrdma::DeviceEvent;
    /// let device = softrdma::DeviceOptions::new().address([127, 0, 0, 1]).open()?;
    /// let events = device.events()?;
    /// device.fault("port down")?;
    /// assert_eq!(events.next(None), Some(DeviceEvent::PortDown));
    /// # Ok::<(), softrdma::Error>(())
    /// ```
    pub fn events(&self) -> Result<DeviceEvents> {
        self.adapter().events()
    }

    /// A buffer of `length` zeroes, at most 2 GiB.
    ///
    /// Buffers of up to 4 MiB are cut from larger mappings, which the device keeps for reuse. Once
    /// those have grown to the program's needs, allocating makes no system call and takes no heap.
    pub fn allocate(&self, length: usize) -> Result<Buffer> {
        let mut buffer = self.allocate_dirty(length)?;
        buffer.fill(0);
        Ok(buffer)
    }

    /// A buffer with a copy of `bytes`.
    pub fn allocate_from(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.allocate_dirty(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }

    /// A buffer that is not cleared. It may hold what any earlier buffer of this device held, so
    /// overwrite it before a peer can read it.
    #[inline]
    pub fn allocate_dirty(&self, length: usize) -> Result<Buffer> {
        self.0.pool.allocate(length)
    }

    /// Counts the allocations that have not come back, wherever they are. It is for finding leaks.
    pub fn buffers_in_use(&self) -> usize {
        self.0.pool.slots_in_use()
    }

    /// Gives the system those of the device's mappings back in which no buffer is in use.
    pub fn trim(&self) {
        self.0.pool.trim();
    }

    /// Makes the built-in device misbehave from now on, by a rule as for `softrdma fault`.
    ///
    /// ```
    /// let device = softrdma::DeviceOptions::new().address([127, 0, 0, 1]).open()?;
    /// device.fault("fail ibv_reg_mr with ENOMEM")?;
    /// assert!(device.allocate(64).is_err());
    /// device.fault("drop 5%; port down after 1s for 100ms")?;
    /// device.fault("clear")?;
    /// # Ok::<(), softrdma::Error>(())
    /// ```
    pub fn fault(&self, rule: &str) -> Result<()> {
        self.adapter().add_rules(rule)
    }

    /// Opens exactly the buffer's bytes, under a new key, to every connected peer that learns the key.
    pub fn expose(&self, buffer: Buffer, access: Access) -> Result<Region, Returned<Buffer>> {
        Region::register(self.adapter(), buffer, access)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
