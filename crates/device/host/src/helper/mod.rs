//! The helper process: one thread that never waits for any one client.

mod fd_store;
mod group;
mod mailboxes;
mod management;
mod poller;
mod port;
mod stalls;

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Instant;

use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, Shutdown};
use softrdma_os::PrivateFd;
use softrdma_wire::{Flow, Icrc, MAX_PACKET_LENGTH, Packet, Qpn};

use self::fd_store::FdStore;
use self::mailboxes::{Mailboxes, Name};
use self::poller::{ClientId, Poller, Source};
use self::port::Port;
use self::stalls::Stalls;
use crate::cm::CmRouter;
use crate::connection::{Connection, SOCKET_FLAGS};
use crate::protocol::{Endpoint, Reply, Request, VERSION};
use crate::{Drops, HostAddress, HostStatus, PartingAck, Slot};

/// Datagrams read from one socket before the others get a turn.
const DATAGRAMS_PER_TURN: usize = 64;

struct Client {
    connection: Connection,
    role: Role,
    /// A member's file for its [`PartingAck`].
    parting: Option<PrivateFd>,
    /// The slot of its device, if that is not its own.
    shard_of: Option<Slot>,
    /// Where a member gets the sockets that it is summoned to.
    summons: Option<Connection>,
    /// The only address of a CM client's device.
    address: Option<IpAddr>,
}

/// What a connection is for, which its first request settles.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Visitor,
    Member(Slot),
    CmClient(Slot),
}

struct Helper {
    listener: OwnedFd,
    poller: Rc<Poller>,
    clients: BTreeMap<ClientId, Client>,
    last_client: ClientId,
    port: Port,
    drops: Drops,
    cm_router: CmRouter,
    mailboxes: Mailboxes,
    stalls: Stalls,
    started: Instant,
    /// Processes take the lowest that is free, so none has had a slot above this.
    highest_slot: Slot,
    /// The host's, and when they were read.
    addresses: Option<(Instant, Vec<HostAddress>)>,
}

/// Serves until the last client has gone, and the peers of those that died have been told.
pub(crate) fn serve(listener: OwnedFd) -> io::Result<()> {
    let poller = Rc::new(Poller::new()?);
    poller.add(listener.as_fd(), Source::Listener)?;
    let (clients, last_client, drops, cm_router, stalls, addresses) = Default::default();
    let mailboxes = Mailboxes::new(Rc::clone(&poller));
    let port = Port::new(Rc::clone(&poller));
    let mut helper = Helper {
        listener,
        poller,
        clients,
        last_client,
        port,
        drops,
        cm_router,
        mailboxes,
        stalls,
        started: Instant::now(),
        highest_slot: Slot::HELPER,
        addresses,
    };
    helper.accept_all();
    loop {
        let deadline = helper.send_due_mads();
        if helper.clients.is_empty() && deadline.is_none() {
            break;
        }
        match helper.poller.wait(deadline)? {
            Some(Source::Listener) => helper.accept_all(),
            Some(Source::Client(id)) => helper.serve_client(id),
            Some(Source::Socket { group, slot }) => helper.read_socket(group, slot),
            Some(Source::Mailbox(number)) => helper.read_mailbox(number),
            None => {}
        }
    }
    // The next helper can start once the name is free, and must find the port free by then.
    drop((helper.port, helper.mailboxes));
    Ok(())
}

impl Helper {
    fn accept_all(&mut self) {
        while let Ok(socket) = net::accept_with(&self.listener, SOCKET_FLAGS) {
            let (id, connection) = (self.last_client.advance(), Connection(socket.into()));
            if connection.other_user() == Ok(None)
                && connection.send(&VERSION, &[]).is_ok()
                && self.poller.add(connection.as_fd(), Source::Client(id)).is_ok()
            {
                self.clients.insert(
                    id,
                    Client {
                        connection,
                        role: Role::Visitor,
                        parting: None,
                        shard_of: None,
                        summons: None,
                        address: None,
                    },
                );
            }
        }
    }

    fn serve_client(&mut self, id: ClientId) {
        let Some(client) = self.clients.get(&id) else { return };
        let served = match client.connection.receive(RecvFlags::empty()) {
            Ok((request, descriptors)) => self.handle_request(id, request, descriptors),
            Err(Errno::AGAIN) => Ok(()),
            Err(error) => Err(error),
        };
        if served.is_err() {
            self.dismiss(id);
        }
    }

