//! Feeds a queue pair packets, requests and time, and asserts on what comes out.

use std::ops::{Deref, DerefMut};

use super::prelude::*;

pub const MEMORY_LENGTH: u64 = 0x1_0000;
pub const TIMEOUT: Duration = Duration::from_nanos(4096 << MIN_ACK_TIMEOUT);
pub const TICK: Duration = Duration::from_nanos(1);
pub const PLENTY: SendBudget = SendBudget { burst: 64, window: u32::MAX, read: u32::MAX };

pub struct Script {
    node: Node,
    /// Opens all of the memory, to everything.
    pub key: Key,
    pub budget: SendBudget,
    /// Sends and receives each get ids from 0 on.
    sends: u64,
    receives: u64,
}

impl Deref for Script {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl DerefMut for Script {
    fn deref_mut(&mut self) -> &mut Node {
        &mut self.node
    }
}

impl Script {
    pub fn in_reset(plan: Plan) -> Self {
        let mut node = Node::in_reset(plan, Arena::new(original(0, MEMORY_LENGTH as u32)));
        let key = node.register(0..MEMORY_LENGTH, READ_WRITE);
        Self { node, key, budget: PLENTY, sends: 0, receives: 0 }
    }

    pub fn new(plan: Plan) -> Self {
        let mut script = Self::in_reset(plan);
        script.connect();
        script
    }

    /// On a fast path that has lost packets.
    pub fn on_fast_path(plan: Plan, round_trip: Duration) -> Self {
        let mut script = Self::new(plan);
        script.qp.advise(Advice {
            probe_timeout: Some(3 * round_trip),
            is_fast: true,
            ..Advice::default()
        });
        script
    }

    pub fn of_kind(kind: QpKind) -> Self {
        Self::new(Plan { kind, ..RC })
    }

    pub fn at(&self, address: u64) -> RemoteAddress {
        RemoteAddress { address, key: self.key }
    }

    pub fn sge(&self, address: u64, length: u32) -> Sge {
        Sge { address, length, key: self.key }
    }

    pub fn try_post(
        &mut self,
        operation: Operation,
        data: Data<'_>,
        flags: SendFlags,
    ) -> Result<(), VerbError> {
        let (id, recipient) = (WorkId(self.sends), self.recipient());
        self.post_send(&SendRequest { id, operation, data, flags, recipient })?;
        self.sends += 1;
        Ok(())
    }

    pub fn post_list(&mut self, operation: Operation, list: &[Sge]) -> &mut Self {
        self.try_post(operation, Data::List(list), SendFlags::empty()).unwrap();
        self
    }

    /// Posts a request whose buffer starts at address 0.
    pub fn post(&mut self, operation: Operation, length: u32) -> &mut Self {
        self.post_with(operation, length, SendFlags::empty())
    }

    pub fn post_with(&mut self, operation: Operation, length: u32, flags: SendFlags) -> &mut Self {
        self.try_post(operation, Data::List(&[self.sge(0, length)]), flags).unwrap();
        self
    }

    pub fn post_small(&mut self, count: u32) -> &mut Self {
        (0..count).fold(self, |script, _| script.post(SEND, 8))
    }

    pub fn receive_into(&mut self, list: &[Sge]) -> &mut Self {
        self.node.post_receive(self.receives, list).unwrap();
        self.receives += 1;
        self
    }

    /// Posts receives of 1 KiB, all at address 0.
    pub fn receives(&mut self, count: u32) -> &mut Self {
        (0..count).fold(self, |script, _| script.receive_into(&[script.sge(0, 1024)]))
    }

    pub fn enter(&mut self, state: QpState) -> &mut Self {
        self.modify(&to(state)).unwrap();
        self
    }

    /// Fills in what every packet of this queue pair has.
    pub fn addressed(&self, mut frame: Frame) -> Frame {
        let headers = &mut frame.headers;
        headers.service = self.plan.kind.service();
        headers.datagram = Deth { qkey: QKEY, source: self.plan.peer() };
        if headers.shared_queue == SrqNumber::default() {
            headers.shared_queue = SrqNumber::new(1);
        }
        frame
    }

