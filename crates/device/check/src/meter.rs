//! The counts that show whether a run has tested anything: its traffic, and its fault rules' strikes.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use softrdma_os::{PerProcess, SharedCounters};
use softrdma_transport::Strikes;

use crate::kind::Kind;
use crate::locks::locked;
use crate::record::{Entry, RunDirectory};
use crate::report::{Report, Written};

/// Their counters last as long as the process. Later ones are not counted.
const MAX_RULES: usize = 1024;

/// By their text, each with whether the launcher can read it.
static RULES: PerProcess<Mutex<FxHashMap<String, (&'static AtomicU64, bool)>>> = PerProcess::new();

/// The places of a [`Meter`]'s counters.
#[derive(Clone, Copy)]
pub enum Count {
    QpsCreated,
    QpsConnected,
    BytesSent,
    PacketsSent,
    BytesReceived,
    PacketsReceived,
    /// Signs that a request has been carried out.
    Successes,
}

/// What one shard of a device has done.
pub struct Meter(SharedCounters);

impl Meter {
    /// `None` unless a launcher wants to know.
    pub fn start(device: &str) -> Option<Self> {
        RunDirectory::inherited()?.add_counted(Entry::Device(device.into())).map(Self)
    }

    #[cold]
    pub fn add(&self, count: Count, more: u64) {
        self.0.counts()[count as usize].fetch_add(more, Relaxed);
    }
}

/// Where the rule with this text counts.
pub fn strikes_of(rule: &str) -> Strikes {
    locked(RULES.get(), |rules| {
        if rules.len() < MAX_RULES && !rules.contains_key(rule) {
            let shared =
                RunDirectory::inherited().and_then(|run| run.add_counted(Entry::Rule(rule.into())));
            let counter = match shared {
                Some(counters) => (&Box::leak(Box::new(counters)).counts()[0], true),
                None => (&*Box::leak(Box::default()), false),
            };
            rules.insert(rule.into(), counter);
        }
        Strikes(rules.get(rule).map(|(counter, _)| *counter))
    })
}

/// A launcher does this for all its processes together.
pub(crate) fn report_unused_rules() {
    let mut unused: Vec<_> = locked(RULES.get(), |rules| {
        let unused =
            rules.iter().filter(|(_, (count, is_shared))| !is_shared && count.load(Relaxed) == 0);
        unused.map(|(rule, _)| rule.clone()).collect()
    });
    unused.sort();
    unused_rules(&unused).into_iter().for_each(Report::file);
}

/// The note for these rules, unless there are none or it is suppressed.
pub fn note_on_unused_rules(
    rules: &[String],
    suppressions: &crate::Suppressions,
) -> Option<Written> {
    unused_rules(rules).filter(|note| !suppressions.cover(note)).map(|note| note.written())
}

fn unused_rules(rules: &[String]) -> Option<Report> {
    let quoted: Vec<_> = rules.iter().map(|rule| format!("`{rule}`")).collect();
    let what = format!("The run tested nothing of {}.", quoted.join(", "));
    let fix = "check that the program uses the device, and gets as far as the rule's moment.";
    (!rules.is_empty()).then(|| Report::note(Kind::UnusedRule, what, fix))
}
