//! `rpoll` and `rselect`, over rsockets and ordinary descriptors together.

use std::ffi::{c_int, c_short, c_ulong};
use std::time::{Duration, Instant};

use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, fd_set, nfds_t, pollfd, timeval};

use super::calls::or_minus_one;
use super::service::{Service, find_socket};
use super::wait::{self, OnSignal, Sleep, wait};
use crate::entry::*;

/// Fills in what has happened to each, and says how many have anything.
pub fn look_at(descriptors: &mut [pollfd], mut sleep: Option<&mut Sleep>) -> Result<usize> {
    let (mut places, mut ordinary) = (Vec::new(), Vec::new());
    for (place, descriptor) in descriptors.iter_mut().enumerate() {
        match find_socket(descriptor.fd) {
            Some(socket) => {
                descriptor.revents = socket.look(sleep.as_deref_mut()).events()
                    & (descriptor.events | POLLERR | POLLHUP);
            }
            None => {
                sleep.iter_mut().for_each(|sleep| sleep.until(*descriptor));
                places.push(place);
                ordinary.push(*descriptor);
            }
        }
    }
    if !ordinary.is_empty() {
        wait::poll(&mut ordinary, Some(Duration::ZERO))?;
        places
            .into_iter()
            .zip(ordinary)
            .for_each(|(place, polled)| descriptors[place].revents = polled.revents);
    }
    Ok(descriptors.iter().filter(|descriptor| descriptor.revents != 0).count())
}

fn poll_all(
    call: &'static str,
    descriptors: &mut [pollfd],
    timeout: Option<Duration>,
) -> Result<usize> {
    if Service::running().is_none() {
        return wait::poll(descriptors, timeout).map_err(|error| Errno::from(error).logged(call));
    }
    let look = |sleep: Option<&mut Sleep>| {
        Ok(Some(look_at(descriptors, sleep)?).filter(|count| *count > 0))
    };
    Ok(wait(call, timeout, OnSignal::Fail, look)?.unwrap_or(0))
}

/// A negative count is for ever.
pub fn milliseconds(count: c_int) -> Option<Duration> {
    count.try_into().ok().map(Duration::from_millis)
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rpoll(
    descriptors: *mut pollfd,
    count: nfds_t,
    timeout: c_int,
) -> c_int {
    let descriptors = match count {
        0 => &mut [],
        _ if descriptors.is_null() || count > c_int::MAX as nfds_t => {
            return value_or(-1, || {
                Err(Errno::INVALID.because("the list of descriptors is not valid"))
            });
        }
        // SAFETY: the caller has so many, and it is not null.
        _ => unsafe { std::slice::from_raw_parts_mut(descriptors, count as usize) },
    };
    or_minus_one(poll_all("rpoll", descriptors, milliseconds(timeout)).map(|count| count as c_int))
}

/// One of `select`'s sets, which may be longer than an `fd_set`.
#[derive(Clone, Copy)]
struct Set {
    words: *mut c_ulong,
    asks: c_short,
    means: c_short,
}

impl Set {
    fn place(self, fd: c_int) -> Option<(*mut c_ulong, c_ulong)> {
        let (word, bit) = (fd.cast_unsigned() / c_ulong::BITS, fd.cast_unsigned() % c_ulong::BITS);
        (!self.words.is_null()).then(|| (self.words.wrapping_add(word as usize), 1 << bit))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rselect(
    count: c_int,
    read: *mut fd_set,
    write: *mut fd_set,
    except: *mut fd_set,
    timeout: *mut timeval,
) -> c_int {
    let sets = [
        (read, POLLIN, POLLIN | POLLHUP | POLLERR),
        (write, POLLOUT, POLLOUT | POLLERR),
        (except, POLLPRI, POLLPRI),
    ]
    .map(|(set, asks, means)| Set { words: set.cast(), asks, means });
    // SAFETY: the caller's sets are null or have `count` bits, and its timeout is null or valid.
    unsafe {
        let asked =
            |fd, set: &Set| set.place(fd).filter(|(word, bit)| **word & bit != 0).map(|_| set.asks);
        let wanted = |fd| {
            Some(pollfd {
                fd,
                events: sets.iter().filter_map(|set| asked(fd, set)).reduce(|a, b| a | b)?,
                revents: 0,
            })
        };
        let mut descriptors: Vec<_> = (0..count).filter_map(wanted).collect();
        let length = |it: &timeval| {
            Duration::from_secs(it.tv_sec.max(0) as u64)
                .saturating_add(Duration::from_micros(it.tv_usec.max(0) as u64))
        };
        let (start, patience) = (Instant::now(), timeout.as_ref().map(length));
        let polled = poll_all("rselect", &mut descriptors, patience);
        if let Some(left) = patience.map(|patience| patience.saturating_sub(start.elapsed())) {
            *timeout =
                timeval { tv_sec: left.as_secs() as _, tv_usec: left.subsec_micros().into() };
        }
        or_minus_one(polled.and_then(|_| {
            Errno(libc::EBADF).unless(
                descriptors.iter().all(|it| it.revents & POLLNVAL == 0),
                "a descriptor is not open",
            )?;
            let mut ready = 0;
            for (descriptor, set) in descriptors.iter().flat_map(|it| sets.map(|set| (it, set))) {
                match set.place(descriptor.fd) {
                    Some(_)
                        if descriptor.events & set.asks != 0
                            && descriptor.revents & set.means != 0 =>
                    {
                        ready += 1
                    }
                    Some((word, bit)) => *word &= !bit,
                    None => {}
                }
            }
            Ok(ready)
        }))
    }
}
