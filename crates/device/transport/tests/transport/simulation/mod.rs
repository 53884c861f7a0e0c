//! Two queue pairs exchange random traffic over a faulty network, on a virtual clock, and the
//! outcome is checked against a model that carries out each request at once.
//!
//! `SIMULATION_SEEDS` chooses other seeds: one (`17`) or a range (`0..100000`).

mod bottleneck;
mod checks;
mod endpoint;
mod network;
mod scenario;
mod workload;

use std::ops::Range;
use std::panic::catch_unwind;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use softrdma_transport::{QpKind, Status};

use self::endpoint::Endpoint;
use self::network::Network;
use self::scenario::Scenario;

/// Far more than any seed needs, so only a livelock gets there.
const MAX_STEPS: u32 = 2_000_000;

#[test]
fn rc_requests_take_effect_once_and_in_order_or_fail_with_the_right_status() {
    let seen = simulate_all(QpKind::Rc, 0..600);
    if chosen_seeds().is_none() {
        use Status::*;
        let local = [Success, Flushed, LocalLength, LocalProtection, RetryExceeded];
        for status in local.iter().chain(&[RemoteAccess, RemoteInvalidRequest, RemoteOperation]) {
            assert!(seen.contains(status), "no seed leads to {status:?}");
        }
    }
}

#[test]
fn uc_messages_complete_whole_or_not_at_all() {
    assert_eq!(simulate_all(QpKind::Uc, 0..150), [Status::Success]);
}

#[test]
fn ud_messages_complete_whole_or_not_at_all() {
    assert_eq!(simulate_all(QpKind::Ud, 0..100), [Status::Success]);
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SIMULATION_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("SIMULATION_SEEDS is N or N..M");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

/// Returns the statuses that sends completed with.
fn simulate_all(kind: QpKind, usual_seeds: Range<u64>) -> Vec<Status> {
    let mut seen = Vec::new();
    for seed in chosen_seeds().unwrap_or(usual_seeds) {
        let mut random = StdRng::seed_from_u64(seed);
        let scenario = Scenario::random(kind, &mut random);
        let Ok(statuses) = catch_unwind(|| simulate(&scenario, random)) else {
            panic!(
                "seed {seed} failed: {scenario:?}\nRun it again with: \
                 SIMULATION_SEEDS={seed} cargo test -p softrdma-transport simulation"
            );
        };
        seen.extend(statuses);
        seen.sort_by_key(|status| *status as u8);
        seen.dedup();
    }
    seen
}

fn simulate(scenario: &Scenario, mut random: StdRng) -> Vec<Status> {
    let start = Instant::now();
    let mut ends = Endpoint::pair(scenario, start, &mut random);
    run(scenario, &mut ends, start, &mut random);
    let [first, second] = &ends;
    checks::check(scenario, first, second);
    checks::check(scenario, second, first);
    ends.iter().flat_map(|end| &end.sent).map(|seen| seen.completion.status).collect()
}

/// Jumps from one event to the next, until none is left.
fn run(scenario: &Scenario, ends: &mut [Endpoint; 2], mut now: Instant, random: &mut StdRng) {
    let mut network = Network::new(scenario);
    for _ in 0..MAX_STEPS {
        network.is_calm = ends.iter().any(|end| end.is_running_out_of_retries(now));
        for end in ends.iter_mut() {
            end.work(now, scenario, &mut network, random);
        }
        let wakeups = ends.iter().filter_map(Endpoint::next_wakeup);
        let Some(next) = wakeups.chain(network.next_arrival()).min() else { return };
        // An end that wakes late finds several packets waiting.
        now = now.max(next) + Duration::from_micros(random.random_range(0..=scenario.lateness));
        while let Some((side, frame, burst_mtu)) = network.take_arrival(now) {
            ends[side].accept(now, &frame, burst_mtu);
        }
    }
    panic!("the traffic never ends");
}
