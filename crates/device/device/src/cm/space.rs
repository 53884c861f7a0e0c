//! Port spaces: how a port becomes a service id.

use softrdma_wire::QKey;
use softrdma_wire::cm::ServiceId;

/// The key of every datagram queue pair and multicast group that is set up through an id.
pub const DATAGRAM_QKEY: QKey = QKey(0x0123_4567);

/// None of them shares its ports with the host's sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortSpace {
    Tcp,
    Udp,
    InfiniBand,
    Ipoib,
    /// Service ids with the upper 48 bits of this one. A port is the lower 16, and 0 is a port like
    /// any other. Requests carry no IP header, and clients have no port.
    Raw(ServiceId),
}

impl PortSpace {
    pub(super) fn service(self, port: u16) -> ServiceId {
        let first = match self {
            Self::Tcp => ServiceId(0x0106_0000),
            Self::Udp => ServiceId(0x0111_0000),
            Self::InfiniBand => ServiceId(0x013f_0000),
            Self::Ipoib => ServiceId(0x0002_0000),
            Self::Raw(service) => service,
        };
        first.with_port(port)
    }

    pub(super) fn is_ip(self) -> bool {
        !matches!(self, Self::Raw(_))
    }
}
