//! `sendmmsg` and `recvmmsg`, with the control messages for offload.

use std::ffi::c_int;
use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::{cmsghdr, iovec, mmsghdr, msghdr, sockaddr_in, sockaddr_in6};
use rustix::net::SocketAddrAny;
use rustix::net::addr::SocketAddrArg;

pub(super) const MAX_SENT: usize = 16;
const MAX_RECEIVED: usize = 8;
const DATAGRAM_ROOM: usize = 1 << 16;

/// A control message with one value of at most an `int`. All of ours are.
#[derive(Clone, Copy)]
#[repr(C)]
struct Control {
    header: cmsghdr,
    value: [u8; 4],
}

type Controls = [Control; 3];

const _: () = assert!(size_of::<Control>() == size_of::<cmsghdr>() + size_of::<usize>());

impl Control {
    fn set(&mut self, (level, kind): (c_int, c_int), value: &[u8]) {
        (self.header.cmsg_level, self.header.cmsg_type) = (level, kind);
        self.header.cmsg_len = (size_of::<cmsghdr>() + value.len()) as _;
        self.value[..value.len()].copy_from_slice(value);
    }
}

fn hop_limit_option(ipv4: bool) -> (c_int, c_int) {
    if ipv4 { (libc::SOL_IP, libc::IP_TTL) } else { (libc::SOL_IPV6, libc::IPV6_HOPLIMIT) }
}

fn traffic_class_option(ipv4: bool) -> (c_int, c_int) {
    if ipv4 { (libc::SOL_IP, libc::IP_TOS) } else { (libc::SOL_IPV6, libc::IPV6_TCLASS) }
}

/// One or more packets with one IP header.
pub(super) struct Datagram<B> {
    pub peer: SocketAddr,
    pub bytes: B,
    /// The length of each packet but the last.
    pub segment: usize,
    /// When sending, zero leaves it to the host.
    pub hop_limit: u8,
    pub traffic_class: u8,
}

/// What the kernel reads or writes for one datagram, apart from the bytes.
struct Parts<A> {
    address: A,
    vector: iovec,
    controls: Controls,
}

impl<A> Parts<A> {
    fn new(address: A, start: *mut u8, length: usize) -> Self {
        let vector = iovec { iov_base: start.cast(), iov_len: length };
        // SAFETY: all zeroes are valid for these C structures.
        Self { address, vector, controls: unsafe { zeroed() } }
    }

    fn header(&mut self, address: (*mut libc::c_void, u32), controls: usize) -> mmsghdr {
        // SAFETY: all zeroes are a valid `msghdr`.
        let mut header: msghdr = unsafe { zeroed() };
        (header.msg_name, header.msg_namelen) = address;
        (header.msg_iov, header.msg_iovlen) = (&raw mut self.vector, 1);
        header.msg_control = self.controls.as_mut_ptr().cast();
        header.msg_controllen = (controls * size_of::<Control>()) as _;
        mmsghdr { msg_hdr: header, msg_len: 0 }
    }
}

/// Sends up to [`MAX_SENT`] datagrams and returns how many. An error is the first one's.
pub(super) fn send<'a>(
    socket: BorrowedFd<'_>,
    datagrams: impl Iterator<Item = Datagram<&'a [u8]>>,
) -> io::Result<usize> {
    let mut parts = [const { MaybeUninit::<Parts<SocketAddrAny>>::uninit() }; MAX_SENT];
    let mut headers = [MaybeUninit::<mmsghdr>::uninit(); MAX_SENT];
    let mut count = 0;
    for ((parts, header), datagram) in parts.iter_mut().zip(&mut headers).zip(datagrams) {
        let Datagram { peer, bytes, segment, hop_limit, traffic_class } = datagram;
        let parts = parts.write(Parts::new(peer.as_any(), bytes.as_ptr().cast_mut(), bytes.len()));
        let mut controls = 0;
        let mut add = |option, value: &[u8]| {
            parts.controls[controls].set(option, value);
            controls += 1;
        };
        if segment < bytes.len() {
            add((libc::SOL_UDP, libc::UDP_SEGMENT), &(segment as u16).to_ne_bytes());
        }
        if hop_limit != 0 {
            add(hop_limit_option(peer.is_ipv4()), &c_int::from(hop_limit).to_ne_bytes());
        }
        if traffic_class != 0 {
            add(traffic_class_option(peer.is_ipv4()), &c_int::from(traffic_class).to_ne_bytes());
        }
        let address = (parts.address.as_mut_ptr().cast(), parts.address.addr_len());
        header.write(parts.header(address, controls));
        count += 1;
    }
    // SAFETY: `count` headers are filled, and what they point at outlives the call.
    check(unsafe {
        libc::syscall(libc::SYS_sendmmsg, socket.as_raw_fd(), headers.as_mut_ptr(), count, 0)
    })
}

