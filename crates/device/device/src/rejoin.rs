//! Finding or starting a helper after the last has died. One that does not answer costs seconds,
//! so this has a thread of its own for as long as it takes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use softrdma_os::{lock, spawn_background};

use crate::shared::Shared;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub(crate) fn start(shared: &Arc<Shared>) -> io::Result<()> {
    shared.is_rejoining.store(true, Release);
    let theirs = Arc::clone(shared);
    // Closing the device does not wait for it.
    let started = spawn_background(c"softrdma-rejoin", move || rejoin(&theirs));
    started.map(drop).inspect_err(|_| shared.is_rejoining.store(false, Release))
}

fn rejoin(shared: &Shared) {
    while !shared.is_closing.load(Acquire) && lock(&shared.membership).rejoin().is_err() {
        std::thread::sleep(RETRY_PAUSE);
    }
    shared.wake_agent();
    shared.is_rejoining.store(false, Release);
    shared.wake();
}
