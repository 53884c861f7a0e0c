//! One end of a connection: a queue pair and all that it works with.

use std::net::IpAddr;
use std::ops::Range;
use std::time::Instant;

use softrdma_transport::*;
use softrdma_wire::{Gid, Headers, Key, PathMtu, Psn, QKey, Qpn, RnrTimer, Route, SrqNumber};

use super::Arena;

pub const QKEY: QKey = QKey(0x1111);
pub const REMOTE: Access =
    Access::REMOTE_READ.union(Access::REMOTE_WRITE).union(Access::REMOTE_ATOMIC);
pub const READ_WRITE: Access = REMOTE.union(Access::LOCAL_WRITE).union(Access::BIND);
pub const RNR_TIMER: RnrTimer = RnrTimer::from_code(14).unwrap();

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// Which end this is, 0 or 1.
    pub side: u8,
    pub kind: QpKind,
    pub mtu: PathMtu,
    pub send_psn: u32,
    pub receive_psn: u32,
    pub depth: u8,
    pub ack_timeout: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub access: Access,
    pub capacities: Capacities,
    pub cq_entries: u32,
    pub shares_receives: bool,
    pub signal_all: bool,
    /// With none, it drops what follows a gap, as Linux and adapters do.
    pub reorder_buffers: usize,
}

pub const RC: Plan = Plan {
    side: 0,
    kind: QpKind::Rc,
    mtu: PathMtu::Bytes256,
    send_psn: 0,
    receive_psn: 0,
    depth: 16,
    ack_timeout: MIN_ACK_TIMEOUT,
    retry_count: 7,
    rnr_retry_count: RNR_RETRY_FOREVER,
    access: REMOTE,
    capacities: Capacities {
        send_requests: 32,
        receive_requests: 32,
        send_sges: 4,
        receive_sges: 4,
        inline_bytes: 600,
    },
    cq_entries: 1024,
    shares_receives: false,
    signal_all: true,
    reorder_buffers: 0,
};

impl Plan {
    pub fn qpn(&self) -> Qpn {
        Qpn::new(0x100 + u32::from(self.side))
    }

    pub fn peer(&self) -> Qpn {
        Qpn::new(0x101 - u32::from(self.side))
    }

    pub fn route(&self) -> Route {
        let gid = |side: u8| Gid::from(IpAddr::from([198, 51, 100, 1 + side]));
        Route::new(gid(self.side), gid(1 - self.side))
    }

    /// The changes that lead to Init, then to ReadyToReceive, then to ReadyToSend.
    pub fn steps(&self) -> [QpChanges; 3] {
        let (connected, reliable) = (self.kind != QpKind::Ud, self.kind.service().is_reliable());
        let init = QpChanges {
            partition_index: Some(0),
            port: Some(1),
            access: connected.then_some(self.access),
            qkey: (!connected).then_some(QKEY),
            ..to(QpState::Init)
        };
        let receiving = QpChanges {
            route: connected.then_some(self.route()),
            path_mtu: connected.then_some(self.mtu),
            peer: connected.then_some(self.peer()),
            receive_psn: connected.then_some(Psn::new(self.receive_psn)),
            responder_depth: reliable.then_some(self.depth),
            rnr_timer: reliable.then_some(RNR_TIMER),
            ..to(QpState::ReadyToReceive)
        };
        let sending = QpChanges {
            send_psn: Some(Psn::new(self.send_psn)),
            initiator_depth: reliable.then_some(self.depth),
            ack_timeout: reliable.then_some(self.ack_timeout),
            retry_count: reliable.then_some(self.retry_count),
            rnr_retry_count: reliable.then_some(self.rnr_retry_count),
            ..to(QpState::ReadyToSend)
        };
        [init, receiving, sending]
    }
}

pub fn to(state: QpState) -> QpChanges {
    QpChanges { state: Some(state), ..QpChanges::default() }
}

/// A packet or a burst, with its bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub headers: Headers,
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn split(&self, mtu: PathMtu) -> impl Iterator<Item = Self> {
        let mut rest = self.payload.as_slice();
        self.headers.packets(rest.len() as u32, mtu).map(move |(headers, length)| Self {
            headers,
            payload: rest.split_off(..length as usize).unwrap().to_vec(),
        })
    }
}

pub struct Node<M = Arena> {
    pub plan: Plan,
    pub now: Instant,
    pub resources: Resources,
    pub memory: M,
    pub qp: QueuePair,
    pub domain: DomainId,
    pub send_cq: CqId,
    pub receive_cq: CqId,
    pub srq: Option<SrqNumber>,
}

