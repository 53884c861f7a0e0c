//! Memory regions.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;

use softrdma_device::{Device, Prefetch};
use softrdma_os::lock;
use softrdma_transport::{Access, Region};
use softrdma_wire::Key;

use super::object::{Held, Object, Resource};
use super::*;
use crate::entry::*;
use crate::memory_calls;
use crate::sys::*;

struct MemoryRegion {
    key: Key,
    registered: Mutex<(Region, Held<Domain>)>,
    device_memory: Option<Held<DeviceMemory>>,
}

impl Resource for MemoryRegion {
    type C = ibv_mr;
    type Extended = ibv_mr;
    const NOUN: &'static str = "memory region";

    fn release(&self, device: &Device) -> Result<()> {
        Ok(device.deregister(self.key)?)
    }
}

/// Drops the flags that are only hints, and refuses unknown ones.
pub(super) fn access_of(flags: u32) -> Result<Access> {
    Access::from_bits(flags & !(IBV_ACCESS_OPTIONAL_RANGE | IBV_ACCESS_HUGETLB))
        .ok_or_else(|| Errno::INVALID.because("an access flag is not supported"))
}

fn region_access(flags: u32) -> Result<Access> {
    Ok(access_of(flags)? | (Access::from_bits_truncate(flags) & Access::RELAXED_ORDERING))
}

