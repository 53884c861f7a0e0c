//! The short cut for brief packets changes nothing that a program or a peer can see. Two connections
//! get the same random steps, and only one of them takes it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use softrdma_transport::*;
use softrdma_wire::{Immediate, Key, RemoteAddress, Trailer};

use crate::support::*;

const MEMORY: u64 = 4096;
const ALLOWANCE: Allowance = Allowance { run: 4, window: u32::MAX, read: 4 };

struct End {
    node: Node,
    /// For all of the memory: a good key, one that cannot write, and one that is on demand.
    keys: [Key; 3],
    outgoing: VecDeque<(Frame, Option<Brief>)>,
}

struct Connection {
    ends: [End; 2],
    random: StdRng,
    takes_short_cut: bool,
    /// Packets that it has sent and taken that way.
    briefs: [usize; 2],
}

impl End {
    fn new(plan: Plan, now: Instant) -> Self {
        let bytes = (0..MEMORY).map(|index| (index * 7) as u8 ^ plan.side).collect();
        let mut node = Node { now, ..Node::connected(plan, Arena::new(bytes)) };
        node.memory.unmapped = 0..64;
        let keys = [READ_WRITE, Access::empty(), READ_WRITE | Access::ON_DEMAND]
            .map(|access| node.register(0..MEMORY, access));
        Self { node, keys, outgoing: VecDeque::new() }
    }

    fn list(&self, random: &mut StdRng, lengths: &[u32]) -> Vec<Sge> {
        let count = if random.random_bool(0.9) { 1 } else { random.random_range(0..3) };
        let mut element = || Sge {
            address: random.random_range(0..MEMORY - 600),
            length: lengths[random.random_range(0..lengths.len())],
            key: match random.random_range(0..300) {
                0 => Key(1 << 8),
                1..4 => self.keys[1],
                4..30 => self.keys[2],
                _ => self.keys[0],
            },
        };
        (0..count).map(|_| element()).collect()
    }

    fn transmit_briefly(&mut self) -> Option<(Frame, Option<Brief>)> {
        let (expected, now, mut sent) = (self.node.plan.route(), self.node.now, None);
        let memory = Arena::new(self.node.memory.read(0, MEMORY as u32).to_vec());
        let mut send = |route: &_, brief: Brief, source: Source<'_>, length| {
            let (headers, payload) = (brief.incoming(route, (), 0).headers, memory.payload(source));
            assert_eq!((*route, payload.len()), (expected, length as usize));
            sent = Some((Frame { headers, payload }, Some(brief)));
            now
        };
        let is_sent = self.node.with(|qp, cx| {
            qp.acknowledge_briefly(|route, brief| _ = send(route, brief, Source::Inline(&[]), 0))
                || qp.send_brief(cx, &mut send)
        });
        assert_eq!(is_sent, sent.is_some());
        sent
    }

    fn observe(&mut self) -> impl PartialEq + std::fmt::Debug + use<> {
        let node = &mut self.node;
        let changes: Vec<_> =
            node.memory.journal.drain(..).map(|it| (it.address, it.bytes)).collect();
        (
            [node.send_cq, node.receive_cq].map(|cq| node.poll(cq)),
            changes.into_iter().filter(|(_, bytes)| !bytes.is_empty()).collect::<Vec<_>>(),
            self.outgoing.iter().map(|(frame, _)| frame.clone()).collect::<Vec<_>>(),
            (node.notices(), node.qp.attributes(), node.qp.offer(), node.qp.poll_timeout()),
            (node.qp.take_feedback(), node.qp.taken_send_slots(), node.qp.waiting_receives()),
        )
    }
}

impl Connection {
    fn new(seed: u64, now: Instant, takes_short_cut: bool) -> Self {
        let shares_receives = seed.is_multiple_of(8);
        let plan = Plan { send_psn: 0xff_fff0, receive_psn: 0xff_fff0, signal_all: false, ..RC };
        let ends = [0, 1].map(|side| End::new(Plan { side, shares_receives, ..plan }, now));
        Self { ends, random: StdRng::seed_from_u64(seed), takes_short_cut, briefs: [0; 2] }
    }

    fn step(&mut self, id: u64) {
        let Self { ends: [first, second], random, takes_short_cut, briefs } = self;
        let (end, peer) = if random.random() { (first, second) } else { (second, first) };
        match random.random_range(0..1000) {
            0..130 => post_send(end, peer.keys[0], id, random),
            130..300 => {
                let lengths: &[u32] = if random.random_bool(0.01) { &[0, 7] } else { &[600] };
                let list = end.list(random, lengths);
                _ = end.node.post_receive(id, &list);
            }
            300..600 => {
                let brief = takes_short_cut.then(|| end.transmit_briefly()).flatten();
                briefs[0] += usize::from(brief.is_some());
                end.outgoing.extend(brief.or_else(|| Some((end.node.transmit(ALLOWANCE)?, None))));
            }
            600..930 => {
                let Some((frame, brief)) = peer.outgoing.pop_front() else { return };
                let (route, payload) = (peer.node.plan.route(), &frame.payload[..]);
                let take = |brief| {
                    end.node.with(|qp, cx| {
                        qp.take_brief(&route, brief, (payload, payload.len() as u32), cx)
                    })
                };
                if brief.is_some_and(take) {
                    briefs[1] += 1;
                } else {
                    _ = end.node.accept(&frame, Some(peer.node.plan.mtu));
                }
            }
            930..935 => _ = end.outgoing.pop_front(),
            935..940 => end.outgoing.extend(end.outgoing.front().cloned()),
            940..960 => _ = end.node.resources.arm_cq(end.node.receive_cq, Arm::Solicited),
            960..962 => {
                let drain =
                    QpChanges { notify_when_drained: Some(true), ..to(QpState::SendQueueDrain) };
                _ = end.node.modify(&drain);
            }
            962..980 => _ = end.node.modify(&to(QpState::ReadyToSend)),
            _ => {
                end.node.now += Duration::from_millis(20);
                end.node.with(|qp, cx| qp.handle_timeout(cx));
            }
        }
    }
}

fn post_send(end: &mut End, key: Key, id: u64, random: &mut StdRng) {
    let (list, remote) =
        (end.list(random, &[0, 1, 8, 255, 256, 257]), RemoteAddress { address: 64, key });
    let operation = match random.random_range(0..10) {
        0 => Operation::Read { from: remote },
        1 => Operation::Write { to: remote, immediate: None },
        2..4 => Operation::Send(Trailer::Immediate(Immediate(random.random()))),
        _ => Operation::Send(Trailer::None),
    };
    let data = if random.random_bool(0.2) { Data::Inline(b"inline") } else { Data::List(&list) };
    let (id, flags) = (WorkId(id), SendFlags::from_bits_truncate(random.random()));
    _ = end.node.post_send(&SendRequest { id, operation, data, flags, recipient: Recipient::Peer });
}

#[test]
fn the_short_cut_is_invisible() {
    let (now, mut briefs) = (Instant::now(), [0; 2]);
    for seed in 0..200 {
        let [mut long, mut short] = [false, true].map(|takes| Connection::new(seed, now, takes));
        for step in 0..600 {
            long.step(step);
            short.step(step);
            for (long, short) in long.ends.iter_mut().zip(&mut short.ends) {
                assert_eq!(long.observe(), short.observe(), "seed {seed}, step {step}");
            }
        }
        briefs = [0, 1].map(|way| briefs[way] + short.briefs[way]);
    }
    assert!(briefs.iter().all(|count| *count > 1000), "too few took the short cut: {briefs:?}");
}
