//! Splits a packet, which may itself be a fragment (RFC 791, 3.2; RFC 8200, 4.5).

use etherparse::{IpFragOffset, IpNumber, Ipv4Header, Ipv6FragmentHeader, Ipv6Header};

use super::{Headers, Ipv6Headers, Packet};

/// Offsets count in units of so many bytes.
const UNIT: usize = 8;
const END_OF_OPTIONS: u8 = 0;
const NO_OPERATION: u8 = 1;
const COPIED: u8 = 0x80;
const IPV6_PAYLOAD_LENGTH_AT: usize = 4;

/// Makes each fragment's headers. The caller cuts the data.
#[derive(Debug)]
pub struct Fragmenter {
    template: Template,
    mtu: usize,
    /// In the data of the whole, original packet.
    offset: usize,
    remaining: usize,
    /// The input was a fragment, and not the last.
    is_continued: bool,
}

#[derive(Debug)]
enum Template {
    V4 { header: Ipv4Header, later_options: Vec<u8> },
    V6 { repeated: Vec<u8>, fragment: Ipv6FragmentHeader },
}

impl Fragmenter {
    /// `identification` is for a packet that has none to rely on. Fails if the headers leave no room
    /// for data, if the options are malformed, or if an offset would not fit its field.
    pub fn new(packet: &Packet<'_>, mtu: usize, identification: u32) -> Option<Self> {
        let (template, data_start) = match &packet.headers {
            Headers::V4(header) => {
                (Template::ipv4(header.to_header(), identification)?, header.slice().len())
            }
            Headers::V6(headers) => {
                let fragment = headers.fragment.as_ref().map_or(0, Ipv6FragmentHeader::header_len);
                (Template::ipv6(headers, identification), headers.repeated.len() + fragment)
            }
        };
        let (offset, is_continued) = match &template {
            Template::V4 { header, .. } => (header.fragment_offset, header.more_fragments),
            Template::V6 { fragment, .. } => (fragment.fragment_offset, fragment.more_fragments),
        };
        let (offset, remaining) =
            (usize::from(offset.value()) * UNIT, packet.bytes.len() - data_start);
        let is_possible = template.length() + UNIT <= mtu && offset + remaining <= u16::MAX.into();
        is_possible.then_some(Self { template, mtu, offset, remaining, is_continued })
    }

    /// The bytes at the packet's end that are not yet in a fragment.
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// Appends the next fragment's headers, and says how many bytes of data follow them.
    pub fn next(&mut self, out: &mut Vec<u8>) -> usize {
        let length = self.remaining.min((self.mtu - self.template.length()) & !(UNIT - 1));
        let offset = IpFragOffset::try_new((self.offset / UNIT) as u16).expect("`new` checked it");
        (self.offset, self.remaining) = (self.offset + length, self.remaining - length);
        self.template.write(offset, self.remaining > 0 || self.is_continued, length, out);
        length
    }
}

impl Template {
    fn ipv4(mut header: Ipv4Header, identification: u32) -> Option<Self> {
        // A packet that was not meant to be split may have any identification (RFC 6864, 4.1).
        if std::mem::take(&mut header.dont_fragment) && !header.is_fragmenting_payload() {
            header.identification = identification as u16;
        }
        Some(Self::V4 { later_options: copied_options(&header.options)?, header })
    }

    fn ipv6(headers: &Ipv6Headers<'_>, identification: u32) -> Self {
        let mut repeated = headers.repeated.to_vec();
        let field = &mut repeated[headers.next_header_at];
        let next = IpNumber(std::mem::replace(field, IpNumber::IPV6_FRAGMENTATION_HEADER.0));
        let whole = Ipv6FragmentHeader::new(next, IpFragOffset::ZERO, false, identification);
        Self::V6 { repeated, fragment: headers.fragment.clone().unwrap_or(whole) }
    }

    fn length(&self) -> usize {
        match self {
            Self::V4 { header, .. } => header.header_len(),
            Self::V6 { repeated, fragment } => repeated.len() + fragment.header_len(),
        }
    }

    fn write(&mut self, offset: IpFragOffset, has_more: bool, data: usize, out: &mut Vec<u8>) {
        let total = self.length() + data;
        match self {
            Self::V4 { header, later_options } => {
                (header.fragment_offset, header.more_fragments) = (offset, has_more);
                header.total_len = total as u16;
                header.header_checksum = header.calc_header_checksum();
                out.extend_from_slice(&header.to_bytes());
                header.options = later_options[..].try_into().expect("they are padded, and fewer");
            }
            Self::V6 { repeated, fragment } => {
                (fragment.fragment_offset, fragment.more_fragments) = (offset, has_more);
                let payload_length = ((total - Ipv6Header::LEN) as u16).to_be_bytes();
                repeated[IPV6_PAYLOAD_LENGTH_AT..][..2].copy_from_slice(&payload_length);
                out.extend_from_slice(repeated);
                out.extend(fragment.to_bytes());
            }
        }
    }
}

/// The options that every fragment carries, padded to whole words (RFC 791, 3.1).
fn copied_options(mut options: &[u8]) -> Option<Vec<u8>> {
    let mut copied = Vec::new();
    while let Some(&kind) = options.first().filter(|kind| **kind != END_OF_OPTIONS) {
        let length = match kind {
            NO_OPERATION => 1,
            _ => *options.get(1).filter(|length| **length >= 2)?,
        };
        let (option, rest) = options.split_at_checked(length.into())?;
        if kind & COPIED != 0 {
            copied.extend_from_slice(option);
        }
        options = rest;
    }
    copied.resize(copied.len().next_multiple_of(4), END_OF_OPTIONS);
    Some(copied)
}
