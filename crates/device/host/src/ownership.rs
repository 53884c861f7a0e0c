//! Whose an address's port 4791 is. Slots are counted for each user, so a queue pair number means
//! nothing until that is known.
//!
//! A helper binds two abstract names for each of its addresses: one of its user's, and one that all
//! users share.

use std::net::IpAddr;

use rustix::net::{self, SocketAddrUnix};
use softrdma_os::PrivateFd;

use crate::connection::{abstract_name, is_bound, name_holder};

fn names(ip: IpAddr) -> [SocketAddrUnix; 2] {
    let shared = SocketAddrUnix::new_abstract_name(format!("softrdma/address/{ip}").as_bytes());
    [abstract_name(format_args!("address/{ip}")), shared.expect("the name is short")]
}

/// Says that `ip` is this user's, while the descriptors are open. A link-local address can have a
/// group for each interface, and then the first says it for all.
pub(crate) fn mark(ip: IpAddr) -> [Option<PrivateFd>; 2] {
    names(ip).map(|name| name_holder().ok().filter(|holder| net::bind(holder, &name).is_ok()))
}

/// Whether another user's softrdma receives on this address of the host.
pub fn is_another_users(ip: IpAddr) -> bool {
    let [own, shared] = names(ip);
    is_bound(&shared) == Ok(true) && is_bound(&own) != Ok(true)
}

/// Whether any user's softrdma receives on this address of the host.
pub fn is_in_use(ip: IpAddr) -> bool {
    let [_, shared] = names(ip);
    is_bound(&shared) == Ok(true)
}
