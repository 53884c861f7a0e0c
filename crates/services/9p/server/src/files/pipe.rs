//! FIFOs and character devices, which may wait for ever. No thread blocks in them, since it could
//! not be called back when its request is flushed or its client has gone.

use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, tee};

use super::open::OpenFile;
use crate::Result;
use crate::export::Node;
use crate::session::Call;

pub fn is_stream(node: &Node) -> bool {
    matches!(node.kind, FileType::Fifo | FileType::CharacterDevice)
}

/// Waits for the other end, as `open` does.
pub fn open(fifo: &Node, flags: OFlags, call: &Call) -> Result<OwnedFd> {
    let attempt = || fifo.open(flags | OFlags::NONBLOCK);
    if flags.intersects(OFlags::NONBLOCK | OFlags::RDWR) {
        return attempt();
    }
    if flags.contains(OFlags::WRONLY) {
        return call.wait_for(None, || unless(Errno::NXIO, attempt()));
    }
    let reader = attempt()?;
    call.wait_for(None, || Ok(has_met_writer(&reader)?.then_some(())))?;
    Ok(reader)
}

fn has_met_writer(reader: &OwnedFd) -> Result<bool> {
    // Data, or a writer that has come and gone.
    let watched = &mut [PollFd::new(reader, PollFlags::IN)];
    if retry_on_intr(|| poll(watched, Some(&Timespec::default())))? > 0 {
        return Ok(true);
    }
    // `tee` takes nothing out, and reports the end of the file only while there is no writer.
    let (_kept_open, scratch) = pipe_with(PipeFlags::CLOEXEC)?;
    Ok(unless(Errno::AGAIN, tee(reader, scratch, 1, SpliceFlags::NONBLOCK))? != Some(0))
}

/// Repeats a read or a write until it moves something, unless the client asked not to wait.
pub fn transfer(
    file: &OpenFile,
    readiness: PollFlags,
    call: &Call,
    mut attempt: impl FnMut() -> Result<usize>,
) -> Result<usize> {
    match file.flags.contains(OFlags::NONBLOCK) {
        true => attempt(),
        false => call.wait_for(Some((file.as_fd(), readiness)), || unless(Errno::AGAIN, attempt())),
    }
}

fn unless<T>(not_yet: Errno, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error == not_yet => Ok(None),
        outcome => outcome.map(Some),
    }
}
