//! Streams behind a router with a rate, a delay and a drop-tail queue, beside each other and beside a model of TCP.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use softrdma_transport::*;
use softrdma_wire::{AtomicOperation, Headers, Key, PathMtu, RemoteAddress};

use crate::support::{Node, Plan, RC, READ_WRITE};

const MTU: PathMtu = PathMtu::Bytes1024;
const MESSAGE: u32 = 256 << 10;
/// At 1 Mbit/s.
const SETTLING: Duration = Duration::from_secs(150);
const OVERHEAD: u32 = 60;
const TCP_SEGMENT: u32 = 1448;
const LINK: SendBudget = SendBudget { burst: 64, window: u32::MAX, read: 64 };

/// Memory that only counts what is stored.
#[derive(Default)]
struct Sink(u64);

impl Memory for Sink {
    type Payload<'a> = ();

    fn copy_payload((): (), _: u32, _: &mut [u8]) {}

    fn payload_of(_: &[u8]) {}

    fn is_mapped(&self, _: Span, _: bool) -> bool {
        true
    }

    fn place(&mut self, into: Span, (): (), _: u32) -> Result<(), KeyError> {
        self.0 += u64::from(into.length());
        Ok(())
    }

    fn atomic(&mut self, _: Span, _: AtomicOperation) -> Result<u64, KeyError> {
        unreachable!("no atomic is sent")
    }

    fn atomic_write(&mut self, _: Span, (): ()) -> Result<(), KeyError> {
        unreachable!("no atomic is sent")
    }
}

#[derive(Clone, Copy, Debug)]
struct Trial {
    megabits: u32,
    round_trip: Duration,
    queue_bytes: u32,
    reads: bool,
    senders: usize,
    queue_pairs: usize,
    retry_count: u8,
    /// As a softrdma receiver does, and Linux does not.
    keeps_past_gaps: bool,
    has_tcp: bool,
}

enum Event {
    Packet {
        sender: usize,
        pair: usize,
        side: usize,
        headers: Headers,
        length: u32,
    },
    Wake(usize),
    /// A segment that was sent then has been acknowledged, or is known to be lost.
    Tcp {
        sent: Instant,
        is_lost: bool,
    },
}

struct Router {
    trial: Trial,
    now: Instant,
    /// For each direction.
    busy_until: [Instant; 2],
    events: BTreeMap<(Instant, u64), Event>,
    count: u64,
    random: StdRng,
}

impl Router {
    /// When a packet arrives, unless the queue is full.
    fn cross(&mut self, from: usize, payload: u32) -> Option<Instant> {
        let time = |bytes: u32| {
            Duration::from_nanos(u64::from(bytes) * 8000 / u64::from(self.trial.megabits))
        };
        let end = self.busy_until[from].max(self.now) + time(payload + OVERHEAD);
        (end <= self.now + time(self.trial.queue_bytes)).then(|| {
            self.busy_until[from] = end;
            end + self.trial.round_trip / 2
        })
    }

    fn plan(&mut self, at: Instant, event: Event) {
        self.count += 1;
        self.events.insert((at, self.count), event);
    }

    /// Hosts take a while to wake, which also keeps flows from locking into one phase.
    fn lateness(&mut self) -> Duration {
        Duration::from_micros(self.random.random_range(1..100))
    }

    /// Says whether there was a burst.
    fn carry(
        &mut self,
        (sender, pair, side): (usize, usize, usize),
        node: &mut Node<Sink>,
        budget: SendBudget,
    ) -> bool {
        node.now = self.now;
        let burst = node.with(|qp, cx| {
            qp.poll_transmit(budget, &mut Vec::new(), cx, |it| (it.headers, it.length))
        });
        for (headers, length) in
            burst.into_iter().flat_map(|(headers, length)| headers.packets(length, MTU))
        {
            if let Some(arrival) = self.cross(side, length) {
                self.plan(arrival, Event::Packet { sender, pair, side: 1 - side, headers, length });
            }
        }
        burst.is_some()
    }
}

struct Pair {
    ends: [Node<Sink>; 2],
    keys: [Key; 2],
    share: Share,
}

struct Sender {
    pairs: Vec<Pair>,
    window: CongestionWindow,
    turns: VecDeque<usize>,
    wake_at: Option<Instant>,
}

impl Sender {
    fn new(trial: &Trial, now: Instant) -> Self {
        let capacities = Capacities { send_requests: 128, ..RC.capacities };
        let (retry_count, reorder_buffers) = (trial.retry_count, trial.keeps_past_gaps.into());
        // Without retries, the first flight needs a timeout that is longer than the path.
        let ack_timeout = if retry_count == 0 { 16 } else { MIN_ACK_TIMEOUT };
        let plan = Plan {
            mtu: MTU,
            depth: 128,
            capacities,
            retry_count,
            ack_timeout,
            reorder_buffers,
            ..RC
        };
        let pair = |_| {
            let mut ends =
                [0, 1].map(|side| Node::connected(Plan { side, ..plan }, Sink::default()));
            let keys = ends.each_mut().map(|node| node.register(0..MESSAGE.into(), READ_WRITE));
            Pair { ends, keys, share: Share::default() }
        };
        let (pairs, turns) =
            ((0..trial.queue_pairs).map(pair).collect(), (0..trial.queue_pairs).collect());
        Self { pairs, window: CongestionWindow::new(1 << 20, MTU, now), turns, wake_at: None }
    }

