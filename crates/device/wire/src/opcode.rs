//! The opcode: a service, an operation and a place in the message (9.2.1).

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Rc = 0x00,
    Uc = 0x20,
    Ud = 0x60,
    Xrc = 0xa0,
}

impl Service {
    pub const fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Xrc)
    }
}

/// A packet's place in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    First,
    Middle,
    Last,
    Only,
}

impl Position {
    pub const fn new(starts: bool, ends: bool) -> Self {
        match (starts, ends) {
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
            (true, true) => Self::Only,
        }
    }

    pub const fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    pub const fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Send,
    SendWithImmediate,
    SendWithInvalidate,
    Write,
    WriteWithImmediate,
    ReadRequest,
    ReadResponse,
    Acknowledge,
    AtomicAcknowledge,
    CompareSwap,
    FetchAdd,
    Flush,
    AtomicWrite,
}

const OPERATIONS: usize = Operation::AtomicWrite as usize + 1;

/// The meaning of an opcode's low five bits.
const MEANINGS: [(u8, Operation, Position); 25] = {
    use {Operation::*, Position::*};
    [
        (0x00, Send, First),
        (0x01, Send, Middle),
        (0x02, Send, Last),
        (0x03, SendWithImmediate, Last),
        (0x04, Send, Only),
        (0x05, SendWithImmediate, Only),
        (0x06, Write, First),
        (0x07, Write, Middle),
        (0x08, Write, Last),
        (0x09, WriteWithImmediate, Last),
        (0x0a, Write, Only),
        (0x0b, WriteWithImmediate, Only),
        (0x0c, ReadRequest, Only),
        (0x0d, ReadResponse, First),
        (0x0e, ReadResponse, Middle),
        (0x0f, ReadResponse, Last),
        (0x10, ReadResponse, Only),
        (0x11, Acknowledge, Only),
        (0x12, AtomicAcknowledge, Only),
        (0x13, CompareSwap, Only),
        (0x14, FetchAdd, Only),
        (0x16, SendWithInvalidate, Last),
        (0x17, SendWithInvalidate, Only),
        (0x1c, Flush, Only),
        (0x1d, AtomicWrite, Only),
    ]
};

const RESERVED: u8 = 0x1f;

type Tables = ([Option<(Operation, Position)>; 32], [[u8; 4]; OPERATIONS]);

/// [`MEANINGS`], indexed in each direction.
const TABLES: Tables = {
    let mut tables: Tables = ([None; 32], [[RESERVED; 4]; OPERATIONS]);
    let mut row = 0;
    while row < MEANINGS.len() {
        let (code, operation, position) = MEANINGS[row];
        tables.0[code as usize] = Some((operation, position));
        tables.1[operation as usize][position as usize] = code;
        row += 1;
    }
    tables
};

#[inline]
pub(crate) fn decode(opcode: u8) -> Option<(Service, Operation, Position)> {
    let code = opcode & 0x1f;
    let service = match (opcode & 0xe0, code) {
        (0x00, _) => Service::Rc,
        (0x20, 0x00..=0x0b) => Service::Uc,
        (0x60, 0x04 | 0x05) => Service::Ud,
        (0xa0, _) => Service::Xrc,
        _ => return None,
    };
    let (operation, position) = TABLES.0[usize::from(code)]?;
    Some((service, operation, position))
}

#[inline]
pub(crate) fn encode(service: Service, operation: Operation, position: Position) -> u8 {
    service as u8 | TABLES.1[operation as usize][position as usize]
}
