//! What surrounds every message: its size, type and tag.

use crate::field::{Field, ParseError, Writer, record};
use crate::types::Tag;

/// Why a message was not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EmitError {
    #[error("a message of {needed} bytes does not fit in {room}")]
    NoRoom { needed: usize, room: usize },
    #[error("a name or a walk is too long for a 9P message")]
    TooLong,
}

record! {
    /// The start of every message.
    pub struct Header {
        /// Of the whole message, this field included.
        pub size: u32,
        pub kind: u8,
        pub tag: Tag,
    }
}

impl Header {
    pub const SIZE: usize = 7;

    /// Reads the header alone, so that even a malformed message can be answered by its tag.
    pub fn peek(mut message: &[u8]) -> Result<Self, ParseError> {
        Self::parse(&mut message)
    }
}

/// Checks the frame of `message`, and has `body` read all that is inside it.
pub(crate) fn parse<'a, T>(
    message: &'a [u8],
    body: impl FnOnce(u8, &mut &'a [u8]) -> Result<T, ParseError>,
) -> Result<(Tag, T), ParseError> {
    let mut input = message;
    let Header { size, kind, tag } = Header::parse(&mut input)?;
    if size as usize != message.len() {
        return Err(ParseError::Size { declared: size, actual: message.len() });
    }
    let parsed = body(kind, &mut input)?;
    match input.len() {
        0 => Ok((tag, parsed)),
        left => Err(ParseError::Trailing(left)),
    }
}

/// Writes a message whose last `in_place` bytes are in `out` already, and returns its size.
pub(crate) fn emit(
    (kind, tag): (u8, Tag),
    in_place: usize,
    out: &mut [u8],
    body: impl FnOnce(&mut Writer),
) -> Result<usize, EmitError> {
    let room = out.len();
    let mut writer = Writer::new(out.get_mut(Header::SIZE..).unwrap_or_default());
    body(&mut writer);
    let needed = Header::SIZE + writer.length + in_place;
    let size = u32::try_from(needed).ok().filter(|_| !writer.overflowed);
    let size = size.ok_or(EmitError::TooLong)?;
    if needed > room {
        return Err(EmitError::NoRoom { needed, room });
    }
    Header { size, kind, tag }.emit(&mut Writer::new(out));
    Ok(needed)
}

/// Defines the messages of one direction. Each one's fields travel in the order written.
macro_rules! messages {
    ($(#[$meta:meta])* pub enum $name:ident<'a> {$(
        $(#[$doc:meta])* $variant:ident $({ $($field:ident: $type:ty),* $(,)? })? = $kind:literal,
    )*}) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum $name<'a> { $($(#[$doc])* $variant $({ $($field: $type),* })?,)* }

        impl<'a> $name<'a> {
            /// Reads exactly one whole message.
            pub fn parse(message: &'a [u8]) -> Result<($crate::Tag, Self), $crate::ParseError> {
                $crate::frame::parse(message, |kind, input| match kind {
                    $($kind => Ok(Self::$variant $({
                        $($field: $crate::field::Field::parse(input)?),*
                    })?),)*
                    _ => Err($crate::ParseError::Kind(kind)),
                })
            }

            /// The message's type on the wire. A reply's is its request's plus one.
            pub fn kind(&self) -> u8 {
                match self {
                    $(Self::$variant { .. } => $kind,)*
                }
            }

            /// How many bytes `emit` needs.
            pub fn size(&self) -> usize {
                let mut nowhere = $crate::field::Writer::new(&mut []);
                self.emit_body(&mut nowhere);
                $crate::Header::SIZE + nowhere.length
            }

            /// Writes the message at the start of `out`, and returns its size.
            pub fn emit(&self, tag: $crate::Tag, out: &mut [u8]) -> Result<usize, $crate::EmitError> {
                $crate::frame::emit((self.kind(), tag), 0, out, |out| self.emit_body(out))
            }

            fn emit_body(&self, out: &mut $crate::field::Writer) {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        $($($crate::field::Field::emit($field, out);)*)?
                    })*
                }
            }
        }
    };
}

pub(crate) use messages;