    /// Gives the queue pairs turns, as the engine's wait queue does.
    fn work(&mut self, index: usize, router: &mut Router) {
        let now = router.now;
        for Pair { ends: [near, _], keys, share } in &mut self.pairs {
            near.now = now;
            self.window.account(now, share, &mut near.qp);
            if near.qp.poll_timeout().is_some_and(|due| due <= now) {
                near.with(|qp, cx| qp.handle_timeout(cx));
                self.window.account(now, share, &mut near.qp);
            }
            let cq = near.send_cq;
            assert!(
                near.poll(cq).iter().all(|it| it.status == Status::Success),
                "{:?}",
                router.trial
            );
            let far = RemoteAddress { address: 0, key: keys[1] };
            let operation = if router.trial.reads {
                Operation::Read { from: far }
            } else {
                Operation::Write { to: far, immediate: None }
            };
            let data = Data::List(&[Sge { address: 0, length: MESSAGE, key: keys[0] }]);
            let request = SendRequest {
                id: WorkId(0),
                operation,
                data,
                flags: SendFlags::empty(),
                recipient: Recipient::Peer,
            };
            while near.post_send(&request).is_ok() {}
        }
        for position in self.turns.clone() {
            let Pair { ends: [near, _], share, .. } = &mut self.pairs[position];
            let mut has_sent = false;
            loop {
                let mut budget = self.window.limit(LINK, &near.qp, now);
                if self.window.is_silent(now) {
                    budget.window = (near.qp.in_flight() == 0).into();
                }
                if !router.carry((index, position, 0), near, budget) {
                    break;
                }
                self.window.account(now, share, &mut near.qp);
                has_sent = true;
            }
            if has_sent {
                self.turns.retain(|other| *other != position);
                self.turns.push_back(position);
            }
        }
        let timers = self.pairs.iter().filter_map(|pair| pair.ends[0].qp.poll_timeout());
        let due = timers.chain(self.window.blocked_until(now)).min();
        if let Some(due) = due.filter(|due| self.wake_at.is_none_or(|planned| *due < planned)) {
            let at = due.max(now) + router.lateness();
            self.wake_at = Some(due);
            router.plan(at, Event::Wake(index));
        }
    }

    fn bytes(&self) -> u64 {
        self.pairs.iter().flat_map(|pair| &pair.ends).map(|node| node.memory.0).sum()
    }
}

/// CUBIC in segments, with perfect selective acknowledgements and no timeouts.
struct Tcp {
    window: f64,
    in_flight: f64,
    /// The window then, and what Reno would have now.
    last_loss: Option<(Instant, f64, f64)>,
    bytes: u64,
}

impl Tcp {
    fn send(&mut self, router: &mut Router) {
        while self.in_flight + 1.0 <= self.window {
            self.in_flight += 1.0;
            let (sent, side) = (router.now, usize::from(router.trial.reads));
            let arrival = router.cross(side, TCP_SEGMENT);
            let known = arrival.unwrap_or(router.busy_until[side] + router.trial.round_trip / 2);
            let answer = known + router.trial.round_trip / 2 + router.lateness();
            router.plan(answer, Event::Tcp { sent, is_lost: arrival.is_none() });
        }
    }

    fn hear(&mut self, now: Instant, sent: Instant, is_lost: bool) {
        self.in_flight -= 1.0;
        self.bytes += if is_lost { 0 } else { TCP_SEGMENT.into() };
        match &mut self.last_loss {
            Some((loss, ..)) if sent <= *loss => {}
            _ if is_lost => {
                let reduced = (self.window * 0.7).max(2.0);
                (self.last_loss, self.window) = (Some((now, self.window, reduced)), reduced);
            }
            None => self.window += 1.0,
            Some((loss, before, reno)) => {
                let time = (now - *loss).as_secs_f64() - (*before * 0.3 / 0.4).cbrt();
                *reno += 0.53 / self.window;
                self.window = reno.max(
                    self.window
                        + (0.4 * time.powi(3) + *before - self.window).max(0.0) / self.window,
                );
            }
        }
    }
}

