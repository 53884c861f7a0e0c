//! One end's program and device: posts work, moves packets and records what completes.

use std::time::{Duration, Instant};

use rand::Rng;
use rand::rngs::StdRng;
use softrdma_transport::*;
use softrdma_wire::{PathMtu, Trailer};

use super::network::Network;
use super::scenario::{Scenario, pick};
use super::workload::{Generator, Layout, TARGET, Workload, random_memory};
use crate::support::{Frame, Node};

/// Three ACK timeouts, of the eight that end a connection.
const LONG_WITHOUT_PROGRESS: Duration = Duration::from_millis(200);

/// A completion, and what its buffer held at that moment.
pub struct Seen {
    pub completion: Completion,
    pub bytes: Vec<u8>,
}

pub struct Endpoint {
    pub node: Node,
    pub workload: Workload,
    pub receives: Vec<Vec<Sge>>,
    /// By the number in its immediate data: where each of the peer's requests writes, and how many
    /// bytes the model has stored once it is done.
    written: Vec<Option<(u64, usize)>>,
    pub sent: Vec<Seen>,
    pub received: Vec<Seen>,
    sends_posted: usize,
    pub receives_posted: usize,
    next_send: Instant,
    next_receive: Instant,
    /// The link was full before the queue pair had finished.
    was_cut_short: bool,
    paced_until: Option<Instant>,
    window: CongestionWindow,
    share: Share,
    last_progress: Instant,
    frames_until_silence: Option<u32>,
}

impl Endpoint {
    pub fn pair(scenario: &Scenario, now: Instant, random: &mut StdRng) -> [Self; 2] {
        let mut nodes = scenario.plans.map(|plan| Node::connected(plan, random_memory(random)));
        let [mut first, mut second] = nodes.each_mut().map(Layout::new);
        let mut generate =
            |from: &Node, to: &Node, own: &mut Layout, peer: &mut Layout, mistake| {
                let generator =
                    Generator { plan: from.plan, memory: &from.memory, own, peer, random };
                generator.generate(&to.memory, mistake)
            };
        let forth = generate(&nodes[0], &nodes[1], &mut first, &mut second, scenario.mistake);
        let back = generate(&nodes[1], &nodes[0], &mut second, &mut first, None);
        let [first, second] = nodes;
        let mut ends = [(first, forth), (second, back)]
            .map(|(node, workload)| Self::new(node, workload, scenario, now));
        let [first, second] = &mut ends;
        first.prepare_for(&second.workload);
        second.prepare_for(&first.workload);
        second.frames_until_silence = scenario.silent_after;
        ends
    }

    fn new(node: Node, workload: Workload, scenario: &Scenario, now: Instant) -> Self {
        Self {
            node,
            workload,
            receives: Vec::new(),
            written: Vec::new(),
            sent: Vec::new(),
            received: Vec::new(),
            sends_posted: 0,
            receives_posted: 0,
            next_send: now,
            next_receive: now,
            was_cut_short: false,
            paced_until: None,
            window: CongestionWindow::new(scenario.largest_window, scenario.plans[0].mtu, now),
            share: Share::default(),
            last_progress: now,
            frames_until_silence: None,
        }
    }

    fn prepare_for(&mut self, peer: &Workload) {
        for request in &peer.requests {
            self.receives.extend(request.receive.clone());
            let changes = &peer.model.journal[..request.changes];
            let stored = changes.iter().map(|change| change.bytes.len()).sum();
            self.written.push(match request.operation {
                Operation::Write { to, .. } => Some((to.address, stored)),
                _ => None,
            });
        }
    }

    pub fn is_silent(&self) -> bool {
        self.frames_until_silence == Some(0)
    }

    pub fn is_running_out_of_retries(&self, now: Instant) -> bool {
        self.node.qp.poll_timeout().is_some() && now > self.last_progress + LONG_WITHOUT_PROGRESS
    }

    pub fn next_wakeup(&self) -> Option<Instant> {
        let now = self.node.now;
        let posts = [self.next_send, self.next_receive].into_iter().filter(|time| *time > now);
        let link = self.was_cut_short.then_some(now + Duration::from_micros(2));
        let pacer = self.paced_until.filter(|time| *time > now);
        posts
            .chain(link)
            .chain(pacer)
            .chain(self.node.qp.poll_timeout())
            .min()
            .filter(|_| !self.is_silent())
    }

    pub fn accept(&mut self, now: Instant, frame: &Frame, burst_mtu: Option<PathMtu>) {
        if self.is_silent() {
            return;
        }
        self.frames_until_silence = self.frames_until_silence.map(|frames| frames - 1);
        self.node.now = now;
        let is_running = self.node.qp.state() != QpState::Error;
        assert_eq!(self.node.accept(frame, burst_mtu).is_ok(), is_running);
        self.collect();
    }

