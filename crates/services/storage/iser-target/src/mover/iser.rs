//! PDUs in sends, and data by RDMA reads and writes (RFC 7145).

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use softrdma::{
    Buffer, BufferList, Channel, ConnectOptions, ConnectRequest, Device, Notifier, Peer,
    QueueOptions, RemoteBuffer, Transfer, Work,
};
use softrdma_iscsi::TaskTag;
use softrdma_iscsi::iser::{self, Message, PrivateData, SteeringTag};
use softrdma_iscsi::negotiation::Parameters;
use softrdma_iscsi::pdu::{self, Response};

use super::Mover;
use crate::memory::{Lease, Leased};
use crate::session::{Capacity, End, Incoming, Outgoing, Session};

/// The default of MaxAHSLength, which we do not raise.
const ADDITIONAL_HEADERS: usize = 256;
/// Every send has one buffer for its headers and one for its data, whatever else the adapter can
/// or cannot do. The channel fits reads and writes to their own limits.
const SGES: usize = 2;
/// With so many sends and reads unfinished, no PDU is taken.
const CONGESTED: usize = 512;
/// Over UDP, one trip through the kernel takes packets of one length, and a write's first packet is
/// longer than the rest. So a short read's data goes as writes of one packet each, and the data of
/// many reads then takes one trip.
const PIECE: usize = 1 << 10;
const MAX_PIECES: usize = 8;
/// More than those with their writes, and what the commands that the session holds can still add.
const DESCRIPTORS: usize = (4 + MAX_PIECES) * CONGESTED;
/// Work is held back for a batch until it weighs this much. With longer batches the two ends would
/// take turns instead of working at once.
const BATCH_WEIGHT: usize = 64 << 10;
/// What a response weighs beside the bytes of its data.
const RESPONSE_WEIGHT: usize = 4 << 10;

pub struct Iser {
    channel: Channel,
    notifier: Notifier,
    receives: usize,
    invalidates: bool,
    is_over_udp: bool,
    /// Sends and reads wait until the writes of their whole batch have been submitted.
    batch: Vec<(Work, Purpose)>,
    /// In the order in which they finish.
    unfinished: VecDeque<(Transfer, Purpose)>,
    batch_weight: usize,
}

enum Purpose {
    /// The write before it, if there is one, has then finished with its buffer.
    Send {
        _lease: Option<Lease>,
    },
    Read {
        tag: TaskTag,
        before: Leased<Buffer>,
        after: Buffer,
    },
}

impl Iser {
    pub fn accept(device: &Device, request: ConnectRequest) -> softrdma::Result<Self> {
        let receives = Capacity::RDMA_RECEIVES.min(device.limits().queue_depth);
        let queues = QueueOptions::new()
            .sges(SGES)
            .descriptors(DESCRIPTORS)
            .receive_depth(receives)
            .receive_length(iser::HEADERS_LENGTH + ADDITIONAL_HEADERS + Capacity::DEFAULT_SEGMENT);
        let channel = Channel::reliable(device, &queues)?;
        let notifier = channel.notifier()?;
        let invalidates = device.limits().invalidation
            && PrivateData::parse(&request.peer().private_data).invalidation;
        let answer = PrivateData { invalidation: invalidates }.encode();
        let Peer { address, local_address, .. } = request.peer();
        let is_over_udp = device.is_built_in() && address.ip() != local_address.ip();
        channel.start_accept(request, &ConnectOptions::new().private_data(answer))?;
        let (batch, unfinished) = Default::default();
        Ok(Self {
            channel,
            notifier,
            receives,
            invalidates,
            is_over_udp,
            batch,
            unfinished,
            batch_weight: 0,
        })
    }

    fn message(&self, pdu: Response, data: &[u8]) -> softrdma::Result<Work> {
        let device = self.channel.device();
        let headers = iser::Header::default().before(&pdu.encode(data.len()));
        let mut buffers = BufferList::from(device.allocate_from(&headers)?);
        if !data.is_empty() {
            let mut segment = device.allocate(data.len() + pdu::padding(data.len()))?;
            segment[..data.len()].copy_from_slice(data);
            buffers.push(segment);
        }
        Ok(Work::send(buffers))
    }

    fn submit(&mut self, work: Work, weight: usize, purpose: Purpose) -> softrdma::Result<()> {
        self.batch_weight += weight;
        self.batch.push((work, purpose));
        if self.batch_weight < BATCH_WEIGHT { Ok(()) } else { self.send_batch() }
    }

