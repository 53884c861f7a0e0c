//! The transport headers of one packet, as a plain value that parses and encodes.

use crate::opcode::{self, Operation};
use crate::{
    Aeth, AtomicOperation, Deth, Feth, Immediate, Key, Msn, PartitionKey, PathMtu, Position, Psn,
    QKey, Qpn, RemoteAddress, Reth, Service, SrqNumber, Syndrome, padding,
};

/// Room for the longest headers: base, XRC and atomic.
pub const MAX_HEADERS_LENGTH: usize = 12 + 4 + 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("the packet ends inside its {0}")]
    Truncated(&'static str),
    #[error("opcode {0:#04x} is reserved or not supported")]
    Opcode(u8),
    #[error("transport version {0} is not 0")]
    Version(u8),
    #[error("acknowledgement syndrome {0:#04x} is reserved")]
    Syndrome(u8),
    #[error("{0} bytes is not a length that a packet can have")]
    Length(usize),
}

/// What the last packet of a send carries for the receiver's completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
// A whole word for the tag, since a copy of odd bytes must wait for the stores that made them.
#[repr(u32)]
pub enum Trailer {
    #[default]
    None,
    Immediate(Immediate),
    Invalidate(Key),
}

/// What a packet asks or answers. A field that the packet's [`Position`] does not carry is
/// ignored when encoding, and parses as its default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Send(Trailer),
    Write { target: Reth, immediate: Option<Immediate> },
    ReadRequest(Reth),
    Atomic { target: RemoteAddress, operation: AtomicOperation },
    AtomicWrite(Reth),
    Flush(Feth, Reth),
    ReadResponse(Aeth),
    Acknowledge(Aeth),
    AtomicAcknowledge { aeth: Aeth, original: u64 },
}

impl Body {
    /// An acknowledgement that is no NAK.
    pub const fn is_ack(&self) -> bool {
        matches!(self, Self::Acknowledge(Aeth { syndrome: Syndrome::Ack { .. }, .. }))
    }

