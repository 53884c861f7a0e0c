//! Requests to the kernel about interfaces, addresses and routes.

use std::io;
use std::os::fd::OwnedFd;

use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::RouteNetlinkMessage as Message;
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

/// The kernel sends no more at once.
const MAX_DATAGRAM: usize = 32 << 10;
const ALIGNMENT: usize = 4;

/// It stays with the network namespace in which it was opened.
pub struct Rtnetlink {
    questions: OwnedFd,
    buffer: Vec<u8>,
}

impl Rtnetlink {
    pub fn open() -> io::Result<Self> {
        Ok(Self { questions: Self::socket(0)?, buffer: vec![0; MAX_DATAGRAM] })
    }

    /// One that hears the news of these groups, and never blocks.
    pub fn socket(groups: u32) -> io::Result<OwnedFd> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
        Ok(net::bind(&socket, &SocketAddrNetlink::new(0, groups)).map(|()| socket)?)
    }

    /// The kernel answers within the call that asks, so this never waits, and takes all there is.
    pub fn ask(&mut self, question: Message, flags: u16) -> io::Result<Vec<Message>> {
        let mut message = NetlinkMessage::from(question);
        message.header.flags = NLM_F_REQUEST | flags;
        message.finalize();
        let bytes = &mut self.buffer[..message.buffer_len()];
        bytes.fill(0);
        message.serialize(bytes);
        net::send(&self.questions, bytes, SendFlags::empty())?;
        let (mut replies, mut outcome) = (Vec::new(), Ok(()));
        loop {
            let part = match net::recv(&self.questions, &mut self.buffer, RecvFlags::empty()) {
                Ok((length, _)) => parse(&self.buffer[..length], &mut replies),
                Err(Errno::AGAIN) => return outcome.map(|()| replies),
                // A part is lost. The rest must not be left to pass for the next answer.
                Err(Errno::NOBUFS) if outcome.is_ok() => Err(Errno::NOBUFS.into()),
                Err(error) => return Err(error.into()),
            };
            outcome = outcome.and(part);
        }
    }
}

fn parse(mut datagram: &[u8], replies: &mut Vec<Message>) -> io::Result<()> {
    while !datagram.is_empty() {
        let message = NetlinkMessage::deserialize(datagram).map_err(io::Error::other)?;
        let length = (message.header.length as usize).next_multiple_of(ALIGNMENT);
        datagram = datagram.get(length..).unwrap_or_default();
        match message.payload {
            NetlinkPayload::InnerMessage(reply) => replies.push(reply),
            NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
            _ => {}
        }
    }
    Ok(())
}
