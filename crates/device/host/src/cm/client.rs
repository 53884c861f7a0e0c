//! A process's side: its claims and wills, and the messages that come for it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SocketType};
use softrdma_os::PrivateFd;
use softrdma_transport::cm::RoutedMad;
use softrdma_wire::cm::CommId;

use super::{Claim, ClaimId, Conflict, Delivery, ForwardedMad, Listener, Reply, Request};
use crate::connection::{Connection, SOCKET_FLAGS, until_helper_stays};
use crate::error::failed_to;
use crate::membership::refusal;
use crate::{HelperProgram, HostError, Slot, protocol};

/// Remembers what it has registered, and tells a new helper when the last one has died. Dropping it
/// is like the process's death.
#[derive(Debug)]
pub struct CmClient {
    program: HelperProgram,
    slot: Slot,
    address: Option<IpAddr>,
    link: Option<Link>,
    claims: BTreeMap<ClaimId, Claim>,
    wills: BTreeMap<CommId, RoutedMad>,
}

#[derive(Debug)]
struct Link {
    helper: Connection,
    /// Apart from `helper`, so that a flood of messages cannot crowd out a reply.
    inbox: Arc<PrivateFd>,
}

impl CmClient {
    /// `slot` is this process's, and has no other CM client. `address` is its device's only one, if it
    /// was given one.
    pub fn open(
        program: HelperProgram,
        slot: Slot,
        address: Option<IpAddr>,
    ) -> Result<Self, HostError> {
        let (claims, wills) = Default::default();
        let mut cm_client = Self { program, slot, address, link: None, claims, wills };
        cm_client.with_link(|_| Ok(()))?;
        Ok(cm_client)
    }

    /// Readable when [`Self::receive`] has work. It changes with the helper, and is `None` while
    /// none can be reached.
    pub fn descriptor(&self) -> Option<Arc<PrivateFd>> {
        self.link.as_ref().map(|link| Arc::clone(&link.inbox))
    }

    /// Makes or changes a claim. With `any_port`, the claim's own port should be random, and the
    /// helper finds a free one from there. Returns the claim as granted.
    pub fn claim(
        &mut self,
        id: ClaimId,
        claim: Claim,
        any_port: bool,
    ) -> Result<Result<Claim, Conflict>, HostError> {
        let request = protocol::Request::Cm(Request::Claim { id, claim, any_port });
        let port = self.with_link(|link| match link.helper.ask(&request, &[])?.0 {
            protocol::Reply::Cm(Reply::Claimed(port)) => Ok(port),
            other => Err(refusal("claim a port", &other)),
        })?;
        let granted = port.map(|port| Claim { service: claim.service.with_port(port), ..claim });
        self.claims.extend(granted.map(|claim| (id, claim)));
        Ok(granted)
    }

    /// Any process can have the port once this returns.
    pub fn release(&mut self, id: ClaimId) {
        if self.claims.remove(&id).is_some() {
            self.inform(|helper| {
                helper.ask(&protocol::Request::Cm(Request::Release(id)), &[]).map(drop)
            });
        }
    }

    pub fn set_will(&mut self, id: CommId, will: Option<RoutedMad>) {
        match will {
            Some(will) => self.wills.insert(id, will),
            None => self.wills.remove(&id),
        };
        self.inform(|helper| helper.tell(&will_request(id, will.as_ref()), &[]));
    }

    /// Sends to a process of this host. Like a packet, the MAD may be lost.
    pub fn send(&mut self, routed: &RoutedMad) {
        let request = protocol::Request::Cm(Request::Send(ForwardedMad::new(routed)));
        self.inform(|helper| helper.tell(&request, &[]));
    }

    /// The next message, if one is waiting.
    pub fn receive(&mut self) -> Result<Option<Delivery>, HostError> {
        self.with_link(|link| {
            match Connection::receive_from::<(ForwardedMad, _)>(&*link.inbox, RecvFlags::empty()) {
                Ok(((forwarded, listener), _)) => {
                    Ok(forwarded.open().map(|routed| Delivery { routed, listener }))
                }
                Err(Errno::AGAIN) => Ok(None),
                Err(_) => Err(HostError::HelperGone),
            }
        })
    }

    /// For news that a new helper would get anyway. A failure shows in [`Self::descriptor`].
    fn inform(&mut self, tell: impl FnOnce(&Connection) -> Result<(), HostError>) {
        if self.link.as_ref().is_some_and(|link| tell(&link.helper).is_err()) {
            self.link = None;
        }
    }

    fn with_link<T>(
        &mut self,
        work: impl Fn(&Link) -> Result<T, HostError>,
    ) -> Result<T, HostError> {
        until_helper_stays(|| {
            let link = self.link.take().map_or_else(|| self.register(), Ok)?;
            let done = work(&link)?;
            self.link = Some(link);
            Ok(done)
        })
    }

    fn register(&self) -> Result<Link, HostError> {
        let helper = Connection::open(&self.program)?;
        let (inbox, inlet) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SOCKET_FLAGS, None)
                .map(|(inbox, inlet)| (PrivateFd::from(inbox), PrivateFd::from(inlet)))
                .map_err(failed_to("make an inbox for connection requests"))?;
        let attach = protocol::Request::Register {
            slot: self.slot,
            pid: std::process::id(),
            address: self.address,
        };
        helper.tell(&attach, &[inlet.as_fd()])?;
        let claims = self
            .claims
            .iter()
            .map(|(id, claim)| protocol::Request::Cm(Request::Restore(*id, *claim)));
        let wills = self.wills.iter().map(|(id, will)| will_request(*id, Some(will)));
        claims.chain(wills).try_for_each(|request| helper.tell(&request, &[]))?;
        Ok(Link { helper, inbox: Arc::new(inbox) })
    }
}

fn will_request(id: CommId, will: Option<&RoutedMad>) -> protocol::Request {
    protocol::Request::Cm(Request::Will(id.0, will.map(ForwardedMad::new)))
}

/// What this user's processes listen on. Starts no helper.
pub fn listeners() -> Result<Vec<Listener>, HostError> {
    until_helper_stays(|| {
        let mut listeners = Vec::new();
        let Some(helper) = Connection::find()? else { return Ok(listeners) };
        loop {
            match helper.ask(&protocol::Request::Listener(listeners.len()), &[])?.0 {
                protocol::Reply::Listener(Some(listener)) => listeners.push(listener),
                protocol::Reply::Listener(None) => return Ok(listeners),
                other => return Err(refusal("ask softrdma's helper who listens", &other)),
            }
        }
    })
}