    pub const fn is_response(&self) -> bool {
        matches!(
            self,
            Self::ReadResponse(_) | Self::Acknowledge(_) | Self::AtomicAcknowledge { .. }
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers {
    pub service: Service,
    pub position: Position,
    pub destination: Qpn,
    pub psn: Psn,
    pub solicited: bool,
    pub ack_request: bool,
    pub migrated: bool,
    pub partition: PartitionKey,
    /// Only in datagrams.
    pub datagram: Deth,
    /// Only in XRC requests.
    pub shared_queue: SrqNumber,
    pub body: Body,
}

/// Headers, and what they say of the bytes around the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parsed {
    pub headers: Headers,
    pub length: usize,
    pub padding: usize,
}

impl Headers {
    /// That of the base transport header.
    pub const BASE_LENGTH: usize = 12;

    /// The only packet of a message, with no flag but MigReq. Adapters set that when they have one path.
    pub fn new(service: Service, destination: Qpn, psn: Psn, body: Body) -> Self {
        Self {
            service,
            position: Position::Only,
            destination,
            psn,
            solicited: false,
            ack_request: false,
            migrated: true,
            partition: PartitionKey::DEFAULT,
            datagram: Deth::default(),
            shared_queue: SrqNumber::default(),
            body,
        }
    }

    /// Those of a management datagram.
    pub fn management() -> Self {
        Self {
            datagram: Deth { qkey: QKey::MANAGEMENT, source: Qpn::MANAGEMENT },
            ..Self::new(Service::Ud, Qpn::MANAGEMENT, Psn::default(), Body::Send(Trailer::None))
        }
    }

    /// Splits headers that stand for `length` bytes of consecutive packets into those packets,
    /// each with the length of its payload.
    pub fn packets(self, length: u32, mtu: PathMtu) -> impl ExactSizeIterator<Item = (Self, u32)> {
        let count = mtu.packets(length);
        (0..count).map(move |index| {
            let last = index + 1 == count;
            let starts = index == 0 && self.position.starts();
            let headers = Self {
                position: Position::new(starts, last && self.position.ends()),
                psn: self.psn.advance(index),
                solicited: last && self.solicited,
                ack_request: last && self.ack_request,
                ..self
            };
            (headers, mtu.bytes().min(length - index * mtu.bytes()))
        })
    }

    /// Reads the headers at the start of `bytes`.
    #[inline(always)]
    pub fn parse(bytes: &[u8]) -> Result<Parsed, ParseError> {
        let mut reader = Reader { rest: bytes, header: "base transport header" };
        let [opcode, flags, partition @ ..] = reader.bytes::<4>()?;
        let (destination, sequence) = (reader.u32()?, reader.u32()?);
        let (service, operation, position) =
            opcode::decode(opcode).ok_or(ParseError::Opcode(opcode))?;
        if flags & 0x0f != 0 {
            return Err(ParseError::Version(flags & 0x0f));
        }
        reader.header = "extended transport headers";
        let mut datagram = Deth::default();
        let mut shared_queue = SrqNumber::default();
        if service == Service::Ud {
            datagram = Deth { qkey: QKey(reader.u32()?), source: Qpn::new(reader.u32()?) };
        } else if has_xrc_header(service, operation) {
            shared_queue = SrqNumber::new(reader.u32()?);
        }
        let headers = Self {
            service,
            position,
            destination: Qpn::new(destination),
            psn: Psn::new(sequence),
            solicited: flags & 0x80 != 0,
            ack_request: sequence >> 31 != 0,
            migrated: flags & 0x40 != 0,
            partition: PartitionKey(u16::from_be_bytes(partition)),
            datagram,
            shared_queue,
            body: reader.body(operation, position)?,
        };
        let length = bytes.len() - reader.rest.len();
        Ok(Parsed { headers, length, padding: usize::from(flags >> 4 & 3) })
    }

    /// Gives an encoded base header another PSN, and no request for an acknowledgement.
    #[inline]
    pub fn renumber(base: &mut [u8; Self::BASE_LENGTH], psn: Psn) {
        base[8..].copy_from_slice(&psn.get().to_be_bytes());
    }

    /// If `packet` starts with the base header `base`, but for having the PSN `psn` and its own
    /// request for an acknowledgement, gives that request. This is much faster than parsing.
    #[inline]
    pub fn repeats(base: &[u8; Self::BASE_LENGTH], packet: &[u8], psn: Psn) -> Option<bool> {
        let (common, rest) = packet.split_first_chunk::<8>()?;
        let sequence = u32::from_be_bytes(*rest.first_chunk()?);
        (base.starts_with(common) && Psn::new(sequence) == psn).then_some(sequence >> 31 != 0)
    }

    /// Writes the headers for a payload of `payload_length` bytes, and returns their length.
    #[inline(always)]
    pub fn encode(&self, payload_length: usize, out: &mut [u8; MAX_HEADERS_LENGTH]) -> usize {
        let operation = self.operation();
        let mut writer = Writer { out, length: 0 };
        let flags = u8::from(self.solicited) << 7
            | u8::from(self.migrated) << 6
            | (padding(payload_length) as u8) << 4;
        let opcode = opcode::encode(self.service, operation, self.position);
        writer.u32(u32::from(opcode) << 24 | u32::from(flags) << 16 | u32::from(self.partition.0));
        writer.u32(self.destination.get());
        writer.u32(u32::from(self.ack_request) << 31 | self.psn.get());
        if self.service == Service::Ud {
            writer.u32(self.datagram.qkey.0);
            writer.u32(self.datagram.source.get());
        } else if has_xrc_header(self.service, operation) {
            writer.u32(self.shared_queue.get());
        }
        writer.body(&self.body, self.position);
        writer.length
    }

    #[inline(always)]
    fn operation(&self) -> Operation {
        let ends = self.position.ends();
        match self.body {
            Body::Send(Trailer::Immediate(_)) if ends => Operation::SendWithImmediate,
            Body::Send(Trailer::Invalidate(_)) if ends => Operation::SendWithInvalidate,
            Body::Send(_) => Operation::Send,
            Body::Write { immediate: Some(_), .. } if ends => Operation::WriteWithImmediate,
            Body::Write { .. } => Operation::Write,
            Body::ReadRequest(_) => Operation::ReadRequest,
            Body::Atomic { operation: AtomicOperation::FetchAdd { .. }, .. } => Operation::FetchAdd,
            Body::Atomic { .. } => Operation::CompareSwap,
            Body::Flush(..) => Operation::Flush,
            Body::AtomicWrite(_) => Operation::AtomicWrite,
            Body::ReadResponse(_) => Operation::ReadResponse,
            Body::Acknowledge(_) => Operation::Acknowledge,
            Body::AtomicAcknowledge { .. } => Operation::AtomicAcknowledge,
        }
    }
}

fn has_xrc_header(service: Service, operation: Operation) -> bool {
    use Operation::{Acknowledge, AtomicAcknowledge, ReadResponse};
    service == Service::Xrc && !matches!(operation, ReadResponse | Acknowledge | AtomicAcknowledge)
}

struct Reader<'a> {
    rest: &'a [u8],
    header: &'static str,
}

impl Reader<'_> {
    #[inline]
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], ParseError> {
        let (bytes, rest) =
            self.rest.split_first_chunk().ok_or(ParseError::Truncated(self.header))?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline]
    fn u32(&mut self) -> Result<u32, ParseError> {
        self.bytes().map(u32::from_be_bytes)
    }

    #[inline]
    fn u64(&mut self) -> Result<u64, ParseError> {
        self.bytes().map(u64::from_be_bytes)
    }

    #[inline]
    fn remote_address(&mut self) -> Result<RemoteAddress, ParseError> {
        Ok(RemoteAddress { address: self.u64()?, key: Key(self.u32()?) })
    }

    #[inline]
    fn reth(&mut self) -> Result<Reth, ParseError> {
        Ok(Reth { start: self.remote_address()?, length: self.u32()? })
    }

    #[inline]
    fn aeth(&mut self) -> Result<Aeth, ParseError> {
        let word = self.u32()?;
        let byte = (word >> 24) as u8;
        let syndrome = Syndrome::decode(byte).ok_or(ParseError::Syndrome(byte))?;
        Ok(Aeth { syndrome, msn: Msn::new(word) })
    }

    #[inline(always)]
    fn body(&mut self, operation: Operation, position: Position) -> Result<Body, ParseError> {
        Ok(match operation {
            Operation::Send => Body::Send(Trailer::None),
            Operation::SendWithImmediate => {
                Body::Send(Trailer::Immediate(Immediate(self.bytes()?)))
            }
            Operation::SendWithInvalidate => Body::Send(Trailer::Invalidate(Key(self.u32()?))),
            Operation::Write | Operation::WriteWithImmediate => Body::Write {
                target: if position.starts() { self.reth()? } else { Reth::default() },
                immediate: match operation {
                    Operation::Write => None,
                    _ => Some(Immediate(self.bytes()?)),
                },
            },
            Operation::ReadRequest => Body::ReadRequest(self.reth()?),
            Operation::Flush => Body::Flush(Feth::decode(self.u32()?), self.reth()?),
            Operation::AtomicWrite => Body::AtomicWrite(self.reth()?),
            Operation::CompareSwap | Operation::FetchAdd => {
                let (target, operand, compare) = (self.remote_address()?, self.u64()?, self.u64()?);
                let operation = match operation {
                    Operation::FetchAdd => AtomicOperation::FetchAdd { add: operand },
                    _ => AtomicOperation::CompareSwap { compare, swap: operand },
                };
                Body::Atomic { target, operation }
            }
            Operation::ReadResponse if position == Position::Middle => {
                Body::ReadResponse(Aeth::default())
            }
            Operation::ReadResponse => Body::ReadResponse(self.aeth()?),
            Operation::Acknowledge => Body::Acknowledge(self.aeth()?),
            Operation::AtomicAcknowledge => {
                Body::AtomicAcknowledge { aeth: self.aeth()?, original: self.u64()? }
            }
        })
    }
}