impl<M> Node<M> {
    pub fn in_reset(plan: Plan, memory: M) -> Self {
        let Plan { kind, capacities, signal_all, .. } = plan;
        let mut resources =
            Resources::new([plan.side; 32]).with_reorder_buffers(plan.reorder_buffers);
        let domain = resources.create_domain();
        let [send_cq, receive_cq] = [(); 2].map(|()| resources.create_cq(plan.cq_entries));
        let xrc = (kind == QpKind::XrcReceive).then(|| (resources.create_domain(), receive_cq));
        let (requests, sges) = (capacities.receive_requests, capacities.receive_sges);
        let srq = (plan.shares_receives || xrc.is_some())
            .then(|| resources.create_srq(&SrqSetup { domain, requests, sges, xrc }).unwrap());
        let setup = QpSetup {
            kind,
            domain: xrc.map_or(domain, |(xrc_domain, _)| xrc_domain),
            send_cq: Some(send_cq),
            receive_cq: Some(receive_cq),
            shared_queue: srq.filter(|_| xrc.is_none()),
            capacities,
            signal_all,
        };
        let qp = QueuePair::create(plan.qpn(), &setup, plan.mtu, &mut resources).unwrap();
        Self { plan, now: Instant::now(), resources, memory, qp, domain, send_cq, receive_cq, srq }
    }

    pub fn connected(plan: Plan, memory: M) -> Self {
        let mut node = Self::in_reset(plan, memory);
        node.connect();
        node
    }

    pub fn connect(&mut self) {
        self.plan.steps().iter().for_each(|step| self.modify(step).unwrap());
    }

    pub fn with<T>(&mut self, call: impl FnOnce(&mut QueuePair, &mut Context<'_, M>) -> T) -> T {
        let Self { now, resources, memory, qp, .. } = self;
        call(qp, &mut Context { now: *now, resources, memory })
    }

    pub fn modify(&mut self, changes: &QpChanges) -> Result<(), VerbError> {
        self.with(|qp, cx| qp.modify(changes, cx))
    }

    pub fn region(&self, range: Range<u64>, access: Access) -> Region {
        let Range { start, end } = range;
        Region { domain: self.domain, address: start, length: end - start, iova: start, access }
    }

    pub fn register(&mut self, range: Range<u64>, access: Access) -> Key {
        self.resources.register(self.region(range, access)).unwrap()
    }

    pub fn recipient(&self) -> Recipient {
        let (route, qpn) = (self.plan.route(), self.plan.peer());
        match self.plan.kind {
            QpKind::Ud => Recipient::Datagram { route, qpn, qkey: QKEY },
            QpKind::XrcSend => Recipient::SharedQueue(SrqNumber::new(1)),
            _ => Recipient::Peer,
        }
    }

    pub fn post_send(&mut self, request: &SendRequest<'_>) -> Result<(), VerbError> {
        self.qp.post_send(request)?;
        self.with(|qp, cx| qp.flush_if_stopped(cx));
        Ok(())
    }

    pub fn post_receive(&mut self, id: u64, list: &[Sge]) -> Result<(), VerbError> {
        let request = ReceiveRequest { id: WorkId(id), list };
        match self.srq {
            Some(srq) => self.resources.post_shared_receive(srq, &request)?,
            None => self.qp.post_receive(&request)?,
        }
        self.with(|qp, cx| qp.flush_if_stopped(cx));
        Ok(())
    }

    pub fn poll(&mut self, cq: CqId) -> Vec<Completion> {
        let mut completions = Vec::new();
        self.resources.poll_cq(cq, usize::MAX, |entry| completions.push(*entry)).unwrap();
        completions
    }

    pub fn pending_events(&mut self) -> Vec<PendingEvent> {
        let mut pending_events = Vec::new();
        self.resources.take_pending_events(&mut pending_events);
        pending_events
    }

    /// Hands over what the peer has sent.
    pub fn deliver(
        &mut self,
        headers: Headers,
        (payload, length): (M::Payload<'_>, u32),
        burst_mtu: Option<PathMtu>,
    ) -> Result<(), NotAdmitted>
    where
        M: Memory,
    {
        let route = &self.plan.route().reversed();
        self.with(|qp, cx| {
            qp.handle_packet(&Incoming { route, headers, payload, length, burst_mtu }, cx)
        })
    }
}

impl Node {
    pub fn accept(&mut self, frame: &Frame, burst_mtu: Option<PathMtu>) -> Result<(), NotAdmitted> {
        self.deliver(frame.headers, (&frame.payload, frame.payload.len() as u32), burst_mtu)
    }

    pub fn transmit(&mut self, budget: SendBudget) -> Option<Frame> {
        self.with(|qp, cx| {
            let mut spans = Vec::new();
            let burst = qp.poll_transmit(budget, &mut spans, cx, |burst| burst)?;
            let payload = cx.memory.payload(burst.source);
            assert_eq!(payload.len(), burst.length as usize);
            assert!(burst.mtu.packets(burst.length) <= budget.burst, "the run is too long");
            Some(Frame { headers: burst.headers, payload })
        })
    }
}