/// Each sender's share of the rate, and then TCP's.
fn run(trial: Trial) -> (Vec<f64>, f64) {
    // CUBIC takes many round trips to even out what slow start has left.
    let round_trips = if trial.senders + usize::from(trial.has_tcp) > 1 { 400 } else { 100 };
    let length = SETTLING / trial.megabits.min(100) + trial.round_trip * round_trips;
    let start = Instant::now();
    let random = StdRng::seed_from_u64(u64::from(trial.megabits + trial.queue_bytes));
    let mut router = Router {
        trial,
        now: start,
        busy_until: [start; 2],
        events: BTreeMap::new(),
        count: 0,
        random,
    };
    let mut senders: Vec<_> = (0..trial.senders).map(|_| Sender::new(&trial, start)).collect();
    let mut tcp = Tcp {
        window: if trial.has_tcp { 10.0 } else { 0.0 },
        in_flight: 0.0,
        last_loss: None,
        bytes: 0,
    };
    tcp.send(&mut router);
    (0..trial.senders).for_each(|index| router.plan(start, Event::Wake(index)));
    while let Some(((now, _), event)) =
        router.events.pop_first().filter(|((at, _), _)| *at < start + length)
    {
        router.now = now;
        match event {
            Event::Packet { sender: index, pair, side, headers, length } => {
                let sender = &mut senders[index];
                let node = &mut sender.pairs[pair].ends[side];
                node.now = now;
                node.deliver(headers, ((), length), None).unwrap();
                if side == 1 {
                    while router.carry((index, pair, side), node, LINK) {}
                } else if sender.wake_at.is_none_or(|at| now < at) {
                    sender.wake_at = Some(now);
                    let at = now + router.lateness();
                    router.plan(at, Event::Wake(index));
                }
            }
            Event::Wake(index) => {
                senders[index].wake_at.take_if(|at| *at <= now);
                senders[index].work(index, &mut router);
            }
            Event::Tcp { sent, is_lost } => {
                tcp.hear(now, sent, is_lost);
                tcp.send(&mut router);
            }
        }
    }
    let share = |bytes: u64| bytes as f64 * 8e-6 / length.as_secs_f64() / f64::from(trial.megabits);
    (senders.iter().map(|sender| share(sender.bytes())).collect(), share(tcp.bytes))
}

/// Writes and reads, at each rate and round trip, behind a shallow and a deep queue.
fn grid(rates: &[u32]) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (&megabits, microseconds) in
        rates.iter().flat_map(|rate| [200, 10_000, 80_000].map(|it| (rate, it)))
    {
        let path_bytes = megabits * microseconds / 8;
        for queue_bytes in [(megabits * 128).max(16 << 10), path_bytes.max(256 << 10)] {
            trials.extend([false, true].map(|reads| Trial {
                megabits,
                round_trip: Duration::from_micros(microseconds.into()),
                queue_bytes,
                reads,
                senders: 1,
                queue_pairs: 2,
                retry_count: 7,
                keeps_past_gaps: true,
                has_tcp: false,
            }));
        }
    }
    trials
}

#[track_caller]
fn check_all(
    trials: impl IntoIterator<Item = Trial>,
    is_right: impl Fn(Trial, &[f64], f64) -> bool,
) {
    let judge = |trial| {
        let (shares, tcp) = run(trial);
        println!("{trial:?}: {shares:.2?}, TCP {tcp:.2}");
        !is_right(trial, &shares, tcp)
    };
    assert_eq!(
        trials.into_iter().filter(|trial| judge(*trial)).count(),
        0,
        "trials that fell short"
    );
}

fn tcp_alone(trial: Trial) -> f64 {
    run(Trial { senders: 0, has_tcp: true, ..trial }).1
}

#[test]
fn writes_and_reads_keep_up_with_tcp() {
    check_all(grid(&[20, 100, 1000]), |trial, shares, _| shares[0] >= 0.7 * tcp_alone(trial));
}

#[test]
fn so_they_do_with_a_peer_that_keeps_nothing_past_a_gap() {
    let trials = grid(&[100]).into_iter().map(|trial| Trial { keeps_past_gaps: false, ..trial });
    check_all(trials, |trial, shares, _| shares[0] >= 0.7 * tcp_alone(trial));
}

#[test]
fn beside_tcp_each_gets_a_quarter_of_what_gets_through() {
    let trials = grid(&[20, 100]).into_iter().map(|trial| Trial { has_tcp: true, ..trial });
    check_all(trials, |trial, shares, tcp| {
        // Behind a queue that is far too short, TCP leaves most of the path idle by itself.
        let quarter = (shares[0] + tcp) / 4.0;
        shares[0] >= quarter && tcp >= quarter.min(tcp_alone(trial) / 2.0)
    });
}

#[test]
fn eight_senders_each_get_half_a_fair_share() {
    let trials =
        grid(&[100]).into_iter().map(|trial| Trial { senders: 8, queue_pairs: 1, ..trial });
    check_all(trials, |_, shares, _| {
        shares.iter().all(|share| *share >= shares.iter().sum::<f64>() / 16.0)
    });
}

#[test]
fn our_own_congestion_spends_no_retry() {
    let trials =
        grid(&[20]).into_iter().map(|trial| Trial { queue_pairs: 32, retry_count: 0, ..trial });
    check_all(trials, |_, shares, _| shares[0] >= 0.5);
}
