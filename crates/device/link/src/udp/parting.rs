//! Sees to it that a delayed ACK leaves even if the process ends first.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use softrdma_host::PartingAck;

use super::acks::Ack;
use crate::local::mapping::{Mapping, WRITABLE};

/// This process's id while it holds an ACK. A forked child's copy is not the child's id.
static HOLDER: AtomicU32 = AtomicU32::new(0);

/// The page from which the helper sends.
pub(super) struct Parting {
    page: Mapping,
    process: u32,
}

impl Parting {
    pub fn new(file: BorrowedFd<'_>) -> io::Result<Self> {
        static WATCH: Once = Once::new();
        // SAFETY: the handler is a plain function, and the C library forgets it if we are unloaded.
        WATCH.call_once(|| _ = unsafe { libc::atexit(wait_for_delayed_ack) });
        let page = Mapping::new(file, PartingAck::LENGTH, WRITABLE)?;
        Ok(Self { page, process: std::process::id() })
    }

    pub fn set(&self, ack: Option<&Ack>) {
        let PartingAck(bytes) =
            ack.map_or(PartingAck::NONE, |ack| PartingAck::new(&ack.track.route, &ack.headers));
        for (word, bytes) in self.page.words().iter().zip(bytes.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        HOLDER.store(if ack.is_some() { self.process } else { 0 }, Relaxed);
    }
}

/// The helper may not outlive us, as when a container ends with its first process. So this gives
/// the background thread the time to send the ACK.
extern "C" fn wait_for_delayed_ack() {
    const MAX_PAUSES: u32 = 50;
    for _ in (0..MAX_PAUSES).take_while(|_| HOLDER.load(Relaxed) == std::process::id()) {
        std::thread::sleep(Duration::from_millis(1));
    }
}
