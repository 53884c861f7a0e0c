//! What the clients have done.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use softrdma_ninep_protocol::Reply;

#[derive(Debug, Default)]
pub struct Counters {
    pub clients: AtomicU64,
    pub connections: AtomicU64,
    pub requests: AtomicU64,
    pub errors: AtomicU64,
    pub read_bytes: AtomicU64,
    pub written_bytes: AtomicU64,
}

impl Counters {
    pub(crate) fn count_reply(&self, message: &[u8]) {
        self.requests.fetch_add(1, Relaxed);
        match Reply::parse(message) {
            Ok((_, Reply::Error { .. })) => self.errors.fetch_add(1, Relaxed),
            Ok((_, Reply::Read { data })) => {
                self.read_bytes.fetch_add(data.0.len() as u64, Relaxed)
            }
            Ok((_, Reply::Write { count })) => self.written_bytes.fetch_add(count.into(), Relaxed),
            _ => 0,
        };
    }
}
