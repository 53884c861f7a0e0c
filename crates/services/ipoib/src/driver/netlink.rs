//! Questions to the kernel about one interface, and word of changes.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{LinkAttribute, LinkMessage, Prop};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteType, RouteVia,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags};
use softrdma_service::Rtnetlink;

use crate::node::Hop;

const CHANGES: [u32; 8] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV4_RULE,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_IPV6_RULE,
    libc::RTNLGRP_NEXTHOP,
];

pub struct Netlink {
    interface: u32,
    kernel: Rtnetlink,
    changes: OwnedFd,
}

impl Netlink {
    pub fn open(interface: u32) -> io::Result<Self> {
        let changes = Rtnetlink::socket(CHANGES.iter().map(|group| 1 << (group - 1)).sum())?;
        Ok(Self { interface, kernel: Rtnetlink::open()?, changes })
    }

    /// Readable when a link, an address, a route or a rule has changed since [`Self::clear_changes`].
    pub fn changes(&self) -> BorrowedFd<'_> {
        self.changes.as_fd()
    }

    pub fn clear_changes(&self) {
        while let Ok(_) | Err(Errno::NOBUFS) =
            net::recv(&self.changes, &mut [0], RecvFlags::empty())
        {}
    }

    pub fn add_name(&mut self, name: String) -> io::Result<()> {
        let mut message = LinkMessage::default();
        message.header.index = self.interface;
        message.attributes.push(LinkAttribute::PropList(vec![Prop::AltIfName(name)]));
        self.kernel.ask(Message::NewLinkProp(message), NLM_F_ACK).map(drop)
    }

    pub fn add_address(&mut self, network: IpNet) -> io::Result<()> {
        let mut message = AddressMessage::default();
        message.header.family = family(network.addr());
        (message.header.index, message.header.prefix_len) = (self.interface, network.prefix_len());
        message.attributes.push(AddressAttribute::Local(network.addr()));
        self.kernel
            .ask(Message::NewAddress(message), NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE)
            .map(drop)
    }

    pub fn addresses(&mut self) -> io::Result<Vec<IpAddr>> {
        let replies =
            self.kernel.ask(Message::GetAddress(AddressMessage::default()), NLM_F_DUMP)?;
        let own = |reply| match reply {
            Message::NewAddress(message) if message.header.index == self.interface => {
                // Where there are both, `Address` is the other end's.
                let ranked = message.attributes.into_iter().filter_map(|it| match it {
                    AddressAttribute::Local(ip) => Some((0, ip)),
                    AddressAttribute::Address(ip) => Some((1, ip)),
                    _ => None,
                });
                ranked.min().map(|(_, ip)| ip)
            }
            _ => None,
        };
        Ok(replies.into_iter().filter_map(own).collect())
    }

    /// Where the kernel sends a packet that leaves by this interface.
    pub fn next_hop(&mut self, source: Option<IpAddr>, destination: IpAddr) -> io::Result<Hop> {
        let mut question = RouteMessage::default();
        let bits = IpNet::from(destination).prefix_len();
        question.header.address_family = family(destination);
        question.header.destination_prefix_length = bits;
        question.header.source_prefix_length = source.map_or(0, |_| bits);
        question.attributes.push(RouteAttribute::Destination(destination.into()));
        question.attributes.push(RouteAttribute::Oif(self.interface));
        question.attributes.extend(source.map(|source| RouteAttribute::Source(source.into())));
        let Some(Message::NewRoute(route)) =
            self.kernel.ask(Message::GetRoute(question), NLM_F_ACK)?.pop()
        else {
            return Err(Errno::NETUNREACH.into());
        };
        let gateway = route.attributes.iter().find_map(|attribute| match *attribute {
            RouteAttribute::Gateway(RouteAddress::Inet(ip))
            | RouteAttribute::Via(RouteVia::Inet(ip)) => Some(ip.into()),
            RouteAttribute::Gateway(RouteAddress::Inet6(ip))
            | RouteAttribute::Via(RouteVia::Inet6(ip)) => Some(ip.into()),
            _ => None,
        });
        Ok(match route.header.kind {
            RouteType::Broadcast => Hop::Broadcast,
            _ => Hop::Neighbour(gateway.unwrap_or(destination)),
        })
    }
}

fn family(ip: IpAddr) -> AddressFamily {
    if ip.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}