    pub fn work(
        &mut self,
        now: Instant,
        scenario: &Scenario,
        network: &mut Network<'_>,
        random: &mut StdRng,
    ) {
        if self.is_silent() {
            return;
        }
        self.node.now = now;
        if self.node.qp.poll_timeout().is_some_and(|due| due <= now) {
            self.node.with(|qp, cx| qp.handle_timeout(cx));
        }
        self.post_receives(scenario, random);
        self.post_sends(random);
        self.was_cut_short = true;
        for _ in 0..pick(random, &[1, 4, 1000]) {
            let budget = SendBudget {
                burst: random.random_range(1..=scenario.max_burst),
                window: self.room(),
                read: random.random_range(1..=scenario.longest_read),
            };
            let Some(burst) = self.node.transmit(budget) else {
                self.was_cut_short = false;
                break;
            };
            network.send(now, self.node.plan, burst, random);
        }
        self.room();
        self.paced_until =
            self.window.blocked_until(now).filter(|_| self.node.qp.wants_to_transmit());
        // A completion makes room for another request.
        self.was_cut_short |= self.collect();
    }

    fn room(&mut self) -> u32 {
        let Node { qp, now, .. } = &mut self.node;
        let feedback = qp.take_feedback();
        if feedback.acknowledged_packets > 0 {
            self.last_progress = *now;
        }
        self.window.update(*now, &mut self.share, qp.in_flight(), qp.mtu(), feedback);
        self.window.account(*now, &mut self.share, qp);
        self.window.room(qp.in_flight(), qp.mtu(), *now)
    }

    fn post_receives(&mut self, scenario: &Scenario, random: &mut StdRng) {
        while self.next_receive <= self.node.now
            && let Some(list) = self.receives.get(self.receives_posted)
            && had_room(self.node.post_receive(self.receives_posted as u64, list))
        {
            self.receives_posted += 1;
            let delay = random.random_range(0..=scenario.longest_receive_delay);
            self.next_receive = self.node.now + Duration::from_micros(delay);
        }
    }

    fn post_sends(&mut self, random: &mut StdRng) {
        while self.next_send <= self.node.now
            && let Some(request) = self.workload.requests.get(self.sends_posted)
            && had_room(self.node.post_send(&SendRequest {
                id: WorkId(self.sends_posted as u64),
                operation: request.operation,
                data: match request.is_inline {
                    true => Data::Inline(&request.bytes),
                    false => Data::List(&request.list),
                },
                flags: request.flags,
                recipient: self.node.recipient(),
            }))
        {
            self.sends_posted += 1;
            if random.random_bool(0.1) {
                self.next_send = self.node.now + Duration::from_micros(random.random_range(0..500));
            }
        }
    }

    /// What a write has left. Requests off a reorder buffer may have overwritten it in the same step.
    fn left_by(&self, (address, stored): (u64, usize), length: u32) -> Vec<u8> {
        let Node { plan, memory, .. } = &self.node;
        if plan.reorder_buffers == 0 || plan.kind != QpKind::Rc {
            return memory.read(address, length).to_vec();
        }
        let changes = memory.journal.iter().filter(|change| TARGET.contains(&change.address));
        let stores = changes.map(|change| &change.bytes[..]).collect::<Vec<_>>().concat();
        stores[stored - length as usize..stored].to_vec()
    }

    /// Says whether a send completed.
    fn collect(&mut self) -> bool {
        let earlier = self.sent.len();
        for completion in self.node.poll(self.node.send_cq) {
            let list = &self.workload.requests[completion.id.0 as usize].list;
            self.sent.push(Seen { completion, bytes: self.node.memory.gather(list) });
        }
        for completion in self.node.poll(self.node.receive_cq) {
            let mut bytes = match (completion.operation, completion.trailer) {
                (Completed::ReceiveWrite, Trailer::Immediate(number)) => {
                    let write = self.written[u32::from_be_bytes(number.0) as usize].unwrap();
                    self.left_by(write, completion.length)
                }
                _ => self.node.memory.gather(&self.receives[completion.id.0 as usize]),
            };
            bytes.truncate(completion.length as usize);
            self.received.push(Seen { completion, bytes });
        }
        self.sent.len() > earlier
    }
}

fn had_room(outcome: Result<(), VerbError>) -> bool {
    assert!(matches!(outcome, Ok(()) | Err(VerbError::Full(_))), "{outcome:?}");
    outcome.is_ok()
}
