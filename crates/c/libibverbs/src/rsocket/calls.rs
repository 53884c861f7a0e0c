//! Making, connecting and ending sockets.

use std::ffi::{c_int, c_long};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ptr;
use std::time::Duration;

use libc::{sockaddr, sockaddr_in, sockaddr_in6, socklen_t};

use super::options::Options;
use super::service::{Descriptor, Service, not_ours, socket_of};
use super::socket::{Phase, Socket};
use super::wait::{OnSignal, wait};
use crate::entry::*;
use crate::rdmacm::socket_address;

/// The value, or -1 with `errno`.
pub fn or_minus_one<T: From<i8>>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        error.publish();
        T::from(-1)
    })
}

pub fn would_block() -> Errno {
    Errno(libc::EAGAIN)
}

/// # Safety
/// `address` is null, or has `length` bytes.
unsafe fn address_from(address: *const sockaddr, length: socklen_t) -> Result<SocketAddr> {
    // SAFETY: the bytes are the caller's, and an address is read only if it fits them.
    unsafe {
        let family = array(address.cast::<u8>(), length)
            .and_then(<[u8]>::first_chunk)
            .map(|it| u16::from_ne_bytes(*it));
        let needed = if family == Some(libc::AF_INET6 as u16) {
            size_of::<sockaddr_in6>()
        } else {
            size_of::<sockaddr_in>()
        };
        Errno::INVALID.unless(length as usize >= needed, "the address is too short")?;
        socket_address::read(address)
    }
}

/// # Safety
/// `length` is null, or says how many bytes `into` has.
pub unsafe fn give_address(
    address: SocketAddr,
    into: *mut sockaddr,
    length: *mut socklen_t,
) -> Result<()> {
    let whole =
        if address.is_ipv4() { size_of::<sockaddr_in>() } else { size_of::<sockaddr_in6>() };
    let storage = socket_address::storage(Some(address));
    // SAFETY: no more is copied than either side has.
    unsafe {
        let length = in_out(length)?;
        if !into.is_null() {
            into.cast::<u8>().copy_from_nonoverlapping(
                ptr::from_ref(&storage).cast(),
                whole.min(*length as usize),
            );
        }
        *length = whole as socklen_t;
    }
    Ok(())
}

