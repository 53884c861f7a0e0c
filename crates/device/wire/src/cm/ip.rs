//! The header that opens a request's private data when its service is an IP port (A11.4).

use std::net::{IpAddr, SocketAddr};

pub const IP_HEADER_LENGTH: usize = 36;

/// Both addresses are of one family. The destination's port is in the service id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    pub source: SocketAddr,
    pub destination: IpAddr,
}

impl IpHeader {
    /// Splits private data into the header and the program's bytes.
    pub fn parse(data: &[u8]) -> Option<(Self, &[u8])> {
        let (&[version, family, port_high, port_low], rest) = data.split_first_chunk()?;
        let (source, rest) = rest.split_first_chunk::<16>()?;
        let (destination, rest) = rest.split_first_chunk::<16>()?;
        let address = |bytes: &[u8; 16]| match (version, family >> 4) {
            (0, 4) => Some(IpAddr::from(*bytes.last_chunk::<4>()?)),
            (0, 6) => Some(IpAddr::from(*bytes)),
            _ => None,
        };
        let source = SocketAddr::new(address(source)?, u16::from_be_bytes([port_high, port_low]));
        Some((Self { source, destination: address(destination)? }, rest))
    }

    pub fn to_bytes(&self) -> [u8; IP_HEADER_LENGTH] {
        let padded = |address| match address {
            IpAddr::V4(address) => address.to_ipv6_compatible().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        let mut bytes = [0; IP_HEADER_LENGTH];
        bytes[1] = if self.source.is_ipv4() { 4 << 4 } else { 6 << 4 };
        bytes[2..4].copy_from_slice(&self.source.port().to_be_bytes());
        bytes[4..20].copy_from_slice(&padded(self.source.ip()));
        bytes[20..].copy_from_slice(&padded(self.destination));
        bytes
    }
}
