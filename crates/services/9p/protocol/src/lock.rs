//! Locks on ranges of bytes, as `fcntl` has them.

use crate::field::{choice, flags, record};

choice! {
    pub enum LockKind as "lock type" {
        Read = 0,
        Write = 1,
        Unlock = 2,
    }
}

choice! {
    pub enum LockStatus as "lock status" {
        Granted = 0,
        /// Another owner has it. A client that wants to wait asks again.
        Blocked = 1,
        Error = 2,
        /// The server is still taking back locks after a restart.
        Grace = 3,
    }
}

flags! {
    pub struct LockFlags: u32 {
        /// The client would wait. The server may answer `Blocked` all the same.
        const BLOCK = 1;
        const RECLAIM = 2;
    }
}

record! {
    /// A range of bytes, and who holds or wants it.
    pub struct Lock<'a> {
        pub start: u64,
        /// 0 reaches past any end of the file.
        pub length: u64,
        pub process: u32,
        /// Linux sends its host name.
        pub client: &'a [u8],
    }
}
