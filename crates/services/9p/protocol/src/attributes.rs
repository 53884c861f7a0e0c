//! What `stat` and `statfs` report, and what `chmod`, `chown`, `truncate` and `utimes` change.

use crate::field::{flags, record};
use crate::types::Qid;

record! {
    /// Since 1970. Linux sends earlier times as negative seconds.
    #[derive(Default)]
    pub struct Time {
        pub seconds: i64,
        pub nanoseconds: u64,
    }
}

flags! {
    /// The attributes that are wanted, or valid.
    pub struct AttributeMask: u64 {
        const MODE = 0x1;
        const LINKS = 0x2;
        const UID = 0x4;
        const GID = 0x8;
        const DEVICE = 0x10;
        const ACCESSED = 0x20;
        const MODIFIED = 0x40;
        const CHANGED = 0x80;
        const INODE = 0x100;
        const SIZE = 0x200;
        const BLOCKS = 0x400;
        const BORN = 0x800;
        const GENERATION = 0x1000;
        const DATA_VERSION = 0x2000;
        /// All that `stat` has.
        const BASIC = 0x7ff;
    }
}

record! {
    #[derive(Default)]
    pub struct Attributes {
        pub valid: AttributeMask,
        pub qid: Qid,
        /// As `st_mode`, with the file's type.
        pub mode: u32,
        pub uid: u32,
        pub gid: u32,
        pub links: u64,
        /// As `st_rdev`.
        pub device: u64,
        pub size: u64,
        pub block_size: u64,
        /// Of 512 bytes.
        pub blocks: u64,
        pub accessed: Time,
        pub modified: Time,
        pub changed: Time,
        pub born: Time,
        pub generation: u64,
        pub data_version: u64,
    }
}

flags! {
    /// The attributes to change.
    pub struct ChangeMask: u32 {
        const MODE = 0x1;
        const UID = 0x2;
        const GID = 0x4;
        const SIZE = 0x8;
        /// To the server's time, unless `ACCESSED_GIVEN` is set too.
        const ACCESSED = 0x10;
        /// To the server's time, unless `MODIFIED_GIVEN` is set too.
        const MODIFIED = 0x20;
        const CHANGED = 0x40;
        const ACCESSED_GIVEN = 0x80;
        const MODIFIED_GIVEN = 0x100;
    }
}

record! {
    #[derive(Default)]
    pub struct Changes {
        pub valid: ChangeMask,
        pub mode: u32,
        pub uid: u32,
        pub gid: u32,
        pub size: u64,
        pub accessed: Time,
        pub modified: Time,
    }
}

record! {
    #[derive(Default)]
    pub struct FileSystem {
        /// As `f_type`.
        pub kind: u32,
        pub block_size: u32,
        pub blocks: u64,
        pub free_blocks: u64,
        /// Free for users other than root.
        pub available_blocks: u64,
        pub files: u64,
        pub free_files: u64,
        pub id: u64,
        pub name_length: u32,
    }
}
