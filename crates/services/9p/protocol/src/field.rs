//! The parts that messages are made of. Integers are little-endian.

use crate::MAX_WALK;

/// Why some bytes are not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("the message ends inside a field")]
    Truncated,
    #[error("the size field says {declared} bytes, but the message has {actual}")]
    Size { declared: u32, actual: usize },
    #[error("{0} bytes follow the last field")]
    Trailing(usize),
    #[error("message type {0} has no place here in 9P2000.L")]
    Kind(u8),
    #[error("a walk has {0} steps, and the limit is {MAX_WALK}")]
    Walk(u16),
    #[error("{value} is not a {what}")]
    Value { what: &'static str, value: u8 },
}

/// Fills a buffer from its start. It counts on past the end, so an empty one measures.
pub(crate) struct Writer<'a> {
    out: &'a mut [u8],
    pub length: usize,
    /// A string or a list was longer than its count can say.
    pub overflowed: bool,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut [u8]) -> Self {
        Self { out, length: 0, overflowed: false }
    }

    fn put(&mut self, bytes: &[u8]) {
        let end = self.length + bytes.len();
        if let Some(place) = self.out.get_mut(self.length..end) {
            place.copy_from_slice(bytes);
        }
        self.length = end;
    }

    fn count(&mut self, count: usize, limit: usize) {
        self.overflowed |= count > limit;
        (count as u16).emit(self);
    }
}

pub(crate) trait Field<'a>: Sized {
    /// Takes the field off the front of `input`.
    fn parse(input: &mut &'a [u8]) -> Result<Self, ParseError>;
    fn emit(&self, out: &mut Writer);
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Field<'_> for $integer {
            fn parse(input: &mut &[u8]) -> Result<Self, ParseError> {
                let (bytes, rest) = input.split_first_chunk().ok_or(ParseError::Truncated)?;
                *input = rest;
                Ok(Self::from_le_bytes(*bytes))
            }

            fn emit(&self, out: &mut Writer) {
                out.put(&self.to_le_bytes());
            }
        }
    )*};
}
integers!(u8, u16, u32, u64, i64);

/// A string: a 16-bit length, then the bytes.
impl<'a> Field<'a> for &'a [u8] {
    fn parse(input: &mut &'a [u8]) -> Result<Self, ParseError> {
        let length = u16::parse(input)?;
        input.split_off(..length.into()).ok_or(ParseError::Truncated)
    }

    fn emit(&self, out: &mut Writer) {
        out.count(self.len(), u16::MAX.into());
        out.put(self);
    }
}

/// The contents of a file or a directory: a 32-bit length, then the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Data<'a>(pub &'a [u8]);

impl<'a> Field<'a> for Data<'a> {
    fn parse(input: &mut &'a [u8]) -> Result<Self, ParseError> {
        let length = u32::parse(input)?;
        input.split_off(..length as usize).map(Self).ok_or(ParseError::Truncated)
    }

    fn emit(&self, out: &mut Writer) {
        (self.0.len() as u32).emit(out);
        out.put(self.0);
    }
}

/// The steps of a walk.
impl<'a, T: Field<'a>> Field<'a> for Vec<T> {
    fn parse(input: &mut &'a [u8]) -> Result<Self, ParseError> {
        match u16::parse(input)? {
            count if usize::from(count) > MAX_WALK => Err(ParseError::Walk(count)),
            count => (0..count).map(|_| T::parse(input)).collect(),
        }
    }

    fn emit(&self, out: &mut Writer) {
        out.count(self.len(), MAX_WALK);
        self.iter().for_each(|step| step.emit(out));
    }
}

/// Defines a struct whose fields travel in the order written.
macro_rules! record {
    ($(#[$meta:meta])* pub struct $name:ident $(<$life:lifetime>)? {
        $($(#[$doc:meta])* pub $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name $(<$life>)? { $($(#[$doc])* pub $field: $type,)* }

        impl<'a> $crate::field::Field<'a> for $name $(<$life>)? {
            fn parse(input: &mut &'a [u8]) -> Result<Self, $crate::ParseError> {
                Ok(Self { $($field: $crate::field::Field::parse(input)?,)* })
            }

            fn emit(&self, out: &mut $crate::field::Writer) {
                $($crate::field::Field::emit(&self.$field, out);)*
            }
        }
    };
}

/// Defines a set of flags. Bits without a name survive parsing.
macro_rules! flags {
    ($(#[$meta:meta])* pub struct $name:ident: $bits:ty { $($body:tt)* }) => {
        bitflags::bitflags! {
            $(#[$meta])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            pub struct $name: $bits { $($body)* }
        }

        impl $crate::field::Field<'_> for $name {
            fn parse(input: &mut &[u8]) -> Result<Self, $crate::ParseError> {
                $crate::field::Field::parse(input).map(Self::from_bits_retain)
            }

            fn emit(&self, out: &mut $crate::field::Writer) {
                $crate::field::Field::emit(&self.bits(), out);
            }
        }
    };
}

/// Defines an enum that travels as one byte.
macro_rules! choice {
    ($(#[$meta:meta])* pub enum $name:ident as $what:literal {
        $($(#[$doc:meta])* $variant:ident = $value:literal,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$doc])* $variant = $value,)* }

        impl $crate::field::Field<'_> for $name {
            fn parse(input: &mut &[u8]) -> Result<Self, $crate::ParseError> {
                match <u8 as $crate::field::Field>::parse(input)? {
                    $($value => Ok(Self::$variant),)*
                    value => Err($crate::ParseError::Value { what: $what, value }),
                }
            }

            fn emit(&self, out: &mut $crate::field::Writer) {
                $crate::field::Field::emit(&(*self as u8), out);
            }
        }
    };
}

pub(crate) use {choice, flags, record};