/// Room for the datagrams of one call. An IPv4 address is the start of an IPv6 one's room.
pub(super) struct Inbox {
    bytes: Vec<u8>,
    parts: Vec<Parts<sockaddr_in6>>,
    headers: Vec<mmsghdr>,
}

// SAFETY: the pointers lead only into the inbox's own vectors, which never grow.
unsafe impl Send for Inbox {}

impl Inbox {
    pub fn new() -> Self {
        let mut bytes = vec![0; MAX_RECEIVED * DATAGRAM_ROOM];
        let start = bytes.as_mut_ptr();
        let room = |index: usize| start.wrapping_add(index * DATAGRAM_ROOM);
        // SAFETY: all zeroes are a valid address.
        let address = unsafe { zeroed() };
        let mut parts: Vec<_> = (0..MAX_RECEIVED)
            .map(|index| Parts::new(address, room(index), DATAGRAM_ROOM))
            .collect();
        let headers = parts.iter_mut().map(Parts::receiving_header).collect();
        Self { bytes, parts, headers }
    }

    /// Hands over the datagrams that are waiting, up to its room, and says how many there were.
    #[inline]
    pub fn receive(
        &mut self,
        socket: BorrowedFd<'_>,
        was_empty: bool,
        mut each: impl FnMut(Datagram<&mut [u8]>),
    ) -> usize {
        let (socket, headers) = (socket.as_raw_fd(), self.headers.as_mut_ptr());
        // What ends a silence seldom has company, and the look for a second would delay it.
        let most = if was_empty { 1 } else { MAX_RECEIVED };
        let no_timeout = std::ptr::null_mut::<libc::timespec>();
        // SAFETY: every header describes room in `self`.
        let count = check(unsafe {
            libc::syscall(libc::SYS_recvmmsg, socket, headers, most, libc::MSG_DONTWAIT, no_timeout)
        });
        let count = count.unwrap_or(0);
        let rooms =
            self.bytes.chunks_mut(DATAGRAM_ROOM).zip(&mut self.parts).zip(&mut self.headers);
        for ((bytes, parts), header) in rooms.take(count) {
            let controls = header.msg_hdr.msg_controllen.div_ceil(size_of::<Control>());
            each(parts.datagram(&mut bytes[..header.msg_len as usize], controls));
            *header = parts.receiving_header();
        }
        count
    }
}

impl Parts<sockaddr_in6> {
    fn receiving_header(&mut self) -> mmsghdr {
        let address = ((&raw mut self.address).cast(), size_of::<sockaddr_in6>() as u32);
        self.header(address, self.controls.len())
    }

    fn datagram<'a>(&self, bytes: &'a mut [u8], controls: usize) -> Datagram<&'a mut [u8]> {
        let ipv4 = c_int::from(self.address.sin6_family) == libc::AF_INET;
        let ip = if ipv4 {
            // SAFETY: the kernel wrote an IPv4 address, which is smaller and no more aligned.
            let address = unsafe { (&raw const self.address).cast::<sockaddr_in>().read() };
            IpAddr::from(address.sin_addr.s_addr.to_ne_bytes())
        } else {
            IpAddr::from(self.address.sin6_addr.s6_addr)
        };
        let peer = SocketAddr::new(ip, u16::from_be(self.address.sin6_port));
        let mut datagram =
            Datagram { peer, segment: bytes.len(), bytes, hop_limit: 0, traffic_class: 0 };
        for Control { header, value } in self.controls.iter().take(controls) {
            let number = c_int::from_ne_bytes(*value);
            match (header.cmsg_level, header.cmsg_type) {
                (libc::SOL_UDP, libc::UDP_GRO) => datagram.segment = number as usize,
                // The one option that comes as a byte.
                (libc::SOL_IP, libc::IP_TOS) => datagram.traffic_class = value[0],
                (libc::SOL_IPV6, libc::IPV6_TCLASS) => datagram.traffic_class = number as u8,
                option if option == hop_limit_option(ipv4) => datagram.hop_limit = number as u8,
                _ => {}
            }
        }
        datagram
    }
}

fn check(result: libc::c_long) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
