//! PDUs in a stream of bytes, with their padding and digests (11.1, 13.1).

use std::io::{self, IoSlice, Read};
use std::ops::Range;
use std::rc::Rc;

use crc32c::{crc32c, crc32c_append};
use softrdma_iscsi::negotiation::Parameters;
use softrdma_iscsi::pdu::{self, HEADER_LENGTH, Header, Lengths};

use crate::memory::Leased;
use crate::session::{Capacity, End, Incoming};

const DIGEST_LENGTH: usize = 4;
/// The most that a PDU has beside its data.
const OVERHEAD: usize = HEADER_LENGTH + 1020 + 2 * DIGEST_LENGTH + 3;

#[derive(Clone, Copy)]
pub struct Format {
    header_digest: bool,
    data_digest: bool,
    max_data: usize,
}

impl Format {
    pub const LOGIN: Self =
        Self { header_digest: false, data_digest: false, max_data: Capacity::DEFAULT_SEGMENT };

    pub fn of(parameters: &Parameters) -> Self {
        let Parameters { header_digest, data_digest, receive_segment_length, .. } = *parameters;
        Self { header_digest, data_digest, max_data: receive_segment_length as usize }
    }

    /// The PDU at the start of `bytes` and its length, once it is whole.
    fn parse(self, bytes: &[u8]) -> Result<Option<(Incoming<'_>, usize)>, End> {
        let Some(header) = bytes.first_chunk() else { return Ok(None) };
        let lengths = Lengths::of(header);
        let digest = |is_on: bool| usize::from(is_on) * DIGEST_LENGTH;
        let agrees = |covered: Range<usize>| {
            bytes[covered.end..].starts_with(&crc32c(&bytes[covered]).to_le_bytes())
        };
        let headers_end = HEADER_LENGTH + lengths.additional;
        let data_start = headers_end + digest(self.header_digest);
        if lengths.data > self.max_data {
            return Err(End::Oversized { length: lengths.data, limit: self.max_data });
        }
        if bytes.len() < data_start {
            return Ok(None);
        }
        if self.header_digest && !agrees(0..headers_end) {
            return Err(End::Violation("a header's digest is wrong"));
        }
        let has_digest = self.data_digest && lengths.data > 0;
        let data_end = data_start + lengths.data + pdu::padding(lengths.data);
        let end = data_end + digest(has_digest);
        Ok((bytes.len() >= end).then(|| {
            let is_intact = !has_digest || agrees(data_start..data_end);
            let data = &bytes[data_start..][..lengths.data];
            (Incoming { header, data, steering: Default::default(), is_intact }, end)
        }))
    }

    pub fn frame(self, header: Header, body: Body) -> Frame {
        let (mut head, mut tail) = ([0; _], [0; _]);
        head[..HEADER_LENGTH].copy_from_slice(&header);
        let (mut head_length, mut tail_length) = (HEADER_LENGTH, pdu::padding(body.bytes().len()));
        if self.header_digest {
            head[HEADER_LENGTH..].copy_from_slice(&crc32c(&header).to_le_bytes());
            head_length += DIGEST_LENGTH;
        }
        if self.data_digest && !body.bytes().is_empty() {
            let digest = crc32c_append(crc32c(body.bytes()), &tail[..tail_length]);
            tail[tail_length..][..DIGEST_LENGTH].copy_from_slice(&digest.to_le_bytes());
            tail_length += DIGEST_LENGTH;
        }
        Frame { head, head_length, body, tail, tail_length }
    }
}

/// What has been read and not yet parsed.
#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    unparsed: Range<usize>,
}

impl Input {
    pub fn next(&mut self, format: Format) -> Result<Option<Incoming<'_>>, End> {
        let parsed = format.parse(&self.bytes[self.unparsed.clone()])?;
        Ok(parsed.map(|(incoming, length)| {
            self.unparsed.start += length;
            incoming
        }))
    }

    /// Reads once, when `next` has found no whole PDU. Says whether more may be waiting.
    pub fn fill(&mut self, format: Format, mut source: impl Read) -> io::Result<bool> {
        let longest = format.max_data + OVERHEAD;
        self.bytes.resize(self.bytes.len().max(2 * longest), 0);
        if self.unparsed.is_empty() || self.unparsed.start > longest {
            self.bytes.copy_within(self.unparsed.clone(), 0);
            self.unparsed = 0..self.unparsed.len();
        }
        match source.read(&mut self.bytes[self.unparsed.end..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => self.unparsed.end += count,
        }
        Ok(self.unparsed.end == self.bytes.len())
    }
}

/// A data segment to send.
pub enum Body {
    Own(Vec<u8>),
    Part(Rc<Leased<Vec<u8>>>, Range<usize>),
}

impl Body {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Part(whole, range) => &whole.bytes[range.clone()],
        }
    }
}

pub struct Frame {
    head: [u8; HEADER_LENGTH + DIGEST_LENGTH],
    head_length: usize,
    body: Body,
    tail: [u8; 3 + DIGEST_LENGTH],
    tail_length: usize,
}

impl Frame {
    pub fn slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let parts =
            [&self.head[..self.head_length], self.body.bytes(), &self.tail[..self.tail_length]];
        parts.into_iter().filter(|part| !part.is_empty()).map(IoSlice::new)
    }

    pub fn length(&self) -> usize {
        self.head_length + self.body.bytes().len() + self.tail_length
    }

    /// The memory that it takes outside the session's allowance.
    pub fn footprint(&self) -> usize {
        size_of::<Self>() + if let Body::Own(bytes) = &self.body { bytes.len() } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DIGESTS: Format = Format { header_digest: true, data_digest: true, max_data: 512 };

    fn encode(format: Format, data: &[u8]) -> Vec<u8> {
        let frame = format.frame(pdu::NopOut::default().encode(data.len()), Body::Own(data.into()));
        frame.slices().flat_map(|slice| slice.to_vec()).collect()
    }

    /// Appendix A.4.
    #[test]
    fn the_digest_of_32_zeroes_is_the_rfcs() {
        assert!(encode(DIGESTS, &[0; 32]).ends_with(&[0xaa, 0x36, 0x91, 0x8a]));
    }

    proptest! {
        #[test]
        fn pdus_survive_any_cutting_of_the_stream(
            segments in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..=512), 0..30),
            (header_digest, data_digest, cut) in (any::<bool>(), any::<bool>(), 1..4000u64),
        ) {
            let format = Format { header_digest, data_digest, ..DIGESTS };
            let stream: Vec<_> = segments.iter().flat_map(|data| encode(format, data)).collect();
            let (mut input, mut stream, mut seen) = (Input::default(), &stream[..], Vec::new());
            while input.fill(format, (&mut stream).take(cut)).is_ok() {
                while let Some(incoming) = input.next(format).unwrap() {
                    prop_assert!(incoming.is_intact);
                    seen.push(incoming.data.to_vec());
                }
            }
            prop_assert_eq!(seen, segments);
        }

        #[test]
        fn no_flipped_bit_passes_the_digests(data: [u8; 13], bit in 0..72usize * 8) {
            let mut bytes = encode(DIGESTS, &data);
            bytes[bit / 8] ^= 1 << (bit % 8);
            prop_assert!(!matches!(DIGESTS.parse(&bytes), Ok(Some((pdu, _))) if pdu.is_intact));
        }
    }
}
