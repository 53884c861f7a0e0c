//! C's socket addresses, to and from Rust's.

use std::mem;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};

use libc::{
    AF_IB, AF_INET, AF_INET6, in_addr, in6_addr, sockaddr, sockaddr_in, sockaddr_in6,
    sockaddr_storage,
};

use crate::entry::*;

/// # Safety
/// `address` is null, or valid to read as what its family says.
pub unsafe fn read(address: *const sockaddr) -> Result<SocketAddr> {
    Errno::INVALID.unless(!address.is_null(), "the address is null")?;
    // SAFETY: `address` is not null, and is as long as its family demands.
    unsafe {
        match address.cast::<libc::sa_family_t>().read_unaligned().into() {
            AF_INET => {
                let sockaddr_in { sin_addr, sin_port, .. } =
                    address.cast::<sockaddr_in>().read_unaligned();
                Ok((Ipv4Addr::from(sin_addr.s_addr.to_ne_bytes()), u16::from_be(sin_port)).into())
            }
            AF_INET6 => {
                let c = address.cast::<sockaddr_in6>().read_unaligned();
                let port = u16::from_be(c.sin6_port);
                Ok(SocketAddrV6::new(c.sin6_addr.s6_addr.into(), port, 0, c.sin6_scope_id).into())
            }
            AF_IB => Err(Errno(libc::EAFNOSUPPORT).because("AF_IB addresses are not supported")),
            _ => Err(Errno::INVALID.because("the address is neither IPv4 nor IPv6")),
        }
    }
}

/// All zeroes for `None`.
pub fn storage(address: Option<SocketAddr>) -> sockaddr_storage {
    // SAFETY: zeroes are valid for it, and it has the size and alignment for any family.
    unsafe {
        let mut storage: sockaddr_storage = mem::zeroed();
        let place = &raw mut storage;
        match address {
            Some(SocketAddr::V4(address)) => place.cast::<sockaddr_in>().write(sockaddr_in {
                sin_family: AF_INET as _,
                sin_port: address.port().to_be(),
                sin_addr: in_addr { s_addr: u32::from_ne_bytes(address.ip().octets()) },
                sin_zero: [0; 8],
            }),
            Some(SocketAddr::V6(address)) => place.cast::<sockaddr_in6>().write(sockaddr_in6 {
                sin6_family: AF_INET6 as _,
                sin6_port: address.port().to_be(),
                sin6_flowinfo: 0,
                sin6_addr: in6_addr { s6_addr: address.ip().octets() },
                sin6_scope_id: address.scope_id(),
            }),
            None => {}
        }
        storage
    }
}
