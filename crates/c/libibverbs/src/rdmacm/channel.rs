//! Event channels.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use softrdma_device::cm::Channel;
use softrdma_os::{EventQueue, lock};

use super::library::library;
use super::sys::*;
use crate::entry::*;

pub fn create() -> Result<*mut rdma_event_channel> {
    let queue = Arc::new(EventQueue::new()?);
    let fd = queue.as_fd().as_raw_fd();
    lock(&library().channels).insert(fd, queue);
    Ok(Box::into_raw(Box::new(rdma_event_channel { fd })))
}

/// # Safety
/// `channel` is null or came from [`create`].
pub unsafe fn queue_of(channel: *mut rdma_event_channel) -> Result<Channel> {
    // SAFETY: `channel` is null or live.
    let fd = unsafe { input(channel) }?.fd;
    lock(&library().channels)
        .get(&fd)
        .cloned()
        .ok_or_else(|| Errno(libc::EBADF).because("the channel has been destroyed"))
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_create_event_channel() -> *mut rdma_event_channel {
    #[expect(clippy::redundant_closure, reason = "the log takes the call's name from it")]
    null_or(|| create())
}

/// The descriptor closes when no id or waiting thread needs it any more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_destroy_event_channel(channel: *mut rdma_event_channel) {
    let _ = guarded(|| {
        Errno::INVALID.unless(!channel.is_null(), NULL)?;
        // SAFETY: the channel is a box of ours, which the program gives up.
        let channel = unsafe { Box::from_raw(channel) };
        // First, because it takes a while, and rping has a thread that uses the channel until the process ends.
        library().rest_if_idle(Some(channel.fd));
        lock(&library().channels).remove(&channel.fd);
        Ok(())
    });
}
