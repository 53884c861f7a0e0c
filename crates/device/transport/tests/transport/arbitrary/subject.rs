//! A queue pair that takes random steps, and the checks after each. `fuzz/` compiles this too.

use std::ops::Range;
use std::time::Duration;

use rand::Rng;
use softrdma_transport::*;
use softrdma_wire::{Body, Key, PathMtu, Psn};

use crate::support::*;

pub const KINDS: [QpKind; 7] = {
    use QpKind::*;
    [Rc, Rc, Rc, Uc, Ud, XrcSend, XrcReceive]
};

/// Each area has one region, with these rights. Nothing is registered between them.
const AREAS: [(Range<u64>, Access); 6] = [
    (0x1000..0x2000, READ_WRITE),
    (0x3000..0x4000, READ_WRITE.union(Access::ON_DEMAND)),
    (0x5000..0x6000, Access::LOCAL_WRITE),
    (0x7000..0x8000, Access::REMOTE_READ.union(Access::BIND)),
    (0x9000..0xa000, Access::LOCAL_WRITE.union(Access::REMOTE_ATOMIC)),
    (0xb000..0xc000, Access::empty()),
];
/// Registered with every right, but in another domain.
const FOREIGN: Range<u64> = 0xd000..0xe000;

pub struct Subject<R> {
    pub node: Node,
    pub random: R,
    /// One for each area, then the foreign region's, then two windows'.
    pub keys: Vec<Key>,
}

impl<R: Rng> Subject<R> {
    pub fn new(kind: QpKind, shares_receives: bool, reorder_buffers: usize, random: R) -> Self {
        let shares_receives = shares_receives && kind != QpKind::XrcSend;
        let (send_psn, receive_psn) = (0xff_fff0, 0xff_fff0);
        let plan = Plan {
            kind,
            shares_receives,
            send_psn,
            receive_psn,
            retry_count: 2,
            reorder_buffers,
            ..RC
        };
        let mut node = Node::connected(plan, Arena::new(vec![0; 0x1_0000]));
        node.memory.unmapped = 0x3800..0x3900;
        let mut keys = AREAS.map(|(range, access)| node.register(range, access)).to_vec();
        let domain = node.resources.create_domain();
        let foreign = Region { domain, ..node.region(FOREIGN, READ_WRITE) };
        keys.push(node.resources.register(foreign).unwrap());
        for kind in [WindowKind::Domain, WindowKind::QueuePair] {
            keys.push(node.resources.create_window(node.domain, kind).unwrap());
        }
        Self { node, random, keys }
    }

    /// Refusals are as welcome as successes here, so results are dropped.
    pub fn step(&mut self) {
        match self.random.random_range(0..40) {
            0..16 => {
                let (frame, burst_mtu) = self.frame();
                self.packet(&frame, burst_mtu);
            }
            16..22 => self.send(),
            22..27 => {
                let list = self.list();
                _ = self.node.post_receive(0, &list);
            }
            27..34 => self.transmit(),
            34 => {
                let wait = Duration::from_millis(self.pick(&[1, 70, 700]));
                self.node.now += wait;
                self.node.with(|qp, cx| qp.handle_timeout(cx));
            }
            35 => {
                let changes = self.changes();
                _ = self.node.modify(&changes);
            }
            36 => self.change_resources(),
            _ if self.node.qp.state() != QpState::ReadyToSend => {
                self.node.modify(&to(QpState::Reset)).unwrap();
                self.node.connect();
            }
            _ => self.check_responses_are_bounded(),
        }
        assert!(self.node.memory.journal.is_empty(), "only a packet may change memory");
        assert!(self.node.qp.in_flight() <= Psn::HALF);
        assert!(self.node.pending_events().len() <= 4);
        for cq in [self.node.send_cq, self.node.receive_cq] {
            assert!(self.node.poll(cq).len() <= RC.capacities.send_requests as usize + 1);
        }
    }