fn first_iova(iova: u64, access: Access) -> u64 {
    if access.contains(Access::ZERO_BASED) { 0 } else { iova }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: `pd` is null or live, and the program lends the range to the device.
    unsafe { ibv_reg_mr_iova2(pd, addr, length, addr as u64, access) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_reg_mr_iova(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: `pd` is null or live, and the program lends the range to the device.
    unsafe { ibv_reg_mr_iova2(pd, addr, length, iova, access) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: `pd` is null or live, and the program lends the range to the device.
    null_or(|| unsafe { register(pd, addr, length, iova, access) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_reg_mr_ex(
    pd: *mut ibv_pd,
    given: *const ibv_mr_init_attr,
) -> *mut ibv_mr {
    const KNOWN: u64 = IBV_REG_MR_MASK_IOVA | IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_BUF;
    // SAFETY: the caller gives a live domain, and the fields that `comp_mask` names.
    null_or(|| unsafe {
        Errno::INVALID.unless(!given.is_null(), NULL)?;
        let has = |field| (*given).comp_mask & field != 0;
        Errno::INVALID.unless(
            has(IBV_REG_MR_MASK_ADDR) != has(IBV_REG_MR_MASK_FD),
            "comp_mask must name either an address or a descriptor",
        )?;
        Errno::UNSUPPORTED.unless(!has(!KNOWN), "there are no dma-bufs or DMA handles")?;
        let (addr, length) = ((*given).addr, (*given).length);
        if has(IBV_REG_MR_MASK_BUF) {
            buffer::check_range((*given).buf.cast(), pd, addr, length)?;
        }
        register(
            pd,
            addr,
            length,
            if has(IBV_REG_MR_MASK_IOVA) { (*given).iova } else { addr as u64 },
            (*given).access,
        )
    })
}

/// # Safety
/// `pd` is null or live, and the device may use the memory until it is deregistered.
pub(super) unsafe fn register(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> Result<*mut ibv_mr> {
    // SAFETY: `pd` is null or live, and the device may use the memory until it is deregistered.
    unsafe { register_in(None, pd, addr, length, iova, access) }
}

/// # Safety
/// As for [`register`].
pub(super) unsafe fn register_in(
    device_memory: Option<Held<DeviceMemory>>,
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> Result<*mut ibv_mr> {
    // SAFETY: `pd` is null or live.
    let domain = unsafe { Domain::hold(pd) }?;
    let access = region_access(access)?;
    let (address, iova) = (addr as u64, first_iova(iova, access));
    let region = Region { domain: domain.id, address, length: length as u64, iova, access };
    let owner = domain.context();
    Object::create(owner, |serial| {
        // SAFETY: the program lends the range, and the device is told if any of it goes.
        let key = unsafe { owner.device().register(region, memory_calls::watch(&region)) }?;
        let (context, handle) = (owner.as_c(), serial.handle());
        let addr = if device_memory.is_some() { std::ptr::null_mut() } else { addr };
        let c = ibv_mr { context, pd, addr, length, handle, lkey: key.0, rkey: key.0 };
        Ok((
            c,
            MemoryRegion { key, registered: Mutex::new((region, domain.clone())), device_memory },
        ))
    })
}

/// A failure always leaves the region as it was, which is what `IBV_REREG_MR_ERR_INPUT` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_rereg_mr(
    mr: *mut ibv_mr,
    flags: c_int,
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> c_int {
    value_or(IBV_REREG_MR_ERR_INPUT, || {
        Errno::INVALID.unless(
            flags != 0 && flags & !IBV_REREG_MR_FLAGS_SUPPORTED == 0,
            "flags is zero, or has an unknown bit",
        )?;
        // SAFETY: `mr` is null or live.
        let object = unsafe { Object::<MemoryRegion>::from_c(mr) }?;
        let is_set = |flag| flags & flag != 0;
        Errno::INVALID.unless(object.device_memory.is_none(), "the region is in device memory")?;
        Errno::INVALID.unless(
            !is_set(IBV_REREG_MR_CHANGE_TRANSLATION) || !addr.is_null() && length > 0,
            "the new range is null or empty",
        )?;
        Errno::INVALID.unless(
            is_set(IBV_REREG_MR_CHANGE_ACCESS) || access == 0,
            "access flags are given without IBV_REREG_MR_CHANGE_ACCESS",
        )?;
        let mut registered = lock(&object.registered);
        let (mut region, mut domain) = registered.clone();
        if is_set(IBV_REREG_MR_CHANGE_PD) {
            // SAFETY: `pd` is null or live.
            domain = unsafe { Object::hold(pd, object.context()) }?;
            region.domain = domain.id;
        }
        if is_set(IBV_REREG_MR_CHANGE_ACCESS) {
            region.access = region_access(access)?;
        }
        if is_set(IBV_REREG_MR_CHANGE_TRANSLATION) {
            (region.address, region.iova, region.length) =
                (addr as u64, addr as u64, length as u64);
        }
        region.iova = first_iova(region.iova, region.access);
        // SAFETY: the program lends the new range to the device. `mr` is live, and the lock keeps
        // other writers out.
        unsafe {
            object.device().reregister(object.key, region, memory_calls::watch(&region))?;
            (*mr).pd = domain.as_c();
            ((*mr).addr, (*mr).length) = (region.address as *mut c_void, region.length as usize);
        }
        *registered = (region, domain);
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
    // SAFETY: `mr` is null or live, and the program gives it up.
    unsafe { Object::<MemoryRegion>::destroy(mr, "ibv_dereg_mr") }
}

pub unsafe extern "C" fn advise_mr(
    pd: *mut ibv_pd,
    advice: u32,
    flags: u32,
    list: *mut ibv_sge,
    count: u32,
) -> c_int {
    errno_or_zero(|| {
        // SAFETY: `pd` is null or live, and `list` is null or has `count` elements.
        let (domain, list) = unsafe { (Object::<Domain>::from_c(pd)?, array(list, count)) };
        Errno::INVALID
            .unless(flags & !IBV_ADVISE_MR_FLAG_FLUSH == 0, "flags has an unknown bit")?;
        let how = match advice {
            IBV_ADVISE_MR_ADVICE_PREFETCH => Prefetch::ForReading,
            IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE => Prefetch::ForWriting,
            IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT => Prefetch::PresentPages,
            _ => return Err(Errno::UNSUPPORTED.because("there is no such advice")),
        };
        Ok(domain.device().prefetch(
            domain.id,
            list.ok_or_else(|| Errno::INVALID.because("the list is not valid"))?,
            how,
        )?)
    })
}
