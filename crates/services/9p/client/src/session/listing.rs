//! Reading a directory.

use std::io;

use softrdma_ninep_protocol::{Entries, Entry, Request};

use crate::session::call::Response;
use crate::session::{Handle, bad_reply};

/// Some entries of a directory. Each name is one step of a path, though it may be `.` or `..`.
pub struct Listing(Response);

impl Listing {
    /// There are none at the directory's end.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        Entries(self.0.data()).flatten()
    }
}

impl Handle {
    /// About `length` bytes of entries. `offset` is 0, or the `next` of an earlier entry.
    pub async fn list(&self, offset: u64, length: usize) -> io::Result<Listing> {
        let count = length.min(self.io_size as usize) as u32;
        let response = self.call(Request::ReadDir { fid: self.fid, offset, count }).await?;
        let mut last = None;
        for entry in Entries(response.data()) {
            let Entry { name, next, .. } = entry.map_err(bad_reply)?;
            if name.is_empty() || name.contains(&b'/') || name.contains(&0) {
                return Err(bad_reply(format_args!("\"{}\" is no file name", name.escape_ascii())));
            }
            last = Some(next);
        }
        if last == Some(offset) || last == Some(0) {
            return Err(bad_reply("a directory's listing goes in a circle"));
        }
        Ok(Listing(response))
    }
}
