//! PDUs over a channel.

use std::net::SocketAddr;
use std::time::Duration;

use softrdma::{Access, Buffer, Channel, ConnectOptions, Device, QueueOptions, Region, Returned};
use softrdma_iscsi::iser::{self, HEADERS_LENGTH, PrivateData};
use softrdma_iscsi::pdu::{self, Request, Response};

use crate::protocol::SEGMENT_LENGTH;
use crate::{Error, ErrorKind, Result};

const MAX_UNEXPECTED: usize = 16;
/// The answers to one ping and one logout.
const SESSION_RESPONSES: usize = 2;
/// Room for answers to pings from a target that knows no limit on them.
const SPARE_DESCRIPTORS: usize = 256;

/// What may arrive at once, and so how many receives a connection keeps posted (RFC 7145 8.1).
#[derive(Clone, Copy, Debug)]
pub struct Depths {
    pub commands: usize,
    /// What we declare as `MaxOutstandingUnexpectedPDUs`.
    pub unexpected: u32,
}

impl Depths {
    /// Up to `commands`, as far as the device's queues allow.
    pub fn new(device: &Device, commands: usize) -> Self {
        let room = device.limits().queue_depth;
        let unexpected = (room / 4).clamp(2, MAX_UNEXPECTED);
        let left = room.saturating_sub(unexpected + SESSION_RESPONSES);
        Self { commands: commands.min(left).max(1), unexpected: unexpected as u32 }
    }

    fn receives(self) -> usize {
        self.commands + self.unexpected as usize + SESSION_RESPONSES
    }
}

pub struct Received {
    pub response: Response,
    pub data: Buffer,
    /// The key that the target closed with this PDU.
    pub invalidated: Option<u32>,
}

pub struct Wire {
    pub channel: Channel,
}

impl Wire {
    /// Does not wait. What is sent goes out once the connection is made.
    pub fn connect(device: &Device, portal: SocketAddr, depths: Depths) -> Result<Self> {
        let limits = device.limits();
        // A command takes two places: one to open its buffer, and one to send.
        let send_depth = (2 * depths.receives()).min(limits.queue_depth);
        let queues = (QueueOptions::new().sges(1).send_depth(send_depth))
            .descriptors(send_depth + depths.receives() + SPARE_DESCRIPTORS)
            .receive_depth(depths.receives())
            .receive_length(HEADERS_LENGTH + SEGMENT_LENGTH);
        let channel = Channel::reliable(device, &queues).map_err(Error::other)?;
        let private_data = PrivateData { invalidation: limits.invalidation }.encode();
        let settings = ConnectOptions::new().private_data(private_data).read_depth(1);
        channel.start_connect(portal, &settings).map_err(Error::connection)?;
        Ok(Self { channel })
    }

    /// Opens a buffer to the target, or a copy of it if it is another device's.
    pub fn expose(&self, buffer: Buffer, access: Access) -> Result<Region, Returned<Buffer>> {
        self.channel.expose(buffer, access).or_else(|refused| {
            if refused.error().kind() != softrdma::ErrorKind::InvalidInput {
                return Err(refused);
            }
            let foreign = refused.into_inner();
            let copy = self.channel.device().allocate_from(&foreign);
            self.channel.expose(copy.unwrap_or(foreign), access)
        })
    }

    /// Sends a PDU that opens no buffer.
    pub fn send(&self, request: impl Into<Request>, data: &[u8]) -> Result<()> {
        self.send_with(iser::Header::default(), request.into(), data)
    }

    /// Never waits. Only a target that sends on without acknowledging can use the descriptors up.
    pub fn send_with(&self, header: iser::Header, request: Request, data: &[u8]) -> Result<()> {
        let end = HEADERS_LENGTH + data.len();
        let length = end + pdu::padding(data.len());
        let mut message = self.channel.device().allocate_dirty(length).map_err(Error::other)?;
        message[..HEADERS_LENGTH].copy_from_slice(&header.before(&request.encode(data.len())));
        message[HEADERS_LENGTH..end].copy_from_slice(data);
        message[end..].fill(0);
        self.channel.send(message, Duration::ZERO).map_err(|refused| match refused.error().kind() {
            softrdma::ErrorKind::TimedOut => Error::connection("the target takes no more PDUs"),
            _ => Error::connection(refused),
        })
    }

    /// As `receive`. LIO's refusals can be lost in its haste to disconnect, so the end of a connection
    /// that was made is an error of the kind `hang_up`, which says so.
    pub fn receive_login(&self, timeout: Duration, hang_up: ErrorKind) -> Result<Option<Received>> {
        self.receive(timeout).map_err(|error| {
            let was_connected = self.channel.wait_connected(Duration::ZERO).is_ok();
            if error.kind() != ErrorKind::Connection || !was_connected {
                return error;
            }
            let advice = "some targets hang up to refuse a name or the CHAP secrets";
            Error::new(hang_up, format_args!("{error} ({advice})"))
        })
    }

    pub fn receive(&self, timeout: Duration) -> Result<Option<Received>> {
        let mut message = match self.channel.receive(timeout) {
            Err(error) if error.kind() == softrdma::ErrorKind::TimedOut => return Ok(None),
            message => message.map_err(Error::connection)?,
        };
        let parts = iser::Message::parse(&message.data).map_err(Error::protocol)?;
        let response = Response::parse(parts.basic).map_err(Error::protocol)?;
        let (offset, length) = (parts.data_offset(), parts.data.len());
        let mut data = message.data.split_off(offset);
        data.truncate(length);
        Ok(Some(Received { response, data, invalidated: message.arrival.invalidated }))
    }
}
