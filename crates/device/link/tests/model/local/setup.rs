//! A ring between two of loom's threads.

use std::os::fd::BorrowedFd;

use loom::sync::mpsc::{Receiver, Sender, channel};
use rustix::net::{AddressFamily, RecvFlags, SocketType, socketpair};
use softrdma_host::{Connection, SOCKET_FLAGS};

use super::ends::{Inbound, Outbound};
use crate::memory;

pub fn ring(mr_table: Option<BorrowedFd<'_>>) -> (Outbound, Inbound) {
    let (near, far) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SOCKET_FLAGS, None).unwrap();
    let (mut outbound, far) = (
        Outbound::over(
            softrdma_host::Slot::of(softrdma_wire::Qpn::new(0)),
            Connection(near.into()),
        )
        .unwrap(),
        Connection(far.into()),
    );
    let ring = Inbound::read_handshake(&far).unwrap();
    let inbound = Inbound::new(far, ring, mr_table);
    assert!(outbound.answer_doorbell(true).is_ok());
    (outbound, inbound)
}

/// Stands in for the kernel, which wakes whoever sleeps on a socket. A doorbell that is never rung
/// leaves the sleeper waiting, which loom reports as a deadlock.
pub struct Doorbell {
    socket: Connection,
    sleeper: Sender<()>,
}

impl Doorbell {
    pub fn of(socket: &Connection) -> (Self, Receiver<()>) {
        let (sleeper, bed) = channel();
        (Self { socket: Connection(rustix::io::dup(socket).unwrap().into()), sleeper }, bed)
    }

    pub fn pass_on(&self) {
        memory::notice_writes();
        while self.socket.receive::<u8>(RecvFlags::empty()).is_ok() {
            self.sleeper.send(()).unwrap();
        }
    }
}
