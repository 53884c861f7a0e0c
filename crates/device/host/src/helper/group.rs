//! The sockets on port 4791 of one address. A socket's index in the group is its slot.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};

use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_AND, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_LEN, BPF_RET, BPF_RSH,
    BPF_W, sock_filter,
};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketType, sockopt};
use softrdma_os::PrivateFd;
use softrdma_wire::Qpn;

use super::fd_store::FdStore;
use crate::connection::{MAX_DESCRIPTORS, SOCKET_FLAGS};
use crate::protocol::Endpoint;
use crate::{Slot, options, ownership};

pub(super) struct Group {
    pub endpoint: Endpoint,
    pub fd_store: FdStore,
    sockets: Vec<PrivateFd>,
    _mark: Option<PrivateFd>,
}

impl Group {
    fn new(endpoint: Endpoint, sockets: Vec<PrivateFd>, fd_store: FdStore) -> Self {
        Self { endpoint, fd_store, sockets, _mark: ownership::mark(endpoint.ip) }
    }

    pub fn create(endpoint: Endpoint) -> Result<Self> {
        // Without `SO_REUSEPORT` this fails if anyone has the port, where a member would silently
        // join a stranger's group or take a wildcard socket's packets.
        drop(bound_socket(endpoint, Sharing::Exclusive)?);
        let mut group = Self::new(endpoint, Vec::new(), FdStore::new()?);
        group.grow_to_hold(Slot::HELPER)?;
        Ok(group)
    }

    pub fn recover(endpoint: Endpoint, fd_store: FdStore) -> Result<Self> {
        let group = Self::new(endpoint, fd_store.contents()?, fd_store);
        // The last helper may have died between parking and steering.
        group.steer()?;
        Ok(group)
    }

    pub fn socket(&self, slot: Slot) -> Option<BorrowedFd<'_>> {
        self.sockets.get(usize::from(slot.get())).map(AsFd::as_fd)
    }

    pub fn slots(&self) -> impl ExactSizeIterator<Item = Slot> + use<> {
        (0..self.sockets.len() as u16).map(Slot)
    }

    pub fn grow_to_hold(&mut self, slot: Slot) -> Result<()> {
        while self.socket(slot).is_none() {
            // The fd store has room for few messages, and the user for few descriptors in flight.
            let count = (self.sockets.len() / 8).clamp(4, MAX_DESCRIPTORS);
            let count = count.min(usize::from(Slot::PROCESSES) + 1 - self.sockets.len());
            // A failure closes only the group's last sockets, which renumbers no others.
            let batch = (0..count).map(|_| bound_socket(self.endpoint, Sharing::Group));
            let batch = batch.collect::<Result<Vec<_>>>()?;
            self.fd_store.park(&batch)?;
            self.sockets.extend(batch);
        }
        self.steer()
    }

    fn steer(&self) -> Result<()> {
        let socket = self.socket(Slot::HELPER).ok_or(Errno::PROTO)?;
        options::steer_group(socket, &mut steering(self.sockets.len() as u32))
    }
}

#[derive(PartialEq)]
enum Sharing {
    Exclusive,
    Group,
}

fn bound_socket(endpoint: Endpoint, sharing: Sharing) -> Result<PrivateFd> {
    let ipv4 = endpoint.ip.is_ipv4();
    let family = if ipv4 { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::DGRAM, SOCKET_FLAGS, None)?;
    sockopt::set_socket_reuseport(&socket, sharing == Sharing::Group)?;
    // An IPv6 address is tentative at first, and a group must grow even while its address is away.
    sockopt::set_ip_freebind(&socket, true)?;
    if !ipv4 {
        options::accept_zero_ipv6_checksums(socket.as_fd())?;
    }
    net::bind(&socket, &SocketAddr::from(endpoint))?;
    Ok(socket.into())
}

/// Maps a UDP payload to the index of a socket. Linux would answer an index past the group's end
/// by hashing, so such packets go to the helper, as do those too short to be one.
fn steering(sockets: u32) -> [sock_filter; 8] {
    const BASE_HEADER_AND_CRC: u32 = 16;
    const DESTINATION_WORD: u32 = 4;
    let jump = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let step = |code, k| jump(code, k, 0, 0);
    [
        step(BPF_LD | BPF_W | BPF_LEN, 0),
        jump(BPF_JMP | BPF_JGE | BPF_K, BASE_HEADER_AND_CRC, 0, 4),
        step(BPF_LD | BPF_W | BPF_ABS, DESTINATION_WORD),
        step(BPF_ALU | BPF_AND | BPF_K, Qpn::MULTICAST.get()),
        step(BPF_ALU | BPF_RSH | BPF_K, Slot::INDEX_BITS),
        jump(BPF_JMP | BPF_JGE | BPF_K, sockets, 0, 1),
        step(BPF_RET | BPF_K, Slot::HELPER.get().into()),
        step(BPF_RET | BPF_A, 0),
    ]
}
