//! Asking a far helper whether a process is stopped, so that its silence need not cost retries.
//!
//! The question is a MAD of a vendor's class with the method Send, which other stacks drop unanswered.
//! The helper answers only if the process lives and does not read its socket. It sends the same MAD to
//! the queue pair that has asked.

use softrdma_wire::{Headers, Qpn, VendorMethod};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    pub asker: Qpn,
    pub subject: Qpn,
}

impl Stall {
    pub fn to_bytes(self) -> [u8; 256] {
        let numbers = [self.asker, self.subject].map(|qpn| qpn.get().to_be_bytes());
        VendorMethod::Send.wrap(numbers.as_flattened())
    }

    pub fn parse(mad: &[u8]) -> Option<Self> {
        let numbers = VendorMethod::Send.data_of(mad)?;
        let [asker, subject] =
            numbers.as_chunks().0.first_chunk()?.map(|it| Qpn::new(u32::from_be_bytes(it)));
        Some(Self { asker, subject })
    }

    pub fn answer_headers(self) -> Headers {
        Headers { destination: self.asker, ..Headers::management() }
    }
}
