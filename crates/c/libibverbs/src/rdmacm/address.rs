//! Binding, listening and resolving, and the id's public record of the outcome.

use std::ffi::c_int;
use std::net::SocketAddr;

use libc::{sockaddr, sockaddr_storage};
use softrdma_device::Port;
use softrdma_device::cm::{Addresses, Path};
use softrdma_wire::{Gid, PartitionKey};

use super::event::completing;
use super::handle::{Handle, with_id};
use super::library::library;
use super::socket_address;
use super::sys::*;
use crate::entry::*;
use crate::sys::*;
use crate::verbs::{PORT, address_of, shared_context};

impl Handle {
    /// Copies what the id knows of its addresses to where C programs read it.
    pub fn show_addresses(&self) -> Result<()> {
        let Addresses { local, peer, path } = self.show_socket_addresses()?;
        if local.is_none_or(|local| local.ip().is_unspecified()) {
            return Ok(());
        }
        let gid = |address: Option<SocketAddr>| ibv_gid {
            raw: address.map(|it| Gid::from(it.ip())).unwrap_or_default().0,
        };
        set!(
            self.route.addr.ibaddr =
                rdma_ib_addr { sgid: gid(local), dgid: gid(peer), pkey: PartitionKey::DEFAULT.0 }
        );
        if get!(self.verbs).is_null() {
            set!(self.pd = library().domain(self.nic())?);
            set!(self.verbs = shared_context(self.nic())?.as_c());
            set!(self.port_num = PORT);
        }
        if let Some(path) = path {
            // SAFETY: the program finds the record through the fields that are set next.
            unsafe { self.path.get().write(path_record(path, &self.id.device().port())) };
            set!(self.route.path_rec = self.path.get());
            set!(self.route.num_paths = 1);
        }
        Ok(())
    }

    fn show_socket_addresses(&self) -> Result<Addresses> {
        let addresses = self.id.addresses()?;
        set!(self.route.addr.src_storage = socket_address::storage(addresses.local));
        set!(self.route.addr.dst_storage = socket_address::storage(addresses.peer));
        Ok(addresses)
    }

    /// On Linux a loopback address selects no device, and libraries bind its port 0 to learn that
    /// they must look for a real address. So that bind shows none here either, if there is one.
    fn bind(&self, address: SocketAddr) -> Result<()> {
        self.id.bind(address)?;
        let has_network = !self.id.device().port().main().ip.is_loopback();
        if has_network && address.ip().is_loopback() && address.port() == 0 {
            return self.show_socket_addresses().map(drop);
        }
        self.show_addresses()
    }
}

fn path_record(Path { route, mtu, ack_timeout }: Path, port: &Port) -> ibv_sa_path_rec {
    const EXACTLY: u8 = 2;
    let dlid = address_of(port, route).dlid;
    ibv_sa_path_rec {
        dgid: ibv_gid { raw: route.destination.0 },
        sgid: ibv_gid { raw: route.source.0 },
        dlid: dlid.to_be(),
        slid: if dlid == 0 { 0 } else { port.lid().to_be() },
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
        reversible: 1,
        numb_path: 1,
        pkey: PartitionKey::DEFAULT.0,
        mtu_selector: EXACTLY,
        mtu: mtu.code(),
        rate_selector: EXACTLY,
        packet_life_time_selector: EXACTLY,
        packet_life_time: ack_timeout.0.saturating_sub(1),
        ..Default::default()
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_bind_addr(id: *mut rdma_cm_id, address: *const sockaddr) -> c_int {
    // SAFETY: `id` is null or live, and `address` is null or a socket address.
    unsafe { with_id(id, |handle| handle.bind(socket_address::read(address)?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_listen(id: *mut rdma_cm_id, backlog: c_int) -> c_int {
    // SAFETY: `id` is null or live.
    unsafe {
        with_id(id, |handle| {
            handle.id.listen(backlog.try_into().unwrap_or(0))?;
            handle.show_addresses()
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_resolve_addr(
    id: *mut rdma_cm_id,
    source: *const sockaddr,
    destination: *const sockaddr,
    _timeout: c_int,
) -> c_int {
    // SAFETY: `id` is null or live, and each address is null or a socket address.
    unsafe {
        completing(id, |handle| {
            let source = (!source.is_null()).then(|| socket_address::read(source)).transpose()?;
            let destination = socket_address::read(destination)?;
            // Before the event can reach another thread, which may destroy the id.
            let _no_events = library().ids();
            handle.id.resolve_address(source, destination)?;
            handle.show_addresses()
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_resolve_route(id: *mut rdma_cm_id, _timeout: c_int) -> c_int {
    // SAFETY: `id` is null or live.
    unsafe {
        completing(id, |handle| {
            let _no_events = library().ids();
            handle.id.resolve_route()?;
            handle.show_addresses()
        })
    }
}

/// In network order, or 0.
unsafe fn port(id: *mut rdma_cm_id, which: fn(&Handle) -> sockaddr_storage) -> u16 {
    // SAFETY: `id` is null or live, and the storage holds any address.
    let address = unsafe {
        Handle::from_c(id).map(which).and_then(|it| socket_address::read((&raw const it).cast()))
    };
    address.map_or(0, |address| address.port().to_be())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_get_src_port(id: *mut rdma_cm_id) -> u16 {
    let source = |handle: &Handle| get!(handle.route.addr.src_storage);
    // SAFETY: `id` is null or live.
    unsafe { port(id, source) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_get_dst_port(id: *mut rdma_cm_id) -> u16 {
    let destination = |handle: &Handle| get!(handle.route.addr.dst_storage);
    // SAFETY: `id` is null or live.
    unsafe { port(id, destination) }
}