    fn send_batch(&mut self) -> softrdma::Result<()> {
        self.batch_weight = 0;
        let count = self.batch.len();
        for ((work, purpose), number) in self.batch.drain(..).zip(1..) {
            let work = if number < count { work.more() } else { work };
            self.unfinished.push_back((self.channel.submit(work, Duration::ZERO)?, purpose));
        }
        Ok(())
    }

    fn write(&mut self, mut bytes: Buffer, mut to: SteeringTag) -> softrdma::Result<()> {
        let is_short = self.is_over_udp && bytes.len() <= MAX_PIECES * PIECE;
        let submit = |bytes: Buffer, to| {
            let to = remote(to, &bytes);
            self.channel.submit(Work::write(bytes, to).more(), Duration::ZERO).map(drop)
        };
        while is_short && bytes.len() > PIECE {
            submit(bytes.split_to(PIECE), to)?;
            to.address = to.address.wrapping_add(PIECE as u64);
        }
        Ok(submit(bytes, to)?)
    }
}

fn remote(tag: SteeringTag, buffer: &Buffer) -> RemoteBuffer {
    RemoteBuffer::new(tag.address, buffer.len() as u64, tag.key)
}

impl Mover for Iser {
    type Memory = Device;

    const CAN_SPIN: bool = true;

    fn memory(&self) -> Device {
        self.channel.device().clone()
    }

    fn capacity(&self) -> Capacity {
        Capacity::Rdma { receives: self.receives }
    }

    fn begin(&mut self, _: &Parameters) {}

    fn receive(&mut self, session: &mut Session<Device>) -> Result<bool, End> {
        if self.unfinished.len() + self.batch.len() >= CONGESTED {
            return Ok(false);
        }
        let Some(message) = self.channel.try_receive()? else { return Ok(false) };
        let Message { header, basic, data, .. } = Message::parse(&message.data)?;
        session.handle_pdu(Incoming { header: basic, data, steering: header, is_intact: true });
        Ok(true)
    }

    fn send(&mut self, outgoing: Outgoing<Buffer>) -> Result<(), End> {
        match outgoing {
            Outgoing::Pdu(pdu, data) => {
                let work = self.message(pdu, &data)?;
                self.submit(work, RESPONSE_WEIGHT, Purpose::Send { _lease: None })?;
            }
            Outgoing::Status { response, segment, data, steering } => {
                let (mut weight, mut _lease) = (RESPONSE_WEIGHT, None);
                if let Some((Leased { mut bytes, lease }, length)) = data {
                    let to = steering.read.ok_or(End::Violation("a read has no steering tag"))?;
                    bytes.truncate(length);
                    self.write(bytes, to)?;
                    (weight, _lease) = (weight + length, Some(lease));
                }
                let mut work = self.message(response.into(), &segment)?;
                // RFC 7145 7.3.2.
                if let Some(tag) = steering.read.or(steering.write).filter(|_| self.invalidates) {
                    work = work.invalidating(tag.key);
                }
                self.submit(work, weight, Purpose::Send { _lease })?;
            }
            Outgoing::Fetch { tag, buffer: mut before, range, from } => {
                let after = before.bytes.split_off(range.end);
                let part = before.bytes.split_off(range.start);
                let from = remote(from, &part);
                let purpose = Purpose::Read { tag, before, after };
                self.submit(Work::read(part, from), RESPONSE_WEIGHT + range.len(), purpose)?;
            }
        }
        Ok(())
    }

    fn flush(&mut self, session: &mut Session<Device>) -> Result<bool, End> {
        self.send_batch()?;
        let count = self.unfinished.len();
        while let Some((transfer, purpose)) = self.unfinished.pop_front_if(|it| it.0.is_finished())
        {
            let mut buffers = transfer.finish(Duration::ZERO)?;
            if let Purpose::Read { tag, mut before, after } = purpose {
                for piece in buffers.drain().chain([after]) {
                    before.bytes.unsplit(piece).expect("the pieces were split from it");
                }
                session.handle_fetched(tag, before);
            }
        }
        Ok(self.unfinished.len() < count)
    }

    fn arm(&mut self) {
        self.notifier.reset();
    }

    fn sleep(&mut self, bell: BorrowedFd<'_>, timeout: Duration) {
        self.notifier.wait(bell, timeout);
    }

    fn close(&mut self, timeout: Duration) {
        _ = self.send_batch().and_then(|()| self.channel.flush(timeout));
    }
}
