//! Names to addresses. Results are in `malloc`'s memory, since programs add to them and free parts.

use std::ffi::{c_char, c_int};
use std::{mem, ptr};

use libc::{IPPROTO_TCP, IPPROTO_UDP, SOCK_DGRAM, SOCK_STREAM, addrinfo, sockaddr, socklen_t};

use super::event::completing;
use super::handle::with_id;
use super::sys::*;
use crate::entry::*;
use crate::sys::*;

/// Owns a result.
pub struct AddressInfo(*mut rdma_addrinfo);

impl AddressInfo {
    fn into_raw(self) -> *mut rdma_addrinfo {
        mem::ManuallyDrop::new(self).0
    }
}

impl Drop for AddressInfo {
    fn drop(&mut self) {
        // SAFETY: `self` owns it.
        unsafe { rdma_freeaddrinfo(self.0) };
    }
}

/// # Safety
/// `source` has `length` bytes.
unsafe fn duplicate<T>(source: *const T, length: usize) -> Result<*mut T> {
    // SAFETY: `source` has `length` bytes, and so has the new block.
    unsafe {
        let copy = libc::malloc(length);
        Errno::NO_MEMORY.unless(!copy.is_null(), "there is no memory for the result")?;
        Ok(libc::memcpy(copy, source.cast(), length).cast())
    }
}

/// The inner error is `getaddrinfo`'s.
///
/// # Safety
/// The arguments are as for [`rdma_getaddrinfo`].
unsafe fn look_up(
    node: *const c_char,
    service: *const c_char,
    hints: *const rdma_addrinfo,
) -> Result<std::result::Result<AddressInfo, c_int>> {
    let named = !node.is_null() || !service.is_null();
    Errno::INVALID.unless(named || !hints.is_null(), "there is no node, service or hint")?;
    // SAFETY: `hints` is null or readable.
    let hints = unsafe { hints.as_ref() }.copied().unwrap_or_default();
    Errno::UNSUPPORTED
        .unless(hints.ai_flags & RAI_SA == 0, "there is no subnet administrator to ask")?;
    if !named {
        let destination = (hints.ai_dst_addr, hints.ai_dst_len);
        // SAFETY: each address in the hints is null, or as long as they say.
        return unsafe { assemble(&hints, (hints.ai_src_addr, hints.ai_src_len), destination) }
            .map(Ok);
    }
    let mut list = ptr::null_mut();
    // SAFETY: `node` and `service` are null or C strings, and success gives a list with at least
    // one address.
    unsafe {
        match libc::getaddrinfo(node, service, &socket_hints(&hints), &raw mut list) {
            0 => {}
            failure => return Ok(Err(failure)),
        }
        let info = from_socket_info(&hints, &*list);
        libc::freeaddrinfo(list);
        info.map(Ok)
    }
}

fn socket_hints(hints: &rdma_addrinfo) -> addrinfo {
    let flag = |ours, theirs| if hints.ai_flags & ours != 0 { theirs } else { 0 };
    addrinfo {
        ai_flags: flag(RAI_PASSIVE, libc::AI_PASSIVE) | flag(RAI_NUMERICHOST, libc::AI_NUMERICHOST),
        ai_family: hints.ai_family,
        ai_socktype: match hints.ai_qp_type {
            0 => 0,
            IBV_QPT_UD => SOCK_DGRAM,
            _ => SOCK_STREAM,
        },
        ai_protocol: match hints.ai_port_space {
            RDMA_PS_TCP => IPPROTO_TCP,
            RDMA_PS_UDP | RDMA_PS_IPOIB => IPPROTO_UDP,
            _ => 0,
        },
        ai_addrlen: 0,
        ai_addr: ptr::null_mut(),
        ai_canonname: ptr::null_mut(),
        ai_next: ptr::null_mut(),
    }
}

