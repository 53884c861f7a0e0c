//! Two hosts connect to each other many times at once, over a network that loses, duplicates and
//! reorders, with programs that act after random delays.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use softrdma_wire::cm::{CommId, Mad, Message, PrivateData, Reason};

use super::{manager, reply, request, route_from};
use crate::cm::{Admission, Event, Manager, Output, RoutedMad};

const SEEDS: u64 = 400;
const CONNECTIONS: u32 = 24;
const LOSS: f64 = 0.1;
const DUPLICATION: f64 = 0.1;

/// What the programs of a connection do, chosen by its number, which is also its client's QPN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Plan {
    Reject,
    ClientDisconnects,
    ServerDisconnects,
    BothDisconnect,
    ClientLetsGo,
}

impl Plan {
    fn of(number: u32) -> Self {
        use Plan::*;
        [Reject, ClientDisconnects, ServerDisconnects, BothDisconnect, ClientLetsGo]
            [number as usize % 5]
    }

    fn story(self, side: Side) -> &'static [&'static str] {
        match (self, side) {
            (Self::Reject, Side::Client) => &["rejected"],
            (Self::Reject, Side::Server) => &["requested"],
            (Self::ClientLetsGo, Side::Client) => &["replied"],
            (_, Side::Client) => &["replied", "disconnected", "over"],
            (_, Side::Server) => &["requested", "established", "disconnected", "over"],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    Client,
    Server,
}

#[derive(Debug)]
enum Step {
    Arrive(Box<RoutedMad>),
    Connect(u32),
    Answer(CommId),
    Establish(CommId),
    Disconnect(CommId),
    Release(CommId),
}

struct World {
    seed: u64,
    random: StdRng,
    now: Instant,
    hosts: [Manager; 2],
    steps: BTreeMap<(Instant, u64), (usize, Step)>,
    ends: BTreeMap<CommId, (u32, Side)>,
    stories: BTreeMap<(u32, Side), Vec<&'static str>>,
}

impl World {
    fn later(&mut self, host: usize, most_milliseconds: u64, step: Step) {
        let delay = Duration::from_micros(self.random.random_range(0..most_milliseconds * 1000));
        self.steps.insert((self.now + delay, self.random.random()), (host, step));
    }

    fn tell(&mut self, id: CommId, what: &'static str) {
        self.stories.entry(self.ends[&id]).or_default().push(what);
    }

    fn perform(&mut self, host: usize, step: Step) {
        let (now, manager) = (self.now, &mut self.hosts[host]);
        let done = match step {
            Step::Arrive(routed) => {
                let admission =
                    if self.random.random_bool(0.1) { Admission::Defer } else { Admission::Admit };
                if let (Some(id), Message::Request(request)) =
                    (manager.handle_mad(now, &routed, admission), routed.mad.message)
                {
                    self.ends.insert(id, (request.qpn.get(), Side::Server));
                    self.tell(id, "requested");
                    // Sometimes for longer than a silent peer is waited for.
                    let most = if self.random.random_bool(0.1) { 30_000 } else { 20 };
                    self.later(host, most, Step::Answer(id));
                }
                Ok(())
            }
            Step::Connect(number) => (manager.connect(now, route_from(host), request(number), 0))
                .map(|id| _ = self.ends.insert(id, (number, Side::Client))),
            Step::Answer(id) if Plan::of(self.ends[&id].0) == Plan::Reject => {
                let rejected = manager.reject(now, id, Reason::CONSUMER, PrivateData::default());
                self.later(host, 20, Step::Release(id));
                rejected
            }
            Step::Answer(id) => manager.accept(now, id, reply(1000 + self.ends[&id].0), 0),
            Step::Establish(id) => {
                let established = manager.establish(now, id);
                match Plan::of(self.ends[&id].0) {
                    Plan::ServerDisconnects => {}
                    Plan::ClientLetsGo => self.later(host, 20, Step::Release(id)),
                    _ => self.later(host, 20, Step::Disconnect(id)),
                }
                established
            }
            Step::Disconnect(id) => manager.disconnect(now, id),
            Step::Release(id) => {
                manager.release(now, id);
                Ok(())
            }
        };
        assert_eq!(done, Ok(()), "seed {}", self.seed);
    }

    fn react(&mut self, host: usize, id: CommId, event: Event) {
        let number = self.ends[&id].0;
        let leaves = matches!(Plan::of(number), Plan::ServerDisconnects | Plan::BothDisconnect);
        let (what, next) = match event {
            Event::Replied { reply, .. } if reply.qpn.get() == 1000 + number => {
                ("replied", Some(Step::Establish(id)))
            }
            Event::Established => ("established", leaves.then_some(Step::Disconnect(id))),
            Event::Rejected(Reason::CONSUMER, _) => ("rejected", Some(Step::Release(id))),
            Event::Disconnected { timed_out: false } => {
                ("disconnected", Some(Step::Disconnect(id)))
            }
            Event::TimeWaitOver => ("over", Some(Step::Release(id))),
            _ => panic!("seed {}: connection {number} got {event:?}", self.seed),
        };
        self.tell(id, what);
        if let Some(step) = next {
            self.later(host, 100, step);
        }
    }

    fn transmit(&mut self, host: usize, routed: RoutedMad) {
        let routed = RoutedMad { mad: Mad::parse(&routed.mad.to_bytes()).unwrap(), ..routed };
        for _ in 0..1 + usize::from(self.random.random_bool(DUPLICATION)) {
            let most = if self.random.random_bool(0.1) { 2000 } else { 5 };
            if !self.random.random_bool(LOSS) {
                self.later(1 - host, most, Step::Arrive(Box::new(routed)));
            }
        }
    }

    fn run(&mut self) {
        loop {
            let step = self.steps.keys().next().map(|key| key.0);
            let timers = self.hosts.iter().filter_map(Manager::poll_timeout);
            let Some(now) = timers.chain(step).min() else { return };
            self.now = now;
            if step == Some(now) {
                let (_, (host, step)) = self.steps.pop_first().unwrap();
                self.perform(host, step);
            }
            for host in 0..2 {
                self.hosts[host].handle_timeout(now);
                for output in self.hosts[host].take_outputs() {
                    match output {
                        Output::Transmit(routed) => self.transmit(host, routed),
                        Output::Event(id, event) => self.react(host, id, event),
                        Output::Will(..) => {}
                    }
                }
            }
        }
    }
}

#[test]
fn connections_come_and_go_exactly_once_on_a_bad_network() {
    for seed in 0..SEEDS {
        let mut world = World {
            seed,
            random: StdRng::seed_from_u64(seed),
            now: Instant::now(),
            hosts: [manager(0, seed), manager(1, seed)],
            steps: BTreeMap::new(),
            ends: BTreeMap::new(),
            stories: BTreeMap::new(),
        };
        for number in 1..=CONNECTIONS {
            world.later(number as usize % 2, 500, Step::Connect(number));
        }
        world.run();
        for number in 1..=CONNECTIONS {
            for side in [Side::Client, Side::Server] {
                let story = world.stories.remove(&(number, side)).unwrap_or_default();
                assert_eq!(story, Plan::of(number).story(side), "seed {seed}: {side:?} {number}");
            }
        }
        assert_eq!(world.hosts.each_ref().map(Manager::entries), [0, 0], "seed {seed}");
    }
}
