//! Finding a system device, and asking what it can do.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::slice;
use std::sync::Arc;

use softrdma_device::wire::{Gid, PathMtu};
use softrdma_verbs_sys::*;

use super::System;
use super::library::{Owned, Verbs, succeeded};
use super::queues::create_qp;
use crate::backend::{Adapter, Description};
use crate::{Device, Error, ErrorKind, Limits, Result};

/// Address handles name a GID by one byte.
const MAX_GIDS: c_int = 256;
const USUAL_SGES: usize = 4;
const RXE_VENDOR: u32 = 0xff_ffff;

/// # Safety
/// `device` must be in a list that is not yet freed, or be open.
pub unsafe fn name_of(verbs: &Verbs, device: *mut ibv_device) -> String {
    // SAFETY: the device is listed or open, and its name is part of it.
    unsafe { CStr::from_ptr((verbs.ibv_get_device_name)(device)) }.to_string_lossy().into_owned()
}

/// Lends `work` the devices, by name.
fn with_devices<T>(work: impl FnOnce(&[(String, *mut ibv_device)]) -> T) -> Result<T> {
    let (verbs, mut count) = (Verbs::get()?, 0);
    // SAFETY: the list is new and holds `count` devices, and it is freed only after `work`.
    unsafe {
        let list = (verbs.ibv_get_device_list)(&mut count);
        // Null means that the kernel has no RDMA support.
        let Ok(list) = Owned::new("list devices", list, verbs.ibv_free_device_list) else {
            return Ok(work(&[]));
        };
        let devices = slice::from_raw_parts(list.get(), count as usize).iter();
        Ok(work(&devices.map(|&device| (name_of(verbs, device), device)).collect::<Vec<_>>()))
    }
}

pub fn names() -> Result<Vec<String>> {
    with_devices(|devices| devices.iter().map(|(name, _)| name.clone()).collect())
}

