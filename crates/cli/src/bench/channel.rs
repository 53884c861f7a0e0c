//! One end of the benchmark's reliable connection. It checks every message that it hands out.

use std::collections::VecDeque;
use std::ops::Range;
use std::thread;
use std::time::Instant;

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize};
use softrdma_device::wire::{Immediate, Key, Psn, Qpn, RemoteAddress, RnrTimer, Route, Trailer};
use softrdma_device::{
    Access, Capacities, Completed, Completion, Config, CqId, Data, Device, EventQueue, Observer,
    Operation, QpChanges, QpKind, QpSetup, QpState, ReceiveRequest, ReceiveTarget, Recipient,
    SendFlags, SendRequest, Status, WorkId,
};

use super::memory::Memory;
use super::partner::{Partner, TIMEOUT};
use super::payload::{self, LARGE, SMALL, Shape, TARGET_BYTES};

/// Unless the device allows less.
const QUEUE_DEPTH: u32 = 1024;
/// A queue's depth is made of this many batches. One send in a batch is signalled, and a batch of
/// receives is posted again in one call.
const BATCHES: u64 = 16;
const COMPLETIONS_PER_POLL: usize = 64;
const POLLS_BETWEEN_CHECKS: u32 = 2000;
const WANTS_RECEIPT: Immediate = Immediate([1; 4]);

#[derive(Clone, Copy)]
pub enum Message {
    /// A small send.
    Ping,
    /// An RDMA write with immediate data.
    Write { shape: Shape, wants_receipt: bool },
}

/// What the other process needs to connect.
#[derive(Serialize, Deserialize)]
struct Card {
    qpn: u32,
    psn: u32,
    target: (u64, u32),
}

pub struct Channel {
    /// First, so that the child ends before the queue pair that it talks to.
    partner: Partner,
    device: Device,
    cq: CqId,
    qpn: Qpn,
    depth: u64,
    pool: Vec<u8>,
    source: Memory,
    target: Memory,
    receive_buffers: Memory,
    remote: RemoteAddress,
    arrived: VecDeque<Completion>,
    /// Messages so far. Each count is also the sequence number of the next.
    sent: u64,
    completed: u64,
    received: u64,
    receives_posted: u64,
}

impl Channel {
    /// Opens the device before `partner` is called, so that only one process reports a failure.
    pub fn connect(
        config: &Config,
        partner: impl FnOnce() -> anyhow::Result<Partner>,
    ) -> anyhow::Result<Self> {
        let device = Device::open(config)?;
        let domain = device.create_domain()?;
        let observer = || anyhow::Ok(Observer { events: EventQueue::new()?.into(), cookie: 0 });
        let limits = device.limits();
        let depth = QUEUE_DEPTH.min(limits.max_requests).min(limits.max_completions / 2);
        let cq = device.create_cq(2 * depth, observer()?, None)?;
        let setup = QpSetup {
            kind: QpKind::Rc,
            domain,
            send_cq: Some(cq),
            receive_cq: Some(cq),
            shared_queue: None,
            capacities: Capacities {
                send_requests: depth,
                receive_requests: depth,
                send_sges: 1,
                receive_sges: 1,
                inline_bytes: 0,
            },
            signal_all: false,
        };
        let (qpn, _) = device.create_qp(&setup, observer()?)?;
        let register = |bytes, access| Memory::register(&device, domain, bytes, access);
        let pool = payload::pool();
        let target = register(vec![0; TARGET_BYTES], Access::LOCAL_WRITE | Access::REMOTE_WRITE)?;
        let mut channel = Self {
            source: register(pool.clone(), Access::empty())?,
            receive_buffers: register(vec![0; depth as usize * SMALL.bytes], Access::LOCAL_WRITE)?,
            remote: RemoteAddress::default(),
            arrived: VecDeque::new(),
            partner: partner()?,
            target,
            device,
            cq,
            qpn,
            depth: depth.into(),
            pool,
            sent: 0,
            completed: 0,
            received: 0,
            receives_posted: 0,
        };
        channel.handshake()?;
        Ok(channel)
    }

    fn handshake(&mut self) -> anyhow::Result<()> {
        let RemoteAddress { address, key } = self.target.start();
        let ours = Card { qpn: self.qpn.get(), psn: rand::random(), target: (address, key.0) };
        let theirs = self.partner.exchange(&ours)?;
        self.remote = RemoteAddress { address: theirs.target.0, key: Key(theirs.target.1) };
        let gid = self.device.port().main().ip.into();
        let init = QpChanges {
            state: Some(QpState::Init),
            access: Some(Access::REMOTE_WRITE),
            partition_index: Some(0),
            port: Some(1),
            ..QpChanges::default()
        };
        let ready_to_receive = QpChanges {
            state: Some(QpState::ReadyToReceive),
            route: Some(Route::new(gid, gid)),
            path_mtu: Some(self.device.port().active_mtu()),
            peer: Some(Qpn::new(theirs.qpn)),
            receive_psn: Some(Psn::new(theirs.psn)),
            responder_depth: Some(0),
            rnr_timer: RnrTimer::from_code(1),
            ..QpChanges::default()
        };
        // The values that perftest and most other programs use.
        let ready_to_send = QpChanges {
            state: Some(QpState::ReadyToSend),
            send_psn: Some(Psn::new(ours.psn)),
            initiator_depth: Some(0),
            ack_timeout: Some(14),
            retry_count: Some(7),
            rnr_retry_count: Some(7),
            ..QpChanges::default()
        };
        for changes in [init, ready_to_receive, ready_to_send] {
            self.device.modify_qp(self.qpn, &changes)?;
        }
        self.post_receives()?;
        self.partner.exchange(&())
    }

