//! The sizes of an endpoint's queues.

use std::net::IpAddr;
use std::time::Duration;

use softrdma_device::wire::{GRH_LENGTH, PathMtu, QKey};

use softrdma_os::Spin;

use crate::backend::Shape;
use crate::{Device, Error, ErrorKind, Result};

const DEPTH: usize = 128;
const SGES: usize = 8;
const RECEIVE_LENGTH: usize = 4096;

/// The sizes of a [`QueuePair`](crate::QueuePair) or a [`Channel`](crate::Channel).
///
/// A default shrinks to what the device allows. A value that you set above its
/// [`Limits`](crate::Limits) is an error.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct QueueOptions {
    send_depth: Option<usize>,
    receive_depth: Option<usize>,
    sges: Option<usize>,
    receive_length: Option<usize>,
    descriptors: Option<usize>,
    unread: Option<usize>,
    datagram_key: Option<u32>,
    spin: Option<Duration>,
}

impl QueueOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The requests that the device's send queue holds. The default is 128.
    pub fn send_depth(self, requests: usize) -> Self {
        Self { send_depth: Some(requests), ..self }
    }

    /// The receives that can be posted, and that a channel keeps posted. The default is 128.
    pub fn receive_depth(self, requests: usize) -> Self {
        Self { receive_depth: Some(requests), ..self }
    }

    /// The most buffers in one request to the device. The default is 8.
    pub fn sges(self, buffers: usize) -> Self {
        Self { sges: Some(buffers), ..self }
    }

    /// For a reliable channel, the longest message that it can receive. The default is 4096 bytes.
    /// A datagram channel has room for any datagram.
    pub fn receive_length(self, bytes: usize) -> Self {
        Self { receive_length: Some(bytes), ..self }
    }

    /// For a channel, the cap on its descriptors: how much unfinished [`Work`](crate::Work) it
    /// takes. What the send queue cannot hold waits in order. The default is the send depth.
    pub fn descriptors(self, cap: usize) -> Self {
        Self { descriptors: Some(cap), ..self }
    }

    /// For a channel, how many messages may wait for you before it stops replacing receives, which
    /// holds the peer back. The default is the receive depth.
    pub fn unread(self, messages: usize) -> Self {
        Self { unread: Some(messages), ..self }
    }

    /// For datagrams, the Q_Key that this end sends with and admits. The default is that of
    /// `rdma_cm`, 0x01234567.
    pub fn datagram_key(self, key: u32) -> Self {
        Self { datagram_key: Some(key), ..self }
    }

    /// How long a blocking call polls before it sleeps. The default is 50 µs while that pays, and
    /// nothing while it does not, as on a machine with no idle core.
    pub fn spin(self, time: Duration) -> Self {
        Self { spin: Some(time), ..self }
    }

    /// `local` is the address of a datagram endpoint.
    pub(crate) fn shape(
        &self,
        device: &Device,
        local: Option<IpAddr>,
        is_fed: bool,
    ) -> Result<Shape> {
        let limits = device.limits();
        let send_depth = choose("send_depth", self.send_depth, DEPTH, limits.queue_depth)?;
        let receive_depth = choose("receive_depth", self.receive_depth, DEPTH, limits.queue_depth)?;
        let sges = choose("sges", self.sges, SGES, limits.sges)?;
        let receive_length = match local {
            // A peer may have a larger MTU, and a datagram that does not fit stops the queue pair.
            Some(_) => GRH_LENGTH + PathMtu::Bytes4096.bytes() as usize,
            None => choose(
                "receive_length",
                self.receive_length,
                RECEIVE_LENGTH,
                limits.message_length,
            )?,
        };
        let local = local.map(|ip| ip.to_canonical());
        if let Some(ip) = local.filter(|ip| !device.addresses_with(local).contains(ip)) {
            let (name, addresses) = (device.name(), device.current_addresses());
            let message =
                format!("{ip} is not among the RoCEv2 addresses of {name}, {addresses:?}");
            return Err(Error::new(ErrorKind::AddressNotAvailable, message));
        }
        Ok(Shape {
            local,
            is_fed,
            send_depth,
            receive_depth,
            sges,
            read_sges: sges.min(limits.read_sges),
            message_length: local.map_or(limits.message_length, |_| limits.datagram_length),
            receive_length,
            descriptors: choose("descriptors", self.descriptors, send_depth, usize::MAX)?,
            unread: self.unread.unwrap_or(receive_depth),
            datagram_key: self.datagram_key.map_or(softrdma_device::cm::DATAGRAM_QKEY, QKey),
            spin: self.spin.map(Spin::fixed).unwrap_or_default(),
        })
    }
}

fn choose(option: &str, wanted: Option<usize>, default: usize, limit: usize) -> Result<usize> {
    match wanted {
        None => Ok(default.min(limit)),
        Some(0) => Err(Error::new(ErrorKind::InvalidInput, format!("{option} must be at least 1"))),
        Some(value) => Error::at_most(option, value, limit).map(|()| value),
    }
}
