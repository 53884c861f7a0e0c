//! What is known of each process, with the rates that successive samples give.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::time::Duration;

use softrdma_device::control::{QpStatistics, Statistics};
use softrdma_device::counters::{Counters, Named};

use super::sampler::{Answer, Identity, Sample};

/// Samples in a history.
const MAX_HISTORY: usize = 120;

#[derive(Default)]
pub struct Model {
    pub processes: BTreeMap<Identity, Process>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Answering,
    Silent,
    OtherVersion,
}

#[derive(Default)]
pub struct Process {
    pub name: Option<String>,
    pub status: Status,
    /// The last that it gave, without the queue pairs.
    pub statistics: Option<Statistics>,
    pub pairs: Vec<Pair>,
    pub history: History,
}

pub struct Pair {
    pub statistics: QpStatistics,
    pub history: History,
}

/// Each a second's worth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate {
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub sent_packets: u64,
    pub received_packets: u64,
}

/// Newest first. It starts with the first traffic, so an idle queue pair's takes no memory.
#[derive(Default)]
pub struct History(pub VecDeque<Rate>);

/// A row of either table.
pub trait Subject {
    fn counters(&self) -> Option<&Counters>;
    fn drops(&self) -> Named;
    fn history(&self) -> &History;

    fn retries(&self) -> u64 {
        self.counters().map_or(0, |counters| sum(counters.retries.named()))
    }

    fn naks(&self) -> u64 {
        self.counters().map_or(0, |it| sum(it.naks_sent.named()) + sum(it.naks_received.named()))
    }

    fn dropped(&self) -> u64 {
        sum(self.drops())
    }

    fn trouble(&self) -> u64 {
        self.retries() + self.naks() + self.dropped()
    }
}

fn sum(counts: Named) -> u64 {
    counts.iter().map(|(_, count)| count).sum()
}

impl Subject for Process {
    fn counters(&self) -> Option<&Counters> {
        Some(&self.statistics.as_ref()?.counters)
    }

    fn drops(&self) -> Named {
        self.statistics.as_ref().map(Statistics::drops).unwrap_or_default()
    }

    fn history(&self) -> &History {
        &self.history
    }
}

impl Subject for Pair {
    fn counters(&self) -> Option<&Counters> {
        Some(&self.statistics.counters)
    }

    fn drops(&self) -> Named {
        self.statistics.counters.drops.named()
    }

    fn history(&self) -> &History {
        &self.history
    }
}

impl Model {
    /// Forgets the processes that are not among `samples`.
    pub fn update(&mut self, samples: Vec<Sample>) {
        let mut known = mem::take(&mut self.processes);
        for Sample { identity, name, answer } in samples {
            let mut process = Process { name, ..known.remove(&identity).unwrap_or_default() };
            match answer {
                Answer::Given(statistics) => process.take(*statistics),
                Answer::Late => {}
                Answer::Silent => process.fall_silent(),
                Answer::Unreadable => process.status = Status::OtherVersion,
            }
            self.processes.insert(identity, process);
        }
    }
}

impl Process {
    fn take(&mut self, mut new: Statistics) {
        let pairs = mem::take(&mut new.pairs).into_iter();
        // A device that is younger than before was closed and opened again.
        let old = self.statistics.take().filter(|old| old.age < new.age);
        let mut known: HashMap<_, _> =
            self.pairs.drain(..).map(|pair| (pair.statistics.number, pair)).collect();
        self.pairs = match old {
            None => {
                self.history = History::default();
                pairs.map(|statistics| Pair { statistics, history: History::default() }).collect()
            }
            Some(old) => {
                let time = new.age - old.age;
                self.history.add(Rate::between(&old.counters, &new.counters, time));
                let follow = |statistics: QpStatistics| {
                    let old = known.remove(&statistics.number);
                    let (before, mut history) =
                        old.map(|old| (old.statistics.counters, old.history)).unwrap_or_default();
                    history.add(Rate::between(&before, &statistics.counters, time));
                    Pair { statistics, history }
                };
                pairs.map(follow).collect()
            }
        };
        (self.status, self.statistics) = (Status::Answering, Some(new));
    }

    fn fall_silent(&mut self) {
        self.status = Status::Silent;
        self.history.add(Rate::default());
        self.pairs.iter_mut().for_each(|pair| pair.history.add(Rate::default()));
    }
}

impl Rate {
    fn between(old: &Counters, new: &Counters, time: Duration) -> Self {
        let rate = |count: fn(&Counters) -> u64| {
            (count(new).saturating_sub(count(old)) as f64 / time.as_secs_f64()).round() as u64
        };
        Self {
            sent_bytes: rate(|it| it.sent.bytes),
            received_bytes: rate(|it| it.received.bytes),
            sent_packets: rate(|it| it.sent.packets),
            received_packets: rate(|it| it.received.packets),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.sent_bytes.saturating_add(self.received_bytes)
    }
}

impl History {
    fn add(&mut self, rate: Rate) {
        if !self.0.is_empty() || rate != Rate::default() {
            self.0.truncate(MAX_HISTORY - 1);
            self.0.push_front(rate);
        }
    }

    pub fn latest(&self) -> Rate {
        self.0.front().copied().unwrap_or_default()
    }
}
