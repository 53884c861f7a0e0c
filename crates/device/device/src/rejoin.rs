//! Finding or starting a helper after the last has died, and taking the sockets that one sends unasked. A
//! helper that does not answer costs seconds, so this has a thread of its own for as long as it takes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use softrdma_os::{lock, spawn_background};

use crate::shared::Shared;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub(crate) fn start(shared: &Arc<Shared>, index: usize) -> io::Result<()> {
    let is_rejoining = &shared.shard(index).is_rejoining;
    is_rejoining.store(true, Release);
    let theirs = Arc::clone(shared);
    // Closing the device does not wait for it.
    let started = spawn_background(c"softrdma-rejoin", move || rejoin(&theirs, index));
    started.map(drop).inspect_err(|_| is_rejoining.store(false, Release))
}

fn rejoin(shared: &Shared, index: usize) {
    let shard = shared.shard(index);
    while !shared.is_closing() && lock(&shard.membership).rejoin().is_err() {
        std::thread::sleep(RETRY_PAUSE);
    }
    while !shared.is_closing() {
        let summons = lock(&shard.membership).take_summons();
        match summons {
            Ok(Some((ip, socket))) => _ = shard.receive_on(ip.into(), socket),
            Ok(None) => break,
            Err(_) => std::thread::sleep(RETRY_PAUSE),
        }
    }
    shared.wake_agent();
    shard.is_rejoining.store(false, Release);
    shard.wake();
}
