//! Addresses: GIDs, routes and the routing header that a datagram's receiver sees.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

/// The bytes at the start of a datagram's receive buffer that describe its route.
pub const GRH_LENGTH: usize = 40;

const UDP_PROTOCOL: u8 = 17;
pub(crate) const UDP_HEADER_LENGTH: u16 = 8;
pub(crate) const IPV4_HEADER_LENGTH: usize = 20;

/// A port's address. In RoCEv2 it is an IPv6 address, or an IPv4 address mapped into one.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    #[inline]
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    pub fn is_ipv4(self) -> bool {
        self.ip().is_ipv4()
    }

    /// Its last 16 bits.
    pub fn suffix(self) -> u16 {
        u16::from_be_bytes([self.0[14], self.0[15]])
    }

    pub fn is_multicast(self) -> bool {
        self.ip().is_multicast()
    }
}

impl From<IpAddr> for Gid {
    fn from(ip: IpAddr) -> Self {
        Self(match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        })
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().fmt(f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What the IP header of a packet says. Both addresses are of one family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Route {
    pub source: Gid,
    pub destination: Gid,
    /// Zero leaves it to the host.
    pub hop_limit: u8,
    pub traffic_class: u8,
}

impl Route {
    /// What Linux puts in the IP header, where 0 asks for its default.
    pub fn sent_hop_limit(&self) -> u8 {
        const USUAL: u8 = 64;
        if self.hop_limit == 0 { USUAL } else { self.hop_limit }
    }

    /// Whether ECN's bits say that a router was congested.
    #[inline]
    pub fn is_marked(&self) -> bool {
        self.traffic_class & 3 == 3
    }

    pub fn new(source: Gid, destination: Gid) -> Self {
        Self { source, destination, hop_limit: 0, traffic_class: 0 }
    }

    #[must_use]
    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
    }

    /// The IP header of a packet on this route, where a receive buffer holds it: IPv6 fills the
    /// 40 bytes, and IPv4 takes the last 20 (A17.4.5.2).
    pub fn grh(&self, udp_payload_length: u16) -> [u8; GRH_LENGTH] {
        let mut grh = self.ip_header(udp_payload_length);
        if self.source.is_ipv4() {
            let header = &mut grh[GRH_LENGTH - IPV4_HEADER_LENGTH..];
            let checksum = !ones_complement_sum(header);
            header[10..12].copy_from_slice(&checksum.to_be_bytes());
        }
        grh
    }

    /// The route that a received routing header describes.
    pub fn from_grh(grh: &[u8; GRH_LENGTH]) -> Option<Self> {
        let ipv4 = &grh[GRH_LENGTH - IPV4_HEADER_LENGTH..];
        if ipv4[0] == 0x45 && ones_complement_sum(ipv4) == 0xffff {
            let address = |at: usize| Some(IpAddr::from(*ipv4[at..].first_chunk::<4>()?).into());
            let (source, destination) = (address(12)?, address(16)?);
            return Some(Self { source, destination, hop_limit: ipv4[8], traffic_class: ipv4[1] });
        }
        (grh[0] >> 4 == 6).then_some(Self {
            source: Gid(*grh[8..].first_chunk()?),
            destination: Gid(*grh[24..].first_chunk()?),
            hop_limit: grh[7],
            traffic_class: grh[0] << 4 | grh[1] >> 4,
        })
    }

    /// Like [`Self::grh`], without the IPv4 checksum. The identification is 0 and DF is set.
    pub(crate) fn ip_header(&self, udp_payload_length: u16) -> [u8; GRH_LENGTH] {
        let mut bytes = [0; GRH_LENGTH];
        let udp_length = udp_payload_length.wrapping_add(UDP_HEADER_LENGTH);
        if self.source.is_ipv4() {
            let header = &mut bytes[GRH_LENGTH - IPV4_HEADER_LENGTH..];
            let [high, low] = udp_length.wrapping_add(IPV4_HEADER_LENGTH as u16).to_be_bytes();
            header[..4].copy_from_slice(&[0x45, self.traffic_class, high, low]);
            header[6..10].copy_from_slice(&[0x40, 0, self.hop_limit, UDP_PROTOCOL]);
            header[12..16].copy_from_slice(&self.source.0[12..]);
            header[16..].copy_from_slice(&self.destination.0[12..]);
        } else {
            let [high, low] = udp_length.to_be_bytes();
            bytes[..2].copy_from_slice(&[0x60 | self.traffic_class >> 4, self.traffic_class << 4]);
            bytes[4..8].copy_from_slice(&[high, low, UDP_PROTOCOL, self.hop_limit]);
            bytes[8..24].copy_from_slice(&self.source.0);
            bytes[24..].copy_from_slice(&self.destination.0);
        }
        bytes
    }
}

fn ones_complement_sum(header: &[u8]) -> u16 {
    header.as_chunks().0.iter().fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(*word));
        sum + u16::from(carry)
    })
}
