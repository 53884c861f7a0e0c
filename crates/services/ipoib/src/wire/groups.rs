//! Which RoCE group carries which IP group.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Partition;

pub const BROADCAST: IpAddr = IpAddr::V4(Ipv4Addr::BROADCAST);
pub const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

/// Groups share the ids that fit these bits, so that a host's memberships can never exceed the
/// device's. The kernel discards what it did not ask for.
const ID_MASK: u8 = 0x1f;
const IPV4_SIGNATURE: u16 = 0x401b;
const IPV6_SIGNATURE: u16 = 0x601b;

/// RFC 4291, 2.7.1.
pub fn solicited_node(ip: Ipv6Addr) -> Ipv6Addr {
    let [.., high, low] = ip.segments();
    Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00 | high, low)
}

/// The group that a device with the address `gid` uses for `group`, which may be [`BROADCAST`].
pub fn carrier(gid: IpAddr, partition: Partition, group: IpAddr) -> IpAddr {
    let (signature, id) = match group {
        BROADCAST => (IPV4_SIGNATURE, u32::MAX),
        IpAddr::V4(group) => (IPV4_SIGNATURE, (group.octets()[3] & ID_MASK).into()),
        IpAddr::V6(group) => (IPV6_SIGNATURE, (group.octets()[15] & ID_MASK).into()),
    };
    match gid {
        // RoCEv2 over IPv4 needs an IPv4 group. These are local to an organisation (RFC 2365, 6.2).
        IpAddr::V4(_) => {
            // Partitions may share a group too, since their Q_Keys differ.
            [239, 192, (signature >> 8) as u8 | partition.distance() as u8 & ID_MASK, id as u8]
                .into()
        }
        // The MGID of RFC 4391, 4, with link-local scope.
        IpAddr::V6(_) => {
            [0xff12, signature, partition.key(), 0, 0, 0, (id >> 16) as u16, id as u16].into()
        }
    }
}
