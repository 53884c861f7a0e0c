//! Carries encoded packets between the two ends, and loses, repeats, delays and damages them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::Rng;
use rand::rngs::StdRng;
use softrdma_wire::{Flow, Headers, Icrc, MAX_HEADERS_LENGTH, Packet, PathMtu, Route};

use super::scenario::{Faults, Scenario, pick};
use crate::support::{Frame, Plan};

const BASE_HEADER_LENGTH: usize = 12;

#[derive(Clone)]
enum Carried {
    Packet(Vec<u8>),
    Burst { headers: Vec<u8>, payload: Vec<u8> },
}

pub struct Network<'a> {
    scenario: &'a Scenario,
    /// By time of arrival and order of sending, with the sender.
    travelling: BTreeMap<(Instant, u64), (Plan, Carried)>,
    count: u64,
    /// Suspends the faults, so that bad luck alone never uses up the retries.
    pub is_calm: bool,
}

impl<'a> Network<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self { scenario, travelling: BTreeMap::new(), count: 0, is_calm: false }
    }

    pub fn send(&mut self, now: Instant, sender: Plan, burst: Frame, random: &mut StdRng) {
        if random.random_bool(self.scenario.whole_bursts) {
            let mut headers = [0; MAX_HEADERS_LENGTH];
            let length = burst.headers.encode(burst.payload.len(), &mut headers);
            let burst =
                Carried::Burst { headers: headers[..length].to_vec(), payload: burst.payload };
            return self.carry(now, sender, &burst, random);
        }
        for Frame { headers, payload } in burst.split(sender.mtu) {
            let mut bytes = Packet { headers, payload: &payload }.to_bytes();
            icrc(sender.route(), &bytes).write_icrc(&mut bytes, 0);
            self.carry(now, sender, &Carried::Packet(bytes), random);
        }
    }

    fn carry(&mut self, now: Instant, sender: Plan, original: &Carried, random: &mut StdRng) {
        let faults = if self.is_calm { Faults::default() } else { self.scenario.faults };
        for _ in 0..=u8::from(random.random_bool(faults.duplication)) {
            if random.random_bool(faults.loss) {
                continue;
            }
            let mut carried = original.clone();
            if let Carried::Packet(bytes) = &mut carried
                && random.random_bool(faults.corruption)
            {
                let index = random.random_range(BASE_HEADER_LENGTH..bytes.len());
                bytes[index] ^= 1 << random.random_range(0..8);
            }
            let mut delay = self.scenario.latency;
            if random.random_bool(faults.reordering) {
                let longest = pick(random, &[10, 10, 1000, 100_000]);
                delay += random.random_range(1..=longest);
            }
            self.count += 1;
            let arrival = now + Duration::from_micros(delay);
            self.travelling.insert((arrival, self.count), (sender, carried));
        }
    }

    pub fn next_arrival(&self) -> Option<Instant> {
        self.travelling.keys().next().map(|(time, _)| *time)
    }

    /// The next intact frame that is due: its side, and its MTU if it is a whole burst.
    pub fn take_arrival(&mut self, now: Instant) -> Option<(usize, Frame, Option<PathMtu>)> {
        while self.next_arrival()? <= now {
            let (_, (sender, carried)) = self.travelling.pop_first()?;
            let side = usize::from(1 - sender.side);
            match carried {
                Carried::Burst { headers, payload } => {
                    let headers = Headers::parse(&headers).unwrap().headers;
                    return Some((side, Frame { headers, payload }, Some(sender.mtu)));
                }
                Carried::Packet(mut bytes) => {
                    if icrc(sender.route(), &bytes).identify(&mut bytes, 0) == Some(0) {
                        let Packet { headers, payload } = Packet::parse(&bytes).unwrap();
                        return Some((side, Frame { headers, payload: payload.to_vec() }, None));
                    }
                }
            }
        }
        None
    }
}

fn icrc(Route { source, destination, .. }: Route, packet: &[u8]) -> Icrc {
    Icrc::new(&Flow { source, destination, source_port: 0xc000 }, packet.len() as u16)
}