struct Writer<'a> {
    out: &'a mut [u8; MAX_HEADERS_LENGTH],
    length: usize,
}

impl Writer<'_> {
    #[inline]
    fn bytes<const N: usize>(&mut self, bytes: [u8; N]) {
        // Only a datagram with a body that datagrams cannot have would not fit.
        if let Some(room) = self.out.get_mut(self.length..self.length + N) {
            room.copy_from_slice(&bytes);
            self.length += N;
        }
    }

    #[inline]
    fn u32(&mut self, value: u32) {
        self.bytes(value.to_be_bytes());
    }

    #[inline]
    fn remote_address(&mut self, remote: RemoteAddress) {
        self.bytes(remote.address.to_be_bytes());
        self.u32(remote.key.0);
    }

    #[inline]
    fn reth(&mut self, reth: Reth) {
        self.remote_address(reth.start);
        self.u32(reth.length);
    }

    #[inline]
    fn aeth(&mut self, aeth: Aeth) {
        self.u32(u32::from(aeth.syndrome.encode()) << 24 | aeth.msn.get());
    }

    #[inline(always)]
    fn body(&mut self, body: &Body, position: Position) {
        match *body {
            Body::Send(Trailer::Immediate(data)) if position.ends() => self.bytes(data.0),
            Body::Send(Trailer::Invalidate(key)) if position.ends() => self.u32(key.0),
            Body::Send(_) => {}
            Body::Write { target, immediate } => {
                if position.starts() {
                    self.reth(target);
                }
                if let Some(data) = immediate.filter(|_| position.ends()) {
                    self.bytes(data.0);
                }
            }
            Body::Flush(feth, reth) => {
                self.u32(feth.encode());
                self.reth(reth);
            }
            Body::ReadRequest(reth) | Body::AtomicWrite(reth) => self.reth(reth),
            Body::Atomic { target, operation } => {
                let (operand, compare) = match operation {
                    AtomicOperation::FetchAdd { add } => (add, 0),
                    AtomicOperation::CompareSwap { compare, swap } => (swap, compare),
                };
                self.remote_address(target);
                self.bytes(operand.to_be_bytes());
                self.bytes(compare.to_be_bytes());
            }
            Body::ReadResponse(_) if position == Position::Middle => {}
            Body::ReadResponse(aeth) | Body::Acknowledge(aeth) => self.aeth(aeth),
            Body::AtomicAcknowledge { aeth, original } => {
                self.aeth(aeth);
                self.bytes(original.to_be_bytes());
            }
        }
    }
}
