mod scripts;
mod simulation;

use std::net::{IpAddr, Ipv4Addr};

use rand::SeedableRng;
use rand::rngs::StdRng;
use softrdma_wire::cm::{Reply, Request};
use softrdma_wire::{Gid, Qpn, Route};

use super::Manager;

fn gid(host: usize) -> Gid {
    IpAddr::from(Ipv4Addr::new(198, 51, 100, host as u8 + 1)).into()
}

/// From host 0 to host 1, or back.
fn route_from(host: usize) -> Route {
    Route::new(gid(host), gid(1 - host))
}

fn manager(host: usize, seed: u64) -> Manager {
    Manager::new(
        host as u16 + 1,
        [host as u8 + 1; 8],
        StdRng::seed_from_u64(seed * 2 + host as u64),
    )
}

fn request(qpn: u32) -> Request {
    Request { qpn: Qpn::new(qpn), ..Request::default() }
}

fn reply(qpn: u32) -> Reply {
    Reply { qpn: Qpn::new(qpn), ..Reply::default() }
}
