//! Asking a far helper whether a process is stopped, so that its silence need not cost retries.
//!
//! The question is a MAD of a vendor's class with the method Send, which other stacks drop unanswered.
//! The helper answers only if the process lives and does not read its socket. It sends the same MAD to
//! the queue pair that has asked.

use softrdma_wire::{Headers, Qpn};

/// Base version, class, class version and method.
const HEADER: [u8; 4] = [1, 0x0b, 1, 0x03];
const DATA: usize = 24;
const MAGIC: &[u8; 8] = b"softrdma";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    pub asker: Qpn,
    pub subject: Qpn,
}

impl Stall {
    pub fn to_bytes(self) -> [u8; 256] {
        let mut bytes = [0; 256];
        let [asker, subject] = [self.asker, self.subject].map(|qpn| qpn.get().to_be_bytes());
        bytes[..HEADER.len()].copy_from_slice(&HEADER);
        bytes[DATA..][..16].copy_from_slice(&[&MAGIC[..], &asker, &subject].concat());
        bytes
    }

    pub fn parse(mad: &[u8]) -> Option<Self> {
        let numbers = mad.get(DATA..).filter(|_| mad.starts_with(&HEADER))?.strip_prefix(MAGIC)?;
        let [asker, subject] =
            numbers.as_chunks().0.first_chunk()?.map(|it| Qpn::new(u32::from_be_bytes(it)));
        Some(Self { asker, subject })
    }

    pub fn answer_headers(self) -> Headers {
        Headers { destination: self.asker, ..Headers::management() }
    }
}
