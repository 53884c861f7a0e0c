//! How MADs cross between the users of a host. For each of its processes and each of their listeners, a
//! helper reads a datagram socket whose name any other helper can work out.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::rc::Rc;

use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, SocketAddrUnix, SocketType};
use softrdma_os::PrivateFd;
use softrdma_transport::cm::RoutedMad;
use softrdma_wire::cm::{CommId, ServiceId};

use super::poller::{Poller, Source};
use crate::Slot;
use crate::cm::{ClaimId, ForwardedMad};
use crate::connection::{Connection, is_bound, shared_name, unix_socket};

pub(super) const WILDCARDS: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED)];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Name {
    Process(Slot),
    Listener(ServiceId, IpAddr),
}

impl Name {
    fn address(self) -> SocketAddrUnix {
        match self {
            Self::Process(slot) => shared_name(format_args!("cm/{slot}")),
            Self::Listener(service, ip) => shared_name(format_args!("cm/{:x}/{ip}", service.0)),
        }
    }

    /// Where a MAD may belong.
    fn of(RoutedMad { route, mad }: &RoutedMad) -> Vec<Self> {
        let ip = route.destination.ip();
        let addresses =
            WILDCARDS.into_iter().filter(|any| any.is_ipv4() == ip.is_ipv4()).chain([ip]);
        match (mad.message.wanted_service(), mad.message.recipient()) {
            (Some(service), _) => addresses.map(|ip| Self::Listener(service, ip)).collect(),
            (None, CommId::UNKNOWN) => Vec::new(),
            (None, id) => vec![Self::Process(Slot(id.prefix()))],
        }
    }
}

/// A process, and for a listener its claim.
pub(super) type Owner = (Slot, Option<ClaimId>);

pub(super) struct Mailboxes {
    poller: Rc<Poller>,
    open: BTreeMap<Name, (PrivateFd, Vec<Owner>)>,
}

impl Mailboxes {
    pub fn new(poller: Rc<Poller>) -> Self {
        Self { poller, open: BTreeMap::new() }
    }

    /// Gives `ADDRINUSE` if another user has the name.
    pub fn open(&mut self, name: Name, owner: Owner) -> Result<()> {
        if let Some((_, owners)) = self.open.get_mut(&name) {
            owners.retain(|other| *other != owner);
            owners.push(owner);
            return Ok(());
        }
        let socket = unix_socket(SocketType::DGRAM)?;
        net::bind(&socket, &name.address())?;
        self.poller.add(socket.as_fd(), Source::Mailbox(socket.as_raw_fd()))?;
        self.open.insert(name, (socket, vec![owner]));
        Ok(())
    }

    pub fn is_anothers(&self, name: Name) -> bool {
        !self.open.contains_key(&name) && is_bound(&name.address()) == Ok(true)
    }

    pub fn close(&mut self, is_gone: impl Fn(&Owner) -> bool) {
        self.open.retain(|_, (_, owners)| {
            owners.retain(|owner| !is_gone(owner));
            !owners.is_empty()
        });
    }

    pub fn receive(&self, number: RawFd) -> Option<RoutedMad> {
        let (socket, _) = self.open.values().find(|(socket, _)| socket.as_raw_fd() == number)?;
        Connection::receive_from::<ForwardedMad>(socket, RecvFlags::empty()).ok()?.0.open()
    }

    /// Says whether the MAD is another user's. A full mailbox loses it, as a network would.
    pub fn forward(&self, routed: &RoutedMad) -> bool {
        let deliver = |name: Name| {
            let socket = Connection(unix_socket(SocketType::DGRAM)?);
            net::connect(&socket, &name.address())?;
            socket.send(&ForwardedMad::new(routed), &[])
        };
        let mut names = Name::of(routed).into_iter().filter(|name| self.is_anothers(*name));
        // If two claim it, one is not the listener that the client means.
        let (Some(name), None) = (names.next(), names.next()) else { return false };
        matches!(deliver(name), Ok(()) | Err(Errno::AGAIN))
    }
}
