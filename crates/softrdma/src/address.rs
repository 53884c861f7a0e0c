//! Where peers are.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use crate::backend::{Adapter, Path};

/// Where to listen or connect. A [`SocketAddr`] or an `(ip, port)` pair converts to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Address {
    /// A port, as `rdma_cm` has them. They are apart from the host's TCP ports.
    Port(SocketAddr),
    /// A raw InfiniBand service id. Requests carry no IP header, so all 92 bytes of their private
    /// data are the program's. Only the built-in device has these.
    Service(IpAddr, u64),
}

impl Address {
    /// The host.
    pub fn ip(&self) -> IpAddr {
        match *self {
            Self::Port(address) => address.ip(),
            Self::Service(ip, _) => ip,
        }
    }

    /// The port, if this is one.
    pub fn port(&self) -> Option<u16> {
        if let Self::Port(address) = self { Some(address.port()) } else { None }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Port(address)
    }
}

impl<I: Into<IpAddr>> From<(I, u16)> for Address {
    fn from(address: (I, u16)) -> Self {
        Self::Port(address.into())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(address) => address.fmt(f),
            Self::Service(ip, id) => write!(f, "service {id:#x} at {ip}"),
        }
    }
}

/// The other end of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// The client of a raw service id has port 0.
    pub address: SocketAddr,
    /// This end's address, as the peer reaches it. It is never a wildcard.
    pub local_address: SocketAddr,
    /// What it sent while connecting. No length travels, so this is padded with zeroes.
    pub private_data: Vec<u8>,
}

/// Names a datagram endpoint, or a multicast group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
// Every completion has room for one, and is slower to move when it is longer.
#[repr(Rust, packed)]
pub struct DatagramAddress {
    ip: IpAddr,
    number: u32,
}

impl DatagramAddress {
    /// The queue pair with this [`number`](crate::Endpoint::number) at `ip`.
    pub fn new(ip: impl Into<IpAddr>, number: u32) -> Self {
        Self { ip: ip.into().to_canonical(), number }
    }

    /// Every member of a multicast group.
    pub fn group(group: impl Into<IpAddr>) -> Self {
        Self::new(group, softrdma_device::wire::Qpn::MULTICAST.get())
    }

    /// The host or the group.
    pub fn ip(&self) -> IpAddr {
        self.ip
    }

    /// The queue pair's number.
    pub fn number(&self) -> u32 {
        self.number
    }
}

/// The way to a [`DatagramAddress`]: an address handle, from
/// [`Endpoint::destination`](crate::Endpoint::destination). Making one may be slow, and cloning is cheap.
#[derive(Clone)]
pub struct Destination(pub(crate) Arc<Handle>);

pub(crate) struct Handle {
    pub adapter: Arc<dyn Adapter>,
    pub path: Path,
    pub address: DatagramAddress,
}

impl Destination {
    /// Where it leads.
    pub fn address(&self) -> DatagramAddress {
        self.0.address
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Destination").field(&self.0.address).finish()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the adapter made the path, and every request that uses it holds this handle.
        unsafe { self.adapter.destroy_path(self.path) };
    }
}
