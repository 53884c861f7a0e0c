//! A TUN device gives a packet without its next hop, so the kernel is asked for that again.

use std::collections::HashMap;
use std::net::IpAddr;

use super::netlink::Netlink;
use crate::ip::Packet;
use crate::node::Hop;

const MAX_REMEMBERED: usize = 4096;

/// Answers by source and destination.
#[derive(Default)]
pub struct Routes(HashMap<(IpAddr, IpAddr), Option<Hop>>);

impl Routes {
    pub fn next_hop(&mut self, packet: &Packet<'_>, netlink: &mut Netlink) -> Option<Hop> {
        if self.0.len() >= MAX_REMEMBERED {
            self.forget();
        }
        let (source, destination) = (packet.source, packet.destination);
        *self.0.entry((source, destination)).or_insert_with(|| {
            // Rules may choose by source, but the kernel refuses that of a forwarded packet.
            let by_source = netlink.next_hop(Some(source), destination);
            by_source.or_else(|_| netlink.next_hop(None, destination)).ok()
        })
    }

    pub fn forget(&mut self) {
        self.0.clear();
    }
}