    pub fn packet(&mut self, frame: &Frame, burst_mtu: Option<PathMtu>) {
        _ = self.node.accept(frame, burst_mtu);
        self.check_changes(frame);
    }

    pub fn check_changes(&mut self, frame: &Frame) {
        let needed = match frame.headers.body {
            // It may have filled a gap, and let in requests of other kinds.
            _ if self.node.plan.reorder_buffers > 0 => Access::LOCAL_WRITE,
            Body::Write { .. } | Body::AtomicWrite(_) => Access::REMOTE_WRITE,
            Body::Atomic { .. } => Access::REMOTE_ATOMIC,
            _ => Access::LOCAL_WRITE,
        };
        for change in self.node.memory.journal.drain(..) {
            assert!(is_open(&change.extent(), needed), "{:x?} by {frame:?}", change.extent());
        }
    }

    fn send(&mut self) {
        let (list, bytes) = (self.list(), vec![1; self.pick(&[0, 8, 300, 601])]);
        let request = SendRequest {
            id: WorkId(0),
            operation: self.operation(),
            data: if self.rarely() { Data::Inline(&bytes) } else { Data::List(&list) },
            flags: SendFlags::from_bits_truncate(self.random.random()),
            recipient: if self.rarely() { Recipient::Peer } else { self.node.recipient() },
        };
        if !self.rarely() {
            _ = self.node.post_send(&request);
        } else if self.node.qp.post_send(&request).is_ok() {
            self.node.qp.take_back_sends(1);
        }
    }

    fn transmit(&mut self) {
        let [burst, read] = [(); 2].map(|()| self.pick(&[1, 2, 64, u32::MAX]));
        let budget = SendBudget { burst, read, window: self.pick(&[0, 1, 64, u32::MAX]) };
        for _ in 0..self.pick(&[1, 8]) {
            self.transmit_burst(budget);
        }
    }

    fn transmit_burst(&mut self, budget: SendBudget) -> bool {
        self.node.with(|qp, cx| {
            let mut spans = Vec::new();
            let Some(burst) = qp.poll_transmit(budget, &mut spans, cx, |burst| burst) else {
                return false;
            };
            assert_eq!(cx.memory.payload(burst.source).len(), burst.length as usize);
            let is_response = burst.headers.body.is_response();
            let needed = if is_response { Access::REMOTE_READ } else { Access::empty() };
            if let Source::Spans(spans) = burst.source {
                let may_read =
                    |span: &Span| is_open(&extent(span.address(), span.length()), needed);
                assert!(spans.iter().all(may_read), "{burst:x?}");
            }
            true
        })
    }

    /// However many requests came, only the remembered replies and one acknowledgement wait.
    fn check_responses_are_bounded(&mut self) {
        let budget = SendBudget { burst: u32::MAX, window: 0, read: 1 };
        assert!((0..=MAX_READ_DEPTH + 1).any(|_| !self.transmit_burst(budget)));
    }

    fn change_resources(&mut self) {
        let (index, key) = (self.random.random_range(0..AREAS.len()), self.key());
        let ((range, access), size) = (AREAS[index].clone(), self.pick(&[0, 1, 32]));
        let Node { resources, srq, receive_cq, .. } = &mut self.node;
        match self.random.random_range(0..8) {
            0 => _ = resources.destroy_window(key),
            1 => _ = srq.map(|srq| resources.modify_srq(srq, Some(size), Some(size / 2))),
            2 => _ = srq.map(|srq| resources.destroy_srq(srq)),
            3 => resources.arm_cq(*receive_cq, Arm::Any).unwrap(),
            4 => self.node.with(|qp, cx| qp.fail(cx)),
            _ if resources.deregister(self.keys[index]).is_ok() => {
                self.keys[index] = self.node.register(range, access);
            }
            _ => {}
        }
    }
}

/// Windows add nothing: each area that allows binding has every right that a window could get.
fn is_open(range: &Range<u64>, needed: Access) -> bool {
    AREAS.iter().any(|(area, access)| within(range, area) && access.contains(needed))
}
