//! A whole packet as UDP carries it: headers, payload, padding and the invariant CRC.

use crate::{Headers, ICRC_LENGTH, MAX_HEADERS_LENGTH, ParseError, PathMtu};

const MAX_PAYLOAD_LENGTH: usize = PathMtu::Bytes4096.bytes() as usize;
pub const MAX_PACKET_LENGTH: usize = packet_length(MAX_HEADERS_LENGTH, MAX_PAYLOAD_LENGTH);
/// A whole ACK or NAK: the base header, the acknowledgement header and the CRC.
pub const ACK_LENGTH: usize = packet_length(Headers::BASE_LENGTH + 4, 0);

/// The bytes that round a payload up to a multiple of four.
pub const fn padding(payload_length: usize) -> usize {
    payload_length.wrapping_neg() % 4
}

pub const fn packet_length(headers_length: usize, payload_length: usize) -> usize {
    headers_length + payload_length + padding(payload_length) + ICRC_LENGTH
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    pub headers: Headers,
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Takes a UDP payload apart. Checking its CRC is [`Icrc`](crate::Icrc)'s job.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ParseError> {
        let parsed = Headers::parse(bytes)?;
        let payload = (bytes.len().checked_sub(parsed.padding + ICRC_LENGTH))
            .and_then(|end| bytes.get(parsed.length..end))
            .ok_or(ParseError::Truncated("padding or CRC"))?;
        if !bytes.len().is_multiple_of(4) || payload.len() > MAX_PAYLOAD_LENGTH {
            return Err(ParseError::Length(bytes.len()));
        }
        Ok(Self { headers: parsed.headers, payload })
    }

    /// The UDP payload, with room for [`Icrc::write_icrc`](crate::Icrc::write_icrc) to fill.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut headers = [0; MAX_HEADERS_LENGTH];
        let length = self.headers.encode(self.payload.len(), &mut headers);
        let mut bytes = [&headers[..length], self.payload].concat();
        bytes.resize(packet_length(length, self.payload.len()), 0);
        bytes
    }

    /// The UDP payload with its ICRC, for a packet whose IPv4 identification is 0.
    pub fn to_bytes_in(&self, flow: &crate::Flow) -> Vec<u8> {
        let mut bytes = self.to_bytes();
        crate::Icrc::new(flow, bytes.len() as u16).write_icrc(&mut bytes, 0);
        bytes
    }
}
