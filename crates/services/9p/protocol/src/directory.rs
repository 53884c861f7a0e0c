//! The entries in the data of an Rreaddir.

use crate::field::{Field, ParseError, Writer, record};
use crate::types::Qid;

record! {
    pub struct Entry<'a> {
        pub qid: Qid,
        /// The offset of a Treaddir that goes on after this entry.
        pub next: u64,
        /// As `d_type`.
        pub kind: u8,
        pub name: &'a [u8],
    }
}

impl Entry<'_> {
    /// Writes the entry at the start of `out` and returns its size, if it fits.
    pub fn emit_into(&self, out: &mut [u8]) -> Option<usize> {
        let room = out.len();
        let mut writer = Writer::new(out);
        self.emit(&mut writer);
        (writer.length <= room && !writer.overflowed).then_some(writer.length)
    }
}

/// Iterates over the data of an Rreaddir, and ends after the first error.
#[derive(Clone, Debug)]
pub struct Entries<'a>(pub &'a [u8]);

impl<'a> Iterator for Entries<'a> {
    type Item = Result<Entry<'a>, ParseError>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| Entry::parse(&mut self.0).inspect_err(|_| self.0 = &[]))
    }
}
