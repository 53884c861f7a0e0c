//! Listing a directory.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{fmt, io};

use crate::session::{Handle, bad_reply};

use crate::Client;

const BATCH: usize = 64 << 10;

/// The names in a directory, in no order, and without `.` and `..`. It ends after an error.
///
/// Whatever the server sends, each name is one step down, and so is safe to join to a path.
pub struct ReadDir {
    client: Client,
    directory: Handle,
    names: VecDeque<OsString>,
    /// `None` at the end.
    offset: Option<u64>,
    dots: usize,
}

impl ReadDir {
    pub(crate) fn new(client: Client, directory: Handle) -> Self {
        Self { client, directory, names: VecDeque::new(), offset: Some(0), dots: 0 }
    }

    fn fetch(&mut self, offset: u64) -> io::Result<()> {
        for entry in self.client.wait(self.directory.list(offset, BATCH))?.entries() {
            match entry.name {
                b"." | b".." => self.dots += 1,
                name => self.names.push_back(OsStr::from_bytes(name).into()),
            }
            self.offset = Some(entry.next);
        }
        if self.dots > 2 {
            (self.offset, self.names) = Default::default();
            return Err(bad_reply("a directory lists itself again and again"));
        }
        Ok(())
    }
}

impl Iterator for ReadDir {
    type Item = io::Result<OsString>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.names.is_empty() {
            let offset = self.offset.take()?;
            if let Err(error) = self.fetch(offset) {
                return Some(Err(error));
            }
        }
        self.names.pop_front().map(Ok)
    }
}

impl fmt::Debug for ReadDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadDir").finish_non_exhaustive()
    }
}