impl Socket {
    pub fn peer(&self) -> Result<SocketAddr> {
        let is_connected = matches!(self.lock().phase, Phase::Connected(_));
        let peer = self.id.addresses()?.peer.filter(|_| is_connected);
        peer.map(|peer| self.shown(peer))
            .ok_or_else(|| Errno(libc::ENOTCONN).because("the socket is not connected"))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn rsocket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    value_or(-1, || {
        // Before any lock: under librspreload, the library's own dependencies may come here for other sockets.
        Errno::UNSUPPORTED.unless(
            [libc::AF_INET, libc::AF_INET6].contains(&domain)
                && kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) == libc::SOCK_STREAM
                && [0, libc::IPPROTO_TCP].contains(&protocol),
            "only streams over IPv4 and IPv6 are supported",
        )?;
        let service = Service::start()?;
        let options = Options::new(kind & libc::SOCK_NONBLOCK != 0, kind & libc::SOCK_CLOEXEC != 0);
        let socket = Socket::new(service, service.new_id()?, domain == libc::AF_INET6, options)?;
        Ok(service.publish(socket.number(), Descriptor::Socket(socket)))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rbind(
    number: c_int,
    address: *const sockaddr,
    length: socklen_t,
) -> c_int {
    minus_one_or_zero(|| {
        // SAFETY: the caller's address has that length.
        let address = unsafe { address_from(address, length) };
        Ok(socket_of(number)?.id.bind(address?)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rlisten(number: c_int, backlog: c_int) -> c_int {
    minus_one_or_zero(|| socket_of(number)?.listen(backlog.try_into().unwrap_or(usize::MAX)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn raccept(
    number: c_int,
    address: *mut sockaddr,
    length: *mut socklen_t,
) -> c_int {
    or_minus_one(guarded(|| socket_of(number)).and_then(|listener| {
        let timeout = listener.lock().options.patience(libc::SO_RCVTIMEO, 0);
        let accepted = wait("raccept", timeout, OnSignal::MayRestart, |sleep| {
            let Some(socket) = listener.accept(&mut listener.look(sleep))? else { return Ok(None) };
            if !address.is_null() {
                // SAFETY: the caller's length is that of its address.
                unsafe { give_address(socket.peer()?, address, length) }?;
            }
            Ok(Some(Service::start()?.publish(socket.number(), Descriptor::Socket(socket))))
        });
        accepted?.ok_or_else(would_block)
    }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rconnect(
    number: c_int,
    address: *const sockaddr,
    length: socklen_t,
) -> c_int {
    let started = guarded(|| {
        let socket = socket_of(number)?;
        // SAFETY: the caller's address has that length.
        socket.connect(unsafe { address_from(address, length) }?).map(|()| socket)
    });
    minus_one(started.and_then(|socket| {
        let timeout = socket.lock().options.patience(libc::SO_SNDTIMEO, 0);
        let outcome = wait("rconnect", timeout, OnSignal::MayRestart, |sleep| {
            let mut state = socket.look(sleep);
            let is_over =
                timeout != Some(Duration::ZERO) && !matches!(state.phase, Phase::Connecting(_));
            is_over.then(|| state.connection().map(drop)).transpose()
        });
        outcome?.ok_or(Errno(libc::EINPROGRESS))
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn rshutdown(number: c_int, how: c_int) -> c_int {
    minus_one_or_zero(|| {
        let socket = socket_of(number)?;
        Errno::INVALID.unless(
            (libc::SHUT_RD..=libc::SHUT_RDWR).contains(&how),
            "there is no such direction",
        )?;
        let mut state = socket.look(None);
        if let Phase::Listening(_) = state.phase {
            state.phase = Phase::Failed;
        } else {
            let connection = state.connection()?;
            match how {
                libc::SHUT_WR => connection.stream.shut_down(),
                libc::SHUT_RDWR => connection.stream.disconnect(),
                _ => {}
            }
            connection.send_controls();
            state.has_stopped_reading |= how != libc::SHUT_WR;
        }
        state.sleepers.wake_others();
        Ok(())
    })
}

/// Returns when the peer's device has all that was written, or when `SO_LINGER`'s time is up.
#[unsafe(no_mangle)]
pub extern "C" fn rclose(number: c_int) -> c_int {
    minus_one_or_zero(|| {
        let descriptor = Service::running().and_then(|service| service.withdraw(number));
        let Descriptor::Socket(socket) = descriptor.ok_or_else(not_ours)? else { return Ok(()) };
        let linger = socket.lock().options.linger;
        let drain = || {
            wait("rclose", linger, OnSignal::Fail, |sleep| {
                let mut state = socket.look(sleep);
                let Phase::Connected(connection) = &mut state.phase else { return Ok(Some(())) };
                connection.stream.disconnect();
                connection.send_controls();
                Ok(connection.is_drained().then_some(()))
            })
        };
        while linger != Some(Duration::ZERO) && drain() == Err(Errno::INTERRUPTED) {}
        socket.close();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rgetpeername(
    number: c_int,
    address: *mut sockaddr,
    length: *mut socklen_t,
) -> c_int {
    // SAFETY: the caller's length is that of its address.
    minus_one_or_zero(|| unsafe { give_address(socket_of(number)?.peer()?, address, length) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rgetsockname(
    number: c_int,
    address: *mut sockaddr,
    length: *mut socklen_t,
) -> c_int {
    minus_one_or_zero(|| {
        let socket = socket_of(number)?;
        let unbound = if socket.is_ipv6 {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        };
        // SAFETY: the caller's length is that of its address.
        unsafe {
            give_address(
                socket.shown(socket.id.addresses()?.local.unwrap_or(unbound)),
                address,
                length,
            )
        }
    })
}

/// C's is variadic, which passes integers in the same way on both of our processors.
#[unsafe(no_mangle)]
pub extern "C" fn rfcntl(number: c_int, command: c_int, argument: c_long) -> c_int {
    value_or(-1, || {
        let socket = socket_of(number)?;
        let options = &mut socket.lock().options;
        match command {
            libc::F_GETFL => {
                return Ok(libc::O_RDWR | if options.is_nonblocking { libc::O_NONBLOCK } else { 0 });
            }
            libc::F_GETFD => return Ok(options.closes_on_exec.into()),
            libc::F_SETFL => options.is_nonblocking = argument as c_int & libc::O_NONBLOCK != 0,
            libc::F_SETFD => options.closes_on_exec = argument as c_int & libc::FD_CLOEXEC != 0,
            _ => {
                return Err(Errno::UNSUPPORTED.because("only a socket's flags can be read and set"));
            }
        }
        Ok(0)
    })
}