    /// One packet, as it would be parsed from the wire.
    #[track_caller]
    pub fn feed(&mut self, frame: Frame) -> &mut Self {
        let frame = reparsed(&self.addressed(frame));
        self.accept(&frame, None).unwrap();
        self
    }

    #[track_caller]
    pub fn feed_burst(&mut self, burst: Frame) -> &mut Self {
        let (burst, mtu) = (self.addressed(burst), self.plan.mtu);
        self.accept(&burst, Some(mtu)).unwrap();
        self
    }

    pub fn wait(&mut self, time: Duration) -> &mut Self {
        self.now += time;
        if self.qp.poll_timeout().is_some_and(|due| due <= self.now) {
            self.with(|qp, cx| qp.handle_timeout(cx));
        }
        self
    }

    /// Every packet that the queue pair has to send.
    pub fn drain(&mut self) -> Vec<Frame> {
        let (budget, mtu) = (self.budget, self.plan.mtu);
        let bursts: Vec<_> = std::iter::from_fn(|| self.transmit(budget)).collect();
        bursts.iter().flat_map(|burst| burst.split(mtu)).collect()
    }

    #[track_caller]
    pub fn emits(&mut self, expected: impl IntoIterator<Item = Frame>) -> &mut Self {
        let actual: Vec<_> = self.drain().into_iter().map(essence).collect();
        let expected = expected.into_iter().map(|frame| essence(self.addressed(frame)));
        assert_eq!(actual, expected.collect::<Vec<_>>());
        self
    }

    #[track_caller]
    pub fn emits_count(&mut self, count: usize) -> &mut Self {
        assert_eq!(self.drain().len(), count);
        self
    }

    #[track_caller]
    pub fn completes(&mut self, expected: &[(u64, Status)]) -> &mut Self {
        assert_eq!(outcomes(self.node.poll(self.node.send_cq)), expected);
        self
    }

    #[track_caller]
    pub fn completes_receives(&mut self, expected: &[(u64, Status)]) -> &mut Self {
        assert_eq!(outcomes(self.received()), expected);
        self
    }

    pub fn received(&mut self) -> Vec<Completion> {
        self.node.poll(self.node.receive_cq)
    }

    #[track_caller]
    pub fn raises(&mut self, expected: &[QpEvent]) -> &mut Self {
        let event = |event: &QpEvent| PendingEvent::Event(Event::Qp(self.plan.qpn(), *event));
        let expected: Vec<_> = expected.iter().map(event).collect();
        assert_eq!(self.pending_events(), expected);
        self
    }

    #[track_caller]
    pub fn is_in(&mut self, state: QpState) -> &mut Self {
        assert_eq!(self.qp.state(), state);
        self
    }

    #[track_caller]
    pub fn holds(&mut self, address: u64, bytes: Vec<u8>) -> &mut Self {
        assert_eq!(self.memory.read(address, bytes.len() as u32), bytes);
        self
    }

    #[track_caller]
    pub fn is_untouched(&mut self) -> &mut Self {
        assert!(self.memory.journal.is_empty(), "memory has changed");
        self
    }
}

fn outcomes(completions: Vec<Completion>) -> Vec<(u64, Status)> {
    completions.iter().map(|completion| (completion.id.0, completion.status)).collect()
}

fn reparsed(Frame { headers, payload }: &Frame) -> Frame {
    let bytes = Packet { headers: *headers, payload }.to_bytes();
    Frame { headers: Packet::parse(&bytes).unwrap().headers, payload: payload.clone() }
}

/// Blanks the fields that have tests of their own.
fn essence(frame: Frame) -> Frame {
    reparsed(&frame).with(|headers| {
        (headers.destination, headers.ack_request) = (Qpn::default(), false);
        headers.datagram = Deth::default();
        if let Body::Acknowledge(aeth)
        | Body::ReadResponse(aeth)
        | Body::AtomicAcknowledge { aeth, .. } = &mut headers.body
        {
            aeth.msn = Msn::default();
        }
    })
}
