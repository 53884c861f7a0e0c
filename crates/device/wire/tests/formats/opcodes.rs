//! Every opcode, against the specification's table (9.2.1).

use softrdma_wire::Position::{First, Last, Middle, Only};
use softrdma_wire::{
    AtomicOperation, Body, Headers, MAX_HEADERS_LENGTH, ParseError, Position, Service, Trailer,
};

const BTH: usize = 12;
const DETH: usize = 8;
const XRCETH: usize = 4;
const RETH: usize = 16;
const AETH: usize = 4;
const IMMEDIATE: usize = 4;

/// An opcode's low five bits: the operation, its position, and the length of its own headers.
fn operation(code: u8) -> Option<(&'static str, Position, usize)> {
    Some(match code {
        0 => ("send", First, 0),
        1 => ("send", Middle, 0),
        2 => ("send", Last, 0),
        3 => ("send with immediate", Last, IMMEDIATE),
        4 => ("send", Only, 0),
        5 => ("send with immediate", Only, IMMEDIATE),
        6 => ("write", First, RETH),
        7 => ("write", Middle, 0),
        8 => ("write", Last, 0),
        9 => ("write with immediate", Last, IMMEDIATE),
        10 => ("write", Only, RETH),
        11 => ("write with immediate", Only, RETH + IMMEDIATE),
        12 => ("read", Only, RETH),
        13 => ("read response", First, AETH),
        14 => ("read response", Middle, 0),
        15 => ("read response", Last, AETH),
        16 => ("read response", Only, AETH),
        17 => ("acknowledge", Only, AETH),
        18 => ("atomic acknowledge", Only, AETH + 8),
        19 => ("compare and swap", Only, 28),
        20 => ("fetch and add", Only, 28),
        22 => ("send with invalidate", Last, 4),
        23 => ("send with invalidate", Only, 4),
        28 => ("flush", Only, 4 + RETH),
        29 => ("atomic write", Only, RETH),
        _ => return None,
    })
}

fn specified(opcode: u8) -> Option<(Service, &'static str, Position, usize)> {
    let (service, service_header) = match opcode {
        0x00..=0x1f => (Service::Rc, 0),
        0x20..=0x2b => (Service::Uc, 0),
        0x64 | 0x65 => (Service::Ud, DETH),
        0xad..=0xb2 => (Service::Xrc, 0),
        0xa0..=0xbf => (Service::Xrc, XRCETH),
        _ => return None,
    };
    let (name, position, length) = operation(opcode & 0x1f)?;
    Some((service, name, position, BTH + service_header + length))
}

fn name_of(body: Body) -> &'static str {
    match body {
        Body::Send(Trailer::None) => "send",
        Body::Send(Trailer::Immediate(_)) => "send with immediate",
        Body::Send(Trailer::Invalidate(_)) => "send with invalidate",
        Body::Write { immediate: None, .. } => "write",
        Body::Write { .. } => "write with immediate",
        Body::ReadRequest(_) => "read",
        Body::Atomic { operation: AtomicOperation::FetchAdd { .. }, .. } => "fetch and add",
        Body::Atomic { .. } => "compare and swap",
        Body::Flush(..) => "flush",
        Body::AtomicWrite(_) => "atomic write",
        Body::ReadResponse(_) => "read response",
        Body::Acknowledge(_) => "acknowledge",
        Body::AtomicAcknowledge { .. } => "atomic acknowledge",
    }
}

#[test]
fn each_of_256_opcodes_means_what_is_specified() {
    for opcode in 0..=u8::MAX {
        let mut bytes = [0; MAX_HEADERS_LENGTH];
        bytes[0] = opcode;
        let Some(expected @ (.., length)) = specified(opcode) else {
            assert_eq!(Headers::parse(&bytes), Err(ParseError::Opcode(opcode)));
            continue;
        };
        let parsed = Headers::parse(&bytes[..length]).unwrap();
        let Headers { service, body, position, .. } = parsed.headers;
        assert_eq!((service, name_of(body), position, parsed.length), expected, "{opcode:#04x}");

        let mut encoded = [0; MAX_HEADERS_LENGTH];
        assert_eq!(parsed.headers.encode(0, &mut encoded), length, "{opcode:#04x}");
        assert_eq!(encoded, bytes);

        for cut in 0..length {
            assert!(matches!(Headers::parse(&bytes[..cut]), Err(ParseError::Truncated(_))));
        }
    }
}

#[test]
fn only_transport_version_0_is_understood() {
    for version in 1..16 {
        let mut send = [0; BTH];
        send[1] = version;
        assert_eq!(Headers::parse(&send), Err(ParseError::Version(version)));
    }
}

#[test]
fn reserved_syndromes_are_refused() {
    for syndrome in 0..0x80 {
        let mut acknowledge = [0; BTH + AETH];
        (acknowledge[0], acknowledge[BTH]) = (0x11, syndrome);
        // ACKs, receiver-not-ready NAKs, and the four NAKs that a connected service can draw.
        let expected = (!matches!(syndrome, 0x00..=0x3f | 0x60..=0x63))
            .then_some(ParseError::Syndrome(syndrome));
        assert_eq!(Headers::parse(&acknowledge).err(), expected);
    }
}
