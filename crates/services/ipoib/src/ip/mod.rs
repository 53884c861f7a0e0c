//! As much of IPv4 and IPv6 as a link with a small MTU needs.

mod fragment;
pub mod icmp;

use std::net::IpAddr;

use etherparse::{
    IpNumber, Ipv4HeaderSlice, Ipv6FragmentHeader, Ipv6Header, Ipv6HeaderSlice,
    Ipv6RawExtHeaderSlice, UdpHeaderSlice,
};

pub use fragment::Fragmenter;

/// Linux turns IPv6 off on an interface with a smaller MTU, and ignores reports of one.
pub const MIN_IPV6_MTU: usize = 1280;
const IPV6_NEXT_HEADER_AT: usize = 6;

/// A packet whose headers are whole, and whose length is at least what they say.
#[derive(Debug)]
pub struct Packet<'a> {
    /// Without any padding.
    pub bytes: &'a [u8],
    pub source: IpAddr,
    pub destination: IpAddr,
    protocol: IpNumber,
    /// `None` in any fragment but the first.
    payload: Option<&'a [u8]>,
    headers: Headers<'a>,
}

#[derive(Debug)]
enum Headers<'a> {
    V4(Ipv4HeaderSlice<'a>),
    V6(Ipv6Headers<'a>),
}

#[derive(Debug)]
struct Ipv6Headers<'a> {
    /// Those that every fragment repeats (RFC 8200, 4.5).
    repeated: &'a [u8],
    /// The place of their last Next Header field.
    next_header_at: usize,
    fragment: Option<Ipv6FragmentHeader>,
}

impl<'a> Packet<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        if bytes.first()? >> 4 == 4 { Self::parse_ipv4(bytes) } else { Self::parse_ipv6(bytes) }
    }

    fn parse_ipv4(bytes: &'a [u8]) -> Option<Self> {
        let header = Ipv4HeaderSlice::from_slice(bytes).ok()?;
        let bytes = bytes.get(..header.total_len().into())?;
        let payload = bytes.get(header.slice().len()..)?;
        Some(Self {
            bytes,
            source: header.source_addr().into(),
            destination: header.destination_addr().into(),
            protocol: header.protocol(),
            payload: (header.fragments_offset().value() == 0).then_some(payload),
            headers: Headers::V4(header),
        })
    }

    fn parse_ipv6(bytes: &'a [u8]) -> Option<Self> {
        use IpNumber as Next;
        let header = Ipv6HeaderSlice::from_slice(bytes).ok()?;
        let bytes = bytes.get(..Ipv6Header::LEN + usize::from(header.payload_length()))?;
        let (mut end, mut next_header_at) = (Ipv6Header::LEN, IPV6_NEXT_HEADER_AT);
        let ending_at = |end, next_header_at, fragment| Ipv6Headers {
            repeated: &bytes[..end],
            next_header_at,
            fragment,
        };
        let mut headers = ending_at(end, next_header_at, None);
        let mut protocol = header.next_header();
        while let Next::IPV6_HEADER_HOP_BY_HOP
        | Next::IPV6_ROUTE_HEADER
        | Next::IPV6_DESTINATION_OPTIONS = protocol
        {
            let extension = Ipv6RawExtHeaderSlice::from_slice(&bytes[end..]).ok()?;
            (end, next_header_at) = (end + extension.slice().len(), end);
            if protocol != Next::IPV6_DESTINATION_OPTIONS {
                headers = ending_at(end, next_header_at, None);
            }
            protocol = extension.next_header();
        }
        let mut payload = Some(&bytes[end..]);
        if protocol == Next::IPV6_FRAGMENTATION_HEADER {
            let (fragment, rest) = Ipv6FragmentHeader::from_slice(&bytes[end..]).ok()?;
            protocol = fragment.next_header;
            payload = (fragment.fragment_offset.value() == 0).then_some(rest);
            headers = ending_at(end, next_header_at, Some(fragment));
        }
        let (source, destination) = (header.source_addr().into(), header.destination_addr().into());
        Some(Self { bytes, source, destination, protocol, payload, headers: Headers::V6(headers) })
    }

    /// The start of the message, if it is one of `protocol`.
    pub fn payload_of(&self, protocol: IpNumber) -> Option<&'a [u8]> {
        self.payload.filter(|_| self.protocol == protocol)
    }

    /// The MTU that its sender must be told of, unless the link may split it to fit `mtu`.
    pub fn mtu_to_report(&self, mtu: usize) -> Option<usize> {
        match &self.headers {
            Headers::V4(header) => header.dont_fragment().then_some(mtu),
            Headers::V6(_) => Some(mtu.max(MIN_IPV6_MTU)).filter(|mtu| self.bytes.len() > *mtu),
        }
    }

    pub fn is_roce(&self) -> bool {
        let udp = self.payload_of(IpNumber::UDP).map(UdpHeaderSlice::from_slice);
        matches!(udp, Some(Ok(udp)) if udp.destination_port() == softrdma_wire::ROCE_PORT)
    }

    /// Whether it is IGMP or MLD, by which the kernel tells of joining and leaving groups.
    pub fn is_membership_report(&self) -> bool {
        const MLD_REPORTS: [u8; 3] = [131, 132, 143];
        let kind = self.payload_of(IpNumber::IPV6_ICMP).and_then(<[u8]>::first);
        self.protocol == IpNumber::IGMP || kind.is_some_and(|kind| MLD_REPORTS.contains(kind))
    }
}
