//! A socket's flags and options.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::time::Duration;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET, socklen_t, timeval};
use softrdma_device::cm::IdOption;
use softrdma_rsocket::Sizes;

use super::service::socket_of;
use super::socket::{Phase, Socket};
use crate::entry::*;

const SOL_RDMA: c_int = 0x10000;
const RDMA_SQSIZE: c_int = 0;
const RDMA_RQSIZE: c_int = 1;
const RDMA_INLINE: c_int = 2;
const RDMA_IOMAPSIZE: c_int = 3;

/// Those of Linux's `tcp_info`, which starts with the state.
const TCP_INFO_LENGTH: usize = 104;
const TCP_ESTABLISHED: u8 = 1;
const TCP_CLOSE: u8 = 7;
const TCP_LISTEN: u8 = 10;
const CONGESTION_CONTROL: &[u8] = b"cubic\0";
/// Before there is a path.
const USUAL_SEGMENT: c_int = 2048;

type Name = (c_int, c_int);

/// Numbers that are kept as they are given, with their first values. Only the id acts on any of them.
const KEPT: [(Name, c_int); 10] = [
    ((SOL_SOCKET, libc::SO_REUSEADDR), 0),
    ((SOL_SOCKET, libc::SO_KEEPALIVE), 0),
    ((SOL_SOCKET, libc::SO_OOBINLINE), 0),
    ((IPPROTO_IP, libc::IP_TOS), 0),
    ((IPPROTO_IPV6, libc::IPV6_V6ONLY), 0),
    ((IPPROTO_TCP, libc::TCP_NODELAY), 0),
    ((IPPROTO_TCP, libc::TCP_KEEPIDLE), 7200),
    ((IPPROTO_TCP, libc::TCP_KEEPINTVL), 75),
    ((IPPROTO_TCP, libc::TCP_KEEPCNT), 9),
    ((SOL_RDMA, RDMA_INLINE), 64),
];

#[derive(Clone)]
pub struct Options {
    pub is_nonblocking: bool,
    /// An rsocket never outlives `exec`, whatever this says.
    pub closes_on_exec: bool,
    pub sizes: Sizes,
    pub linger: Option<Duration>,
    /// By `SO_RCVTIMEO` and `SO_SNDTIMEO`. Zero is for ever.
    timeouts: BTreeMap<c_int, Duration>,
    kept: BTreeMap<Name, c_int>,
}

impl Options {
    pub fn new(is_nonblocking: bool, closes_on_exec: bool) -> Self {
        Self {
            is_nonblocking,
            closes_on_exec,
            sizes: Sizes::default(),
            linger: None,
            timeouts: BTreeMap::new(),
            kept: KEPT.into(),
        }
    }

    /// For a connection that this listener accepts.
    pub fn inherited(&self) -> Self {
        Self { is_nonblocking: false, closes_on_exec: false, ..self.clone() }
    }

    /// How long a call with these flags may wait. `timeout` names the option that bounds it.
    pub fn patience(&self, timeout: c_int, flags: c_int) -> Option<Duration> {
        if self.is_nonblocking || flags & libc::MSG_DONTWAIT != 0 {
            return Some(Duration::ZERO);
        }
        self.timeouts.get(&timeout).copied().filter(|timeout| !timeout.is_zero())
    }

    fn size(&mut self, name: Name) -> Option<&mut u32> {
        Some(match name {
            (SOL_SOCKET, libc::SO_SNDBUF) => &mut self.sizes.send_buffer,
            (SOL_SOCKET, libc::SO_RCVBUF) => &mut self.sizes.receive_buffer,
            (SOL_RDMA, RDMA_SQSIZE) => &mut self.sizes.send_queue,
            (SOL_RDMA, RDMA_RQSIZE) => &mut self.sizes.receive_queue,
            (SOL_RDMA, RDMA_IOMAPSIZE) => &mut self.sizes.mappings,
            _ => return None,
        })
    }
}

/// The first `N` numbers of an option's value, each of `SIZE` bytes.
fn fields<const SIZE: usize, const N: usize>(value: &[u8]) -> Result<[[u8; SIZE]; N]> {
    value
        .as_chunks()
        .0
        .first_chunk()
        .copied()
        .ok_or_else(|| Errno::INVALID.because("the value is too short"))
}

fn no_such_option() -> Errno {
    Errno(libc::ENOPROTOOPT).because("an rsocket has no such option")
}

