//! `repoll_*`: a list of descriptors that is polled as a whole. Every entry is level-triggered.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_short};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, Mutex, Weak};

use libc::{epoll_event, pollfd};
use softrdma_os::{Bell, lock};

use super::calls::or_minus_one;
use super::poll::{look_at, milliseconds};
use super::service::{Descriptor, Service, find, find_socket, not_ours};
use super::socket::Socket;
use super::wait::{OnSignal, Sleep, Sleepers, wait};
use crate::entry::*;

pub struct Epoll {
    /// Only for its number.
    _descriptor: Bell,
    list: Mutex<List>,
}

#[derive(Default)]
struct List {
    entries: BTreeMap<RawFd, Entry>,
    /// The next wait reports from here on, so that each has its turn.
    next: RawFd,
    sleepers: Sleepers,
}

struct Entry {
    event: epoll_event,
    is_spent: bool,
    /// An rsocket leaves the list when it is closed, whatever has its number then.
    socket: Option<Weak<Socket>>,
}

fn epoll_of(number: RawFd) -> Result<Arc<Epoll>> {
    if let Some(Descriptor::Epoll(epoll)) = find(number) { Ok(epoll) } else { Err(not_ours()) }
}

impl Entry {
    fn is_closed(&self) -> bool {
        self.socket.as_ref().is_some_and(|socket| socket.strong_count() == 0)
    }
}

impl List {
    fn ready(&mut self, most: usize, mut sleep: Option<&mut Sleep>) -> Result<Vec<epoll_event>> {
        sleep.iter_mut().for_each(|sleep| self.sleepers.add(sleep));
        self.entries.retain(|_, entry| !entry.is_closed());
        let in_turn = self.entries.range(self.next..).chain(self.entries.range(..self.next));
        let watched = in_turn.filter(|(_, entry)| !entry.is_spent);
        // The two interfaces give events the same bits.
        let mut descriptors: Vec<_> = watched
            .map(|(&fd, it)| pollfd { fd, events: it.event.events as c_short, revents: 0 })
            .collect();
        look_at(&mut descriptors, sleep)?;
        let mut ready = Vec::new();
        for pollfd { fd, revents, .. } in
            descriptors.into_iter().filter(|it| it.revents != 0).take(most)
        {
            match self.entries.get_mut(&fd).filter(|_| revents != libc::POLLNVAL) {
                Some(entry) => {
                    entry.is_spent = entry.event.events & libc::EPOLLONESHOT.cast_unsigned() != 0;
                    ready.push(epoll_event {
                        events: revents.cast_unsigned().into(),
                        ..entry.event
                    });
                }
                None => _ = self.entries.remove(&fd),
            }
            self.next = fd.saturating_add(1);
        }
        Ok(ready)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn repoll_create(_flags: c_int) -> c_int {
    value_or(-1, || {
        let (service, bell) = (Service::start()?, <Bell>::new()?);
        let number = bell.as_fd().as_raw_fd();
        Ok(service.publish(
            number,
            Descriptor::Epoll(Arc::new(Epoll { _descriptor: bell, list: Mutex::default() })),
        ))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn repoll_ctl(
    number: c_int,
    operation: c_int,
    fd: c_int,
    event: *const epoll_event,
) -> c_int {
    minus_one_or_zero(|| {
        let epoll = epoll_of(number)?;
        let list = &mut *lock(&epoll.list);
        match (operation, list.entries.get(&fd).is_some_and(|entry| !entry.is_closed())) {
            (libc::EPOLL_CTL_ADD, false) | (libc::EPOLL_CTL_MOD, true) => {
                // SAFETY: the caller's event is null or valid.
                let (event, socket) = (*unsafe { input(event) }?, find_socket(fd));
                list.entries.insert(
                    fd,
                    Entry { event, is_spent: false, socket: socket.as_ref().map(Arc::downgrade) },
                );
            }
            (libc::EPOLL_CTL_DEL, true) => _ = list.entries.remove(&fd),
            (libc::EPOLL_CTL_ADD, true) => {
                return Err(Errno(libc::EEXIST).because("the descriptor is in the list"));
            }
            (libc::EPOLL_CTL_MOD | libc::EPOLL_CTL_DEL, false) => {
                return Err(Errno::NOT_FOUND.because("the descriptor is not in the list"));
            }
            _ => return Err(Errno::INVALID.because("there is no such operation")),
        }
        list.sleepers.wake_others();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn repoll_wait(
    number: c_int,
    events: *mut epoll_event,
    most: c_int,
    timeout: c_int,
) -> c_int {
    let epoll = guarded(|| {
        Errno::INVALID
            .unless(most > 0 && !events.is_null(), "there is no room for events")
            .and(epoll_of(number))
    });
    or_minus_one(epoll.and_then(|epoll| {
        let look = |sleep: Option<&mut Sleep>| {
            Ok(Some(lock(&epoll.list).ready(most as usize, sleep)?).filter(|it| !it.is_empty()))
        };
        let ready =
            wait("repoll_wait", milliseconds(timeout), OnSignal::Fail, look)?.unwrap_or_default();
        // SAFETY: the caller has room for `most`, and there are no more.
        unsafe { events.copy_from_nonoverlapping(ready.as_ptr(), ready.len()) };
        Ok(ready.len() as c_int)
    }))
}