pub fn open(name: &str) -> Result<Device> {
    let missing = |why: &dyn std::fmt::Display| {
        Error::new(ErrorKind::NoDevice, format!("there is no device {name:?}: {why}"))
    };
    let verbs = Verbs::get().map_err(|error| missing(&error))?;
    let context = with_devices(|devices| {
        let Some(&(_, device)) = devices.iter().find(|(found, _)| found == name) else {
            let names: Vec<_> = devices.iter().map(|(name, _)| name).collect();
            return Err(missing(&format!(
                "{} is built in, and the system has {names:?}",
                crate::DeviceOptions::new().built_in_names().join(" or ")
            )));
        };
        // SAFETY: the device is in a live list, and the context is new.
        unsafe {
            if (*device).transport_type != IBV_TRANSPORT_IB {
                let message = format!("{name} is neither an InfiniBand nor a RoCE device");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            Owned::new("open the device", (verbs.ibv_open_device)(device), verbs.ibv_close_device)
        }
    })??;
    // SAFETY: the domain is new, and is dropped before the context, both here and in `System`.
    let domain = unsafe {
        let domain = (verbs.ibv_alloc_pd)(context.get());
        Owned::new("make a protection domain", domain, verbs.ibv_dealloc_pd)
    }?;
    let mut system =
        System { name: name.to_owned(), is_rxe: false, verbs, gids: Vec::new(), domain, context };
    let description = system.discover()?;
    Ok(Device::new(Arc::new(system), description))
}

impl System {
    fn discover(&mut self) -> Result<Description> {
        let mut device = ibv_device_attr::default();
        // SAFETY: the context is open.
        let code = unsafe { (self.verbs.ibv_query_device)(self.context.get(), &mut device) };
        succeeded("query the device", code)?;
        self.is_rxe = device.vendor_id == RXE_VENDOR;
        let mut ports = Vec::new();
        for number in 1..=device.phys_port_cnt {
            let mut port = ibv_port_attr::default();
            // SAFETY: the context is open, and the structure is at least as long as this call's.
            let code =
                unsafe { (self.verbs.ibv_query_port)(self.context.get(), number, &mut port) };
            succeeded("query a port", code)?;
            if port.state == IBV_PORT_ACTIVE {
                self.read_gids(number, port.gid_tbl_len);
                ports.push(port);
            }
        }
        let ip = |entry: &ibv_gid_entry| Gid(entry.gid.raw).ip();
        self.gids.sort_by_key(|entry| match ip(entry) {
            std::net::IpAddr::V4(_) => 0,
            std::net::IpAddr::V6(ip) => 1 + u8::from(ip.is_unicast_link_local()),
        });
        let mut limits = limits(&device, &ports).ok_or_else(|| {
            Error::new(ErrorKind::NoDevice, format!("{} has no active port", self.name))
        })?;
        // Broadcom's driver has the flags, and its library no windows.
        limits.invalidation = limits.invalidation && self.has_windows();
        limits.queue_depth = self.deepest_queues(&limits)?;
        Ok(Description {
            name: self.name.clone(),
            limits,
            addresses: self.gids.iter().map(ip).collect(),
        })
    }

    fn has_windows(&self) -> bool {
        // SAFETY: the window is new.
        self.create_window().and_then(|window| unsafe { self.destroy_window(window) }).is_ok()
    }

    /// mlx5 counts its limit in blocks of 64 bytes, of which a request takes several.
    fn deepest_queues(&self, limits: &Limits) -> Result<usize> {
        // SAFETY: the context is open, and outlives the queue.
        let cq = unsafe {
            let cq = (self.verbs.ibv_create_cq)(self.context.get(), 1, null_mut(), null_mut(), 0);
            Owned::new("make a completion queue", cq, self.verbs.ibv_destroy_cq)
        }?;
        let sges = limits.sges.min(USUAL_SGES) as u32;
        let fits = |depth: &usize| {
            let cap = ibv_qp_cap {
                max_send_wr: *depth as u32,
                max_recv_wr: 1,
                max_send_sge: sges,
                max_recv_sge: 1,
                max_inline_data: 0,
            };
            create_qp(self, &cq, IBV_QPT_RC, cap).is_ok()
        };
        let mut depths = std::iter::successors(Some(limits.queue_depth), |depth| Some(depth / 2))
            .take_while(|depth| *depth > 0);
        Ok(depths.find(fits).unwrap_or(limits.queue_depth))
    }

    fn read_gids(&mut self, port: u8, count: c_int) {
        let (context, size) = (self.context.get(), size_of::<ibv_gid_entry>());
        for index in 0..count.min(MAX_GIDS).cast_unsigned() {
            let mut entry = ibv_gid_entry::default();
            // SAFETY: the context is open, and the entry has the size given. An empty one is an error.
            let code = unsafe {
                (self.verbs._ibv_query_gid_ex)(context, port.into(), index, &mut entry, 0, size)
            };
            if code == 0 && entry.gid_type == IBV_GID_TYPE_ROCE_V2 {
                self.gids.push(entry);
            }
        }
    }
}

fn limits(device: &ibv_device_attr, ports: &[ibv_port_attr]) -> Option<Limits> {
    let count = |value: c_int| value.max(1) as usize;
    let depth = |value: c_int| value.clamp(0, u8::MAX.into()) as u8;
    let has = |flags: u32| device.device_cap_flags & flags != 0;
    let mtu = |port: &ibv_port_attr| PathMtu::from_code(port.active_mtu as u8);
    Some(Limits {
        queue_depth: count(device.max_qp_wr.min(device.max_cqe / 2)),
        sges: count(device.max_sge),
        read_sges: count(device.max_sge_rd.min(device.max_sge)),
        read_depth: depth(device.max_qp_init_rd_atom),
        served_read_depth: depth(device.max_qp_rd_atom),
        message_length: ports.iter().map(|port| port.max_msg_sz as usize).min()?,
        datagram_length: ports.iter().filter_map(mtu).min()?.bytes() as usize,
        atomics: device.atomic_cap != IBV_ATOMIC_NONE,
        invalidation: has(IBV_DEVICE_MEM_WINDOW_TYPE_2B) && has(IBV_DEVICE_MEM_MGT_EXTENSIONS),
    })
}
