//! Verified traffic of every kind, while processes are killed, stopped and restarted.
//!
//! `SOAK_TIME` is how long that goes on, by default a minute, and `SOAK_SEED` chooses the blows.
//! No check depends on speed: a connection must advance, however slowly.

mod cast;
mod footprint;
mod stores;
pub mod worker;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{env, thread};

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};
use rustix::process::{Signal, kill_process};

use self::cast::{Cast, Fate};
use self::footprint::History;
use self::stores::Service;
use crate::harness::{Suite, wait_until};
use crate::ninep_client::site;

const USUAL_TIME: Duration = Duration::from_secs(60);
const PACKET_FAULTS: &str = "drop 2%, duplicate 2%, reorder 2%, corrupt 1%";
/// Longer than a peer's retries last.
const LONG_STOP: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Blow {
    Kill,
    Terminate,
    Stop,
    LongStop,
    StopAndKill,
    /// They also move a process's local connections to UDP, and back.
    PacketFaults,
    KillHelper,
    /// Of the iSER target, which loses the writes that it had not flushed.
    PowerCut,
    /// Two more processes, one on each host, of which one gives its registered memory back.
    Unmap,
}

const WEIGHTS: [(Blow, u32); 9] = [
    (Blow::Kill, 12),
    (Blow::Terminate, 3),
    (Blow::Stop, 6),
    (Blow::LongStop, 1),
    (Blow::StopAndKill, 4),
    (Blow::PacketFaults, 4),
    (Blow::KillHelper, 2),
    (Blow::PowerCut, 4),
    (Blow::Unmap, 1),
];

pub fn register(suite: &mut Suite) {
    suite.add("soak::mixed_traffic_survives", &site::needs(&["cc", "ping", "/dev/net/tun"]), soak);
}

fn soak() {
    let time = env::var("SOAK_TIME").map_or(USUAL_TIME, |time| {
        humantime::parse_duration(&time).expect("SOAK_TIME is a time such as 30m")
    });
    let seed = env::var("SOAK_SEED").map_or(0, |seed| seed.parse().expect("SOAK_SEED is a number"));
    println!("seed {seed}");
    let mut random = StdRng::seed_from_u64(seed);
    let (start, mut cast) = (Instant::now(), Cast::start());
    let (mut history, mut blows) = (History::default(), BTreeMap::<Blow, u32>::new());
    loop {
        cast.wait_until_all_advance();
        history.record(&cast);
        // However slow the machine is, each kind strikes once.
        let (blow, _) = match WEIGHTS.get(blows.len()) {
            Some(untried) => *untried,
            None if start.elapsed() >= time => break,
            None => *WEIGHTS.choose_weighted(&mut random, |(_, weight)| *weight).unwrap(),
        };
        *blows.entry(blow).or_default() += 1;
        strike(&mut cast, blow, &mut random);
    }
    println!("after {:.0?}: {blows:?}\n{cast}{history}", start.elapsed());
    history.check_for_growth();
    cast.finish();
}

fn strike(cast: &mut Cast, blow: Blow, random: &mut StdRng) {
    let may_be_struck = |index: &usize| match cast.members[*index].fate {
        Fate::Struck => true,
        Fate::Spared => blow == Blow::PacketFaults,
    };
    let victim = match blow {
        Blow::PowerCut => cast.struck(Service::Iser),
        _ => (0..cast.members.len()).filter(may_be_struck).choose(random).unwrap(),
    };
    cast.note(format!("{blow:?} {}", cast.members[victim].name));
    // Paced traffic would leave most blows between two transfers.
    cast.sprint(victim, random);
    thread::sleep(Duration::from_micros(random.random_range(0..30_000)));
    match blow {
        Blow::Kill => cast.restart(victim, Signal::KILL),
        Blow::PowerCut => cast.cut_power(victim),
        Blow::Unmap => cast.unmap_registered_memory(),
        Blow::Terminate => cast.restart(victim, Signal::TERM),
        Blow::Stop | Blow::LongStop | Blow::StopAndKill => {
            cast.members[victim].process.signal(Signal::STOP);
            cast.wait_until_bystanders_advance();
            if blow == Blow::LongStop {
                thread::sleep(LONG_STOP);
                cast.wait_until_bystanders_advance();
            }
            match blow {
                Blow::StopAndKill => cast.restart(victim, Signal::KILL),
                _ => cast.members[victim].process.signal(Signal::CONT),
            }
        }
        Blow::PacketFaults => {
            cast.fault(victim, PACKET_FAULTS);
            cast.wait_until_all_advance();
            cast.sprint(victim, random);
            cast.fault(victim, cast.members[victim].usual_faults());
        }
        Blow::KillHelper => {
            let host = cast.servers_host();
            let listeners = || host.device()["listeners"].as_array().map(Vec::len);
            let (before, helper) = (listeners(), host.helper().unwrap());
            kill_process(helper, Signal::KILL).unwrap();
            wait_until("a new helper knows the listeners", || {
                host.helper().is_some_and(|new| new != helper) && listeners() == before
            });
        }
    }
}
