//! Sees to it that a delayed ACK leaves even if the process ends first.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use softrdma_host::PartingAck;
use softrdma_os::PerProcess;

use super::acks::Ack;
use crate::local::mapping::{Mapping, WRITABLE};

/// How many shards hold an ACK.
static HOLDERS: PerProcess<AtomicU32> = PerProcess::new();

/// The page from which the helper sends.
pub(super) struct Parting {
    page: Mapping,
    is_holder: bool,
}

impl Parting {
    pub fn new(file: BorrowedFd<'_>) -> io::Result<Self> {
        static WATCH: Once = Once::new();
        // SAFETY: the handler is a plain function, and the C library forgets it if we are unloaded.
        WATCH.call_once(|| _ = unsafe { libc::atexit(wait_for_delayed_ack) });
        let page = Mapping::new(file, PartingAck::LENGTH, WRITABLE)?;
        Ok(Self { page, is_holder: false })
    }

    pub fn set(&mut self, ack: Option<&Ack>) {
        let PartingAck(bytes) =
            ack.map_or(PartingAck::NONE, |ack| PartingAck::new(&ack.track.route, &ack.headers));
        for (word, bytes) in self.page.words().iter().zip(bytes.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        match (std::mem::replace(&mut self.is_holder, ack.is_some()), ack) {
            (false, Some(_)) => _ = HOLDERS.get().fetch_add(1, Relaxed),
            (true, None) => _ = HOLDERS.get().fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

/// The helper may not outlive us, as when a container ends with its first process. So this gives
/// the background thread the time to send the ACK.
extern "C" fn wait_for_delayed_ack() {
    const MAX_PAUSES: u32 = 50;
    for _ in (0..MAX_PAUSES).take_while(|_| HOLDERS.get().load(Relaxed) > 0) {
        std::thread::sleep(Duration::from_millis(1));
    }
}