    /// How many writes may be under way, so that each finds a place and a receive.
    pub fn window(&self, shape: Shape) -> u64 {
        shape.depth.min(self.depth / 2)
    }

    /// Posts the messages as one list.
    pub fn send(&mut self, messages: impl ExactSizeIterator<Item = Message>) -> anyhow::Result<()> {
        let (first, count) = (self.sent, messages.len() as u64);
        self.poll_until(|channel| first + count - channel.completed <= channel.depth)?;
        self.device.post_sends(self.qpn, |batch| {
            (first..).zip(messages).try_for_each(|(sequence, message)| {
                let (shape, operation) = self.operation(sequence, message);
                let signalled = (sequence + 1).is_multiple_of(self.depth.div_ceil(BATCHES));
                batch.post(&SendRequest {
                    id: WorkId(sequence),
                    operation,
                    data: Data::List(&[self.source.element(shape.window(sequence))]),
                    flags: if signalled { SendFlags::SIGNALLED } else { SendFlags::empty() },
                    recipient: Recipient::Peer,
                })
            })
        })?;
        self.sent += count;
        Ok(())
    }

    /// Waits for the next message, and compares every byte with what it should be.
    pub fn receive(&mut self) -> anyhow::Result<Message> {
        self.poll_until(|channel| !channel.arrived.is_empty())?;
        let completion = self.arrived.pop_front().expect("it was awaited");
        let sequence = self.received;
        let length = completion.length as usize;
        let (message, shape, memory, offset) = if completion.operation == Completed::Receive {
            (Message::Ping, SMALL, &self.receive_buffers, self.receive_buffer(sequence).start)
        } else {
            let shape = if length == LARGE.bytes { LARGE } else { SMALL };
            let wants_receipt = completion.trailer == Trailer::Immediate(WANTS_RECEIPT);
            (Message::Write { shape, wants_receipt }, shape, &self.target, shape.place(sequence))
        };
        let intact =
            length == shape.bytes && memory.holds(offset, &self.pool[shape.window(sequence)]);
        ensure!(intact, "message {sequence}, of {length} bytes, is not what was sent");
        self.received += 1;
        if self.received.is_multiple_of(self.depth.div_ceil(BATCHES)) {
            self.post_receives()?;
        }
        Ok(message)
    }

    fn operation(&self, sequence: u64, message: Message) -> (Shape, Operation) {
        let Message::Write { shape, wants_receipt } = message else {
            return (SMALL, Operation::Send(Trailer::None));
        };
        let address = self.remote.address + shape.place(sequence) as u64;
        let immediate = Some(if wants_receipt { WANTS_RECEIPT } else { Immediate::default() });
        (shape, Operation::Write { to: RemoteAddress { address, ..self.remote }, immediate })
    }

    fn post_receives(&mut self) -> anyhow::Result<()> {
        let wanted = self.received + self.depth;
        self.device.post_receives(ReceiveTarget::Qp(self.qpn), |batch| {
            (self.receives_posted..wanted).try_for_each(|sequence| {
                let list = &[self.receive_buffers.element(self.receive_buffer(sequence))];
                batch.post(&ReceiveRequest { id: WorkId(sequence), list })
            })
        })?;
        self.receives_posted = wanted;
        Ok(())
    }

    fn poll_until(&mut self, done: impl Fn(&Self) -> bool) -> anyhow::Result<()> {
        let mut waiting_since = None;
        loop {
            for _ in 0..POLLS_BETWEEN_CHECKS {
                if done(self) {
                    return Ok(());
                }
                self.poll()?;
            }
            self.partner.check()?;
            ensure!(
                waiting_since.get_or_insert_with(Instant::now).elapsed() < TIMEOUT,
                Partner::SILENT
            );
            // The other process may be waiting for this very core.
            thread::yield_now();
        }
    }

    fn poll(&mut self) -> anyhow::Result<()> {
        let mut failure = None;
        self.device.poll_cq(self.cq, COMPLETIONS_PER_POLL, |completion| {
            match completion.operation {
                _ if completion.status != Status::Success => {
                    failure = failure.or(Some(completion.status))
                }
                Completed::Receive | Completed::ReceiveWrite => self.arrived.push_back(*completion),
                _ => self.completed = completion.id.0 + 1,
            }
        })?;
        let Some(status) = failure else { return Ok(()) };
        self.partner.check()?;
        bail!("a request failed with the status {status:?}")
    }

    fn receive_buffer(&self, sequence: u64) -> Range<usize> {
        let start = (sequence % self.depth) as usize * SMALL.bytes;
        start..start + SMALL.bytes
    }
}