impl Socket {
    fn set_option(&self, name: Name, value: &[u8]) -> Result<()> {
        let state = &mut *self.lock();
        let (options, is_unused) =
            (&mut state.options, matches!(state.phase, Phase::Idle | Phase::Listening(_)));
        let number = || fields(value).map(|[bytes]| c_int::from_ne_bytes(bytes));
        match name {
            (SOL_SOCKET, libc::SO_LINGER) => {
                let [is_on, seconds] = fields(value)?.map(c_int::from_ne_bytes);
                options.linger =
                    (is_on != 0).then(|| Duration::from_secs(seconds.cast_unsigned().into()));
            }
            (SOL_SOCKET, option @ (libc::SO_RCVTIMEO | libc::SO_SNDTIMEO)) => {
                let [seconds, microseconds] = fields(value)?.map(i64::from_ne_bytes);
                let time = Duration::from_secs(seconds.try_into()?)
                    .saturating_add(Duration::from_micros(microseconds.try_into()?));
                options.timeouts.insert(option, time);
            }
            // The device chooses these.
            (IPPROTO_TCP, libc::TCP_MAXSEG | libc::TCP_CONGESTION) => {}
            (SOL_RDMA, _) if !is_unused => {
                return Err(Errno::INVALID.because("the queues have been made"));
            }
            _ if let Some(size) = options.size(name) => {
                // As Linux does, a buffer gets twice what is asked for.
                let factor = if name.0 == SOL_SOCKET { 2 } else { 1 };
                if is_unused {
                    *size = number()?.max(0).cast_unsigned() * factor;
                    options.sizes = options.sizes.fitted(u32::MAX);
                }
            }
            _ => {
                let (kept, number) =
                    (options.kept.get_mut(&name).ok_or_else(no_such_option)?, number()?);
                let for_id = match name {
                    (SOL_SOCKET, libc::SO_REUSEADDR) => Some(IdOption::ReuseAddress(number != 0)),
                    (IPPROTO_IPV6, _) => Some(IdOption::OneFamily(number != 0)),
                    (IPPROTO_IP, _) => Some(IdOption::TrafficClass(number as u8)),
                    _ => None,
                };
                // Once the id is in use, they change nothing for a TCP socket either.
                let _ = for_id.map(|option| self.id.set_option(option));
                *kept = number;
            }
        }
        Ok(())
    }

    fn option(&self, name: Name) -> Result<Vec<u8>> {
        let state = &mut *self.look(None);
        let options = &mut state.options;
        let number: c_int = match name {
            (SOL_SOCKET, libc::SO_ERROR) => state.error.take().unwrap_or(0),
            (SOL_SOCKET, libc::SO_TYPE) => libc::SOCK_STREAM,
            (SOL_SOCKET, libc::SO_PROTOCOL) => IPPROTO_TCP,
            (SOL_SOCKET, libc::SO_DOMAIN) => {
                if self.is_ipv6 {
                    libc::AF_INET6
                } else {
                    libc::AF_INET
                }
            }
            (SOL_SOCKET, libc::SO_ACCEPTCONN) => matches!(state.phase, Phase::Listening(_)).into(),
            (SOL_SOCKET, libc::SO_LINGER) => {
                let linger = [
                    options.linger.is_some().into(),
                    options.linger.unwrap_or_default().as_secs() as c_int,
                ];
                return Ok(linger.map(c_int::to_ne_bytes).concat());
            }
            (SOL_SOCKET, option @ (libc::SO_RCVTIMEO | libc::SO_SNDTIMEO)) => {
                const { assert!(size_of::<timeval>() == 16) };
                let time = options.timeouts.get(&option).copied().unwrap_or_default();
                return Ok([time.as_secs(), time.subsec_micros().into()]
                    .map(u64::to_ne_bytes)
                    .concat());
            }
            (IPPROTO_TCP, libc::TCP_MAXSEG) => self
                .id
                .addresses()?
                .path
                .map_or(USUAL_SEGMENT, |path| path.mtu.bytes().cast_signed()),
            (IPPROTO_TCP, libc::TCP_CONGESTION) => return Ok(CONGESTION_CONTROL.into()),
            (IPPROTO_TCP, libc::TCP_INFO) => {
                let mut information = vec![0; TCP_INFO_LENGTH];
                information[0] = match &state.phase {
                    Phase::Connected(connection) if !connection.is_broken => TCP_ESTABLISHED,
                    Phase::Listening(_) => TCP_LISTEN,
                    _ => TCP_CLOSE,
                };
                return Ok(information);
            }
            _ if let Some(size) = options.size(name) => size.cast_signed(),
            _ => *options.kept.get(&name).ok_or_else(no_such_option)?,
        };
        Ok(number.to_ne_bytes().into())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsetsockopt(
    number: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    length: socklen_t,
) -> c_int {
    minus_one_or_zero(|| {
        // SAFETY: the caller's value is null or has that length.
        let value = unsafe { array(value.cast(), length) }
            .ok_or_else(|| Errno(libc::EFAULT).because(NULL))?;
        socket_of(number)?.set_option((level, name), value)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rgetsockopt(
    number: c_int,
    level: c_int,
    name: c_int,
    into: *mut c_void,
    length: *mut socklen_t,
) -> c_int {
    // SAFETY: the caller's length is null or that of its place, and no more is copied.
    minus_one_or_zero(|| unsafe {
        Errno(libc::EFAULT).unless(!into.is_null() && !length.is_null(), NULL)?;
        let value = socket_of(number)?.option((level, name))?;
        *length = (*length).min(value.len() as socklen_t);
        into.cast::<u8>().copy_from_nonoverlapping(value.as_ptr(), *length as usize);
        Ok(())
    })
}