    /// An error ends the connection: the client broke the protocol, or does not read its replies.
    fn handle_request(
        &mut self,
        id: ClientId,
        request: Request,
        descriptors: Vec<PrivateFd>,
    ) -> Result<()> {
        let Client { connection, role, address, .. } =
            self.clients.get(&id).ok_or(Errno::NOTCONN)?;
        let refuse = |error: Errno| connection.send(&Reply::Failed(error.raw_os_error()), &[]);
        match (request, *role) {
            (Request::Join(slot), Role::Visitor) if slot.is_for_processes() => {
                let [parting, summons] = descriptors.try_into().map_err(|_| Errno::PROTO)?;
                self.admit(id, Role::Member(slot));
                self.highest_slot = self.highest_slot.max(slot);
                self.clients.entry(id).and_modify(|client| {
                    (client.parting, client.summons) = (Some(parting), Some(Connection(summons)))
                });
                Ok(())
            }
            (Request::ShardOf(first), Role::Member(_)) => {
                self.clients.entry(id).and_modify(|client| client.shard_of = Some(first));
                Ok(())
            }
            (Request::Socket(endpoint), Role::Member(slot)) => (self.port.lend(endpoint, slot))
                .and_then(|lent| connection.send(&Reply::Socket, &lent))
                .or_else(refuse),
            (Request::Restore(endpoint), Role::Member(slot)) => {
                let fd_store =
                    FdStore::from_ends(descriptors.try_into().map_err(|_| Errno::PROTO)?);
                self.cm_router.expect_returns(Instant::now());
                (self.port.restore(endpoint, slot, fd_store))
                    .and_then(|()| connection.send(&Reply::Restored, &[]))
                    .or_else(refuse)
            }
            (Request::Summon(endpoint, slot), Role::Member(_)) => {
                self.summon(endpoint, slot);
                self.reply(id, &Reply::Summoned)
            }
            (Request::Drops(drops), Role::Member(_)) => {
                self.drops += drops;
                Ok(())
            }
            (Request::Status, _) => connection.send(&Reply::Status(self.status()), &[]),
            (Request::Register { slot, pid, address }, Role::Visitor)
                if slot.is_for_processes() =>
            {
                let [inlet] = descriptors.try_into().map_err(|_| Errno::PROTO)?;
                self.admit(id, Role::CmClient(slot));
                self.clients.entry(id).and_modify(|client| client.address = address);
                self.mailboxes.open(Name::Process(slot), (slot, None))?;
                self.cm_router.attach(slot, pid, Connection(inlet));
                Ok(())
            }
            (Request::Cm(request), Role::CmClient(slot)) => {
                let reply = self.handle_cm_request(slot, *address, request);
                reply.map_or(Ok(()), |reply| self.reply(id, &Reply::Cm(reply)))
            }
            (Request::Listener(index), _) => {
                connection.send(&Reply::Listener(self.cm_router.listeners().nth(index)), &[])
            }
            _ => Err(Errno::PROTO),
        }
    }

    fn reply(&self, id: ClientId, reply: &Reply) -> Result<()> {
        self.clients.get(&id).ok_or(Errno::NOTCONN)?.connection.send(reply, &[])
    }

    /// A failure shows as lost packets.
    fn summon(&mut self, endpoint: Endpoint, slot: Slot) {
        let member = self.clients.values().find(|client| client.role == Role::Member(slot));
        if let Some(summons) = member.and_then(|member| member.summons.as_ref())
            && !self.port.is_lent(endpoint, slot)
        {
            let _ = self.port.lend(endpoint, slot).and_then(|lent| summons.send(&endpoint, &lent));
        }
    }

    fn admit(&mut self, id: ClientId, role: Role) {
        // The slot's last owner is gone, but word of that may still be on its way.
        if let Some((&stale, _)) = self.clients.iter().find(|(_, client)| client.role == role) {
            self.dismiss(stale);
        }
        self.clients.entry(id).and_modify(|client| client.role = role);
    }

    fn dismiss(&mut self, id: ClientId) {
        // Whichever of a process's connections ends first: the ACK must go ahead of its wills.
        if let Some(Role::Member(slot) | Role::CmClient(slot)) =
            self.clients.get(&id).map(|client| client.role)
        {
            self.send_parting_ack(slot);
        }
        let Some(Client { connection, role, .. }) = self.clients.remove(&id) else { return };
        match role {
            Role::Member(slot) => self.port.reclaim(slot),
            Role::CmClient(slot) => {
                // Its last wills may still be unread. The shutdown puts an end to them.
                let _ = net::shutdown(&connection, Shutdown::Read);
                while let Ok((Request::Cm(request), _)) = connection.receive(RecvFlags::empty()) {
                    self.handle_cm_request(slot, None, request);
                }
                self.mailboxes.close(|(owner, _)| *owner == slot);
                self.cm_router.detach(Instant::now(), slot);
            }
            Role::Visitor => {}
        }
        // Someone may have been waiting for a free descriptor.
        self.accept_all();
    }

    fn send_parting_ack(&self, slot: Slot) {
        let is_concerned =
            |it: &&Client| it.role == Role::Member(slot) || it.shard_of == Some(slot);
        let members = self.clients.values().filter(is_concerned);
        for (flow, ack) in members.filter_map(|it| PartingAck::read(it.parting.as_ref()?)) {
            self.port.send(&flow, &ack);
        }
    }

    fn status(&self) -> HostStatus {
        let members = self.clients.values().filter(|client| matches!(client.role, Role::Member(_)));
        HostStatus {
            processes: members.filter(|it| it.shard_of.is_none()).count(),
            drops: self.drops,
        }
    }

    fn read_socket(&mut self, group: usize, slot: Slot) {
        // One byte more, so that a datagram that was cut short fails to parse.
        let mut buffer = [0; MAX_PACKET_LENGTH + 1];
        for _ in 0..DATAGRAMS_PER_TURN {
            let Some((flow, datagram)) = self.port.receive(group, slot, &mut buffer) else { break };
            let intact = Icrc::new(&flow, datagram.len() as u16).identify(datagram, 0).is_some();
            match Packet::parse(datagram) {
                Err(_) => self.drops.malformed += 1,
                Ok(_) if !intact => self.drops.bad_crc += 1,
                Ok(packet) => self.handle_packet(&flow, &packet),
            }
        }
    }

    /// An intact packet for a queue pair that no process reads.
    fn handle_packet(&mut self, flow: &Flow, packet: &Packet<'_>) {
        match packet.headers.destination {
            _ if self.answer_inquiry(flow, packet) => {}
            Qpn::MANAGEMENT => self.handle_management(flow, packet),
            _ => self.drops.no_such_qp += 1,
        }
    }
}
