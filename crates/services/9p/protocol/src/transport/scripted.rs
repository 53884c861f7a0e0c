//! A connection whose other end is a fuzzer.

use std::io;

use super::frame::Spares;
use super::{Carrier, Connection, Frame};

/// Small, so that tags soon run out.
pub(super) const DEPTH: usize = 4;

/// The other end. Neither call may wait.
pub trait Script: Send + Sync {
    /// Its next message, if it has one now.
    fn speak(&self) -> io::Result<Option<Vec<u8>>>;

    fn hear(&self, message: &[u8]) -> io::Result<()>;
}

impl Connection {
    pub fn scripted(script: impl Script + 'static) -> Self {
        Self(Carrier::Scripted(Box::new(script)))
    }
}

pub(super) fn allocate(length: usize) -> Frame {
    Spares::default().take(length)
}

pub(super) fn receive(script: &dyn Script) -> io::Result<Option<Frame>> {
    Ok(script.speak()?.map(|message| {
        let mut frame = allocate(message.len());
        frame.copy_from_slice(&message);
        frame
    }))
}
