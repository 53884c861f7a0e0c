//! Address vectors and address handles.

use std::ffi::c_int;
use std::net::IpAddr;

use softrdma_device::{Device, Fabric, Port};
use softrdma_wire::{GRH_LENGTH, Gid, Route};

use super::object::{Held, Object, Resource};
use super::*;
use crate::entry::*;
use crate::sys::*;

pub(super) fn route_of(device: &Device, address: &ibv_ah_attr) -> Result<Route> {
    check_port(address.port_num)?;
    let ibv_global_route { dgid, sgid_index, hop_limit, traffic_class, .. } = address.grh;
    let (port, destination) = (device.port(), Gid(dgid.raw));
    let is_in_subnet = matches!(destination.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
    if address.is_global == 0 || port.fabric == Fabric::InfiniBand && is_in_subnet {
        return Ok(port.route_to_lid(address.dlid)?);
    }
    Ok(port.route_from_index(
        sgid_index,
        Route { destination, hop_limit, traffic_class, ..Route::default() },
    )?)
}

/// The address vector for a route. A source that is not in the table becomes GID 0.
pub fn address_of(port: &Port, route: Route) -> ibv_ah_attr {
    let by_lid = ibv_ah_attr { port_num: PORT, ..Default::default() };
    if port.fabric == Fabric::InfiniBand
        && let Some(dlid) = port.lid_for(&route)
    {
        return ibv_ah_attr { dlid, ..by_lid };
    }
    let grh = ibv_global_route {
        dgid: ibv_gid { raw: route.destination.0 },
        flow_label: 0,
        sgid_index: port.gid_index(route.source).unwrap_or(0),
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
    };
    ibv_ah_attr { grh, is_global: 1, ..by_lid }
}

/// The route back to the sender of a datagram.
fn reply_route(port: &Port, grh: &[u8; GRH_LENGTH]) -> Result<Route> {
    let mut route = Route::from_grh(grh)
        .ok_or_else(|| Errno::INVALID.because("the GRH is no IP header"))?
        .reversed();
    route.hop_limit = u8::MAX;
    if route.source.is_multicast() {
        let mut gids = port.addresses().map(|address| Gid::from(address.ip));
        let same_family = gids.find(|gid| gid.is_ipv4() == route.destination.is_ipv4());
        route.source = same_family.ok_or_else(|| {
            Errno::NOT_FOUND.because("the port has no address of that IP version")
        })?;
    }
    port.address(route.source.ip()).map(|_| route).ok_or_else(|| {
        Errno::NOT_FOUND.because("the datagram was not sent to an address of this port")
    })
}

pub(super) struct AddressHandle {
    pub route: Route,
    _domain: Held<Domain>,
    _ticket: Ticket,
}

impl Resource for AddressHandle {
    type C = ibv_ah;
    type Extended = ibv_ah;
    const NOUN: &'static str = "address handle";
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_ah(pd: *mut ibv_pd, address: *mut ibv_ah_attr) -> *mut ibv_ah {
    null_or(|| {
        // SAFETY: `pd` is null or live, and `address` is null or readable.
        let (domain, address) = unsafe { (Domain::hold(pd)?, input(address)?) };
        let context = domain.context();
        context.device().called(Verb::CreateAh)?;
        Object::create(context, |serial| {
            let c = ibv_ah { context: context.as_c(), pd, handle: serial.handle() };
            let route = route_of(context.device(), address)?;
            let _ticket = context.adapter().address_handles.take()?;
            Ok((c, AddressHandle { route, _domain: domain.clone(), _ticket }))
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int {
    // SAFETY: `ah` is null or live, and the program gives it up.
    unsafe { Object::<AddressHandle>::destroy(ah, "ibv_destroy_ah") }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_init_ah_from_wc(
    context: *mut ibv_context,
    port: u8,
    completion: *mut ibv_wc,
    grh: *mut [u8; GRH_LENGTH],
    address: *mut ibv_ah_attr,
) -> c_int {
    // SAFETY: `context` is null or live, the completion and its header are null or readable, and the
    // result writable.
    minus_one_or_zero(|| unsafe {
        check_port(port)?;
        let (context, completion) = (Context::from_c(context)?, input(completion)?);
        let port = &context.device().port();
        let route = match completion.wc_flags & IBV_WC_GRH {
            0 => port.route_to_lid(completion.slid)?,
            _ => reply_route(port, input(grh)?)?,
        };
        output(address, address_of(port, route))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_ah_from_wc(
    pd: *mut ibv_pd,
    completion: *mut ibv_wc,
    grh: *mut [u8; GRH_LENGTH],
    port: u8,
) -> *mut ibv_ah {
    let mut address = ibv_ah_attr::default();
    // SAFETY: `pd` is null or live, and the completion and its header are null or readable.
    unsafe {
        let context = pd.as_ref().map_or(std::ptr::null_mut(), |pd| pd.context);
        match ibv_init_ah_from_wc(context, port, completion, grh, &raw mut address) {
            0 => ibv_create_ah(pd, &raw mut address),
            _ => std::ptr::null_mut(),
        }
    }
}