/// # Safety
/// The addresses of both are null or valid.
unsafe fn from_socket_info(hints: &rdma_addrinfo, found: &addrinfo) -> Result<AddressInfo> {
    let (qp_type, space) = match found.ai_socktype {
        SOCK_DGRAM => (IBV_QPT_UD, RDMA_PS_UDP),
        _ => (IBV_QPT_RC, RDMA_PS_TCP),
    };
    let hinted_or = |hint, usual| if hint == 0 { usual } else { hint };
    let kind = rdma_addrinfo {
        ai_flags: hints.ai_flags & RAI_PASSIVE,
        ai_family: found.ai_family,
        ai_qp_type: hinted_or(hints.ai_qp_type, qp_type),
        ai_port_space: hinted_or(hints.ai_port_space, space),
        ..Default::default()
    };
    let address = (found.ai_addr, found.ai_addrlen);
    // SAFETY: each address in the hints is null, or as long as they say.
    unsafe {
        match kind.ai_flags {
            RAI_PASSIVE => assemble(&kind, address, (ptr::null_mut(), 0)),
            _ => assemble(&kind, (hints.ai_src_addr, hints.ai_src_len), address),
        }
    }
}

type Address = (*mut sockaddr, socklen_t);

/// A result with the flags, family, type and port space of `kind`, and copies of the addresses.
///
/// # Safety
/// Each address is null or has its length.
unsafe fn assemble(
    kind: &rdma_addrinfo,
    source: Address,
    destination: Address,
) -> Result<AddressInfo> {
    let rdma_addrinfo { ai_flags, ai_family, ai_qp_type, ai_port_space, .. } = *kind;
    let blank =
        rdma_addrinfo { ai_flags, ai_family, ai_qp_type, ai_port_space, ..Default::default() };
    // SAFETY: each address is null or has its length, and `info` is a fresh copy of a whole
    // structure.
    unsafe {
        let copy = |(address, length): Address| match length as usize {
            bytes if bytes > 0 && !address.is_null() => {
                duplicate(address, bytes).map(|copy| (copy, length))
            }
            _ => Ok((ptr::null_mut(), 0)),
        };
        let info = AddressInfo(duplicate(&raw const blank, size_of_val(&blank))?);
        ((*info.0).ai_src_addr, (*info.0).ai_src_len) = copy(source)?;
        ((*info.0).ai_dst_addr, (*info.0).ai_dst_len) = copy(destination)?;
        Ok(info)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: *const rdma_addrinfo,
    result: *mut *mut rdma_addrinfo,
) -> c_int {
    // SAFETY: the names are null or C strings, `hints` is null or readable, and `result` is checked.
    value_or(-1, || unsafe {
        Errno::INVALID.unless(!result.is_null(), NULL)?;
        match look_up(node, service, hints)? {
            Ok(info) => output(result, info.into_raw()).map(|()| 0),
            Err(failure) => Ok(failure),
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_freeaddrinfo(mut list: *mut rdma_addrinfo) {
    // SAFETY: the list is from `rdma_getaddrinfo`, so each entry and all that it points at came
    // from `malloc`.
    unsafe {
        while let Some(info) = list.as_ref().copied() {
            let names = [info.ai_src_canonname.cast(), info.ai_dst_canonname.cast()];
            let parts =
                [info.ai_src_addr.cast(), info.ai_dst_addr.cast(), info.ai_route, info.ai_connect];
            names.into_iter().chain(parts).chain([list.cast()]).for_each(|part| libc::free(part));
            list = info.ai_next;
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_resolve_addrinfo(
    id: *mut rdma_cm_id,
    node: *const c_char,
    service: *const c_char,
    hints: *const rdma_addrinfo,
) -> c_int {
    // SAFETY: `id` is null or live, the names are null or C strings, and `hints` is null or readable.
    unsafe {
        completing(id, |handle| {
            Errno::BUSY.unless(
                handle.notes().resolved.is_none(),
                "an earlier result has not been taken",
            )?;
            let info = look_up(node, service, hints)?
                .map_err(|_| Errno::NOT_FOUND.because("the name cannot be resolved"))?;
            handle.notes().resolved = Some(info);
            Ok(handle.id.post(RDMA_CM_EVENT_ADDRINFO_RESOLVED, 0, 0)?)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_query_addrinfo(
    id: *mut rdma_cm_id,
    result: *mut *mut rdma_addrinfo,
) -> c_int {
    // SAFETY: `id` is null or live, and `result` is null or writable.
    unsafe {
        with_id(id, |handle| {
            Errno::INVALID.unless(!result.is_null(), NULL)?;
            output(
                result,
                handle
                    .notes()
                    .resolved
                    .take()
                    .ok_or_else(|| Errno::NOT_FOUND.because("nothing has been resolved"))?
                    .into_raw(),
            )
        })
    }
}
