//! The numbers and flags that name requests and files.

use crate::field::{Field, ParseError, Writer, flags, record};

macro_rules! handle {
    ($(#[$meta:meta])* $name:ident($raw:ty)) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub $raw);

        impl $name {
            pub const NONE: Self = Self(<$raw>::MAX);
        }

        impl Field<'_> for $name {
            fn parse(input: &mut &[u8]) -> Result<Self, ParseError> {
                Field::parse(input).map(Self)
            }

            fn emit(&self, out: &mut Writer) {
                self.0.emit(out);
            }
        }
    };
}

handle! {
    /// The client's name for a request, which the reply repeats. Tversion carries `NONE`.
    Tag(u16)
}

handle! {
    /// The client's name for a file.
    Fid(u32)
}

flags! {
    /// No flag is set for any other kind of file.
    pub struct QidKind: u8 {
        const DIRECTORY = 0x80;
        const SYMLINK = 0x02;
    }
}

record! {
    /// The server's name for a file.
    #[derive(Default, Hash)]
    pub struct Qid {
        pub kind: QidKind,
        /// Changes with the file's contents. Linux caches nothing of a file whose version is 0.
        pub version: u32,
        /// Tells the file from every other in the export.
        pub path: u64,
    }
}

flags! {
    /// The flags of `open`, with the values of x86 on every machine. Reading alone has no flag.
    pub struct OpenFlags: u32 {
        const WRITE_ONLY = 0o1;
        const READ_WRITE = 0o2;
        const CREATE = 0o100;
        const EXCLUSIVE = 0o200;
        const TRUNCATE = 0o1000;
        const APPEND = 0o2000;
        const NONBLOCK = 0o4000;
        const DATA_SYNC = 0o10000;
        const DIRECT = 0o40000;
        const DIRECTORY = 0o200000;
        const NO_FOLLOW = 0o400000;
        const NO_ATIME = 0o1000000;
        const SYNC = 0o4000000;
    }
}

flags! {
    pub struct UnlinkFlags: u32 {
        const DIRECTORY = 0x200;
    }
}

flags! {
    pub struct XattrFlags: u32 {
        const CREATE = 1;
        const REPLACE = 2;
    }
}

/// What Tfsync makes durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// As `fsync`.
    All,
    /// As `fdatasync`.
    Data,
}

impl Field<'_> for Durability {
    fn parse(input: &mut &[u8]) -> Result<Self, ParseError> {
        // The field is Linux's addition, and some clients leave it out.
        Ok(if input.is_empty() || u32::parse(input)? == 0 { Self::All } else { Self::Data })
    }

    fn emit(&self, out: &mut Writer) {
        u32::from(*self == Self::Data).emit(out);
    }
}

/// Whatever their versions are.
pub fn is_same_file(one: Qid, other: Qid) -> bool {
    (one.path, one.kind) == (other.path, other.kind)
}
