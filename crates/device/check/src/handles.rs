//! The objects that a C program holds, by address: which it leaks, and whose events it never
//! acknowledges. Unless the checker is on, each call here does nothing.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashMap;
use softrdma_os::PerProcess;

use crate::kind::Kind;
use crate::locks::locked;
use crate::report::Report;
use crate::site::{Frame, Site};
use crate::words::counted;
use crate::{is_on, print_findings};

/// How long another thread has to acknowledge the events of an object that is being destroyed.
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_PLACES_OF_LEAKS: usize = 1024;
const HOW_TO_ACKNOWLEDGE: &str = "match each ibv_get_cq_event with ibv_ack_cq_events, each \
    ibv_get_async_event with ibv_ack_async_event, and each rdma_get_cm_event with \
    rdma_ack_cm_event, before the object is destroyed.";

static HANDLES: PerProcess<Mutex<Handles>> = PerProcess::new();

#[derive(Default)]
struct Handles {
    live: FxHashMap<usize, Handle>,
    leaked: FxHashMap<(&'static str, Site), usize>,
}

struct Handle {
    noun: &'static str,
    created: Site,
    last_event: Option<Site>,
    taken: u64,
    acknowledged: u64,
}

#[inline]
fn with_handles(work: impl FnOnce(&mut Handles)) {
    if is_on() {
        locked(HANDLES.get(), work);
    }
}

/// `noun` is such as "completion queue".
pub fn created(address: usize, noun: &'static str) {
    let Some(created) = is_on().then(Site::here) else { return };
    with_handles(|handles| {
        let handle = Handle { noun, created, last_event: None, taken: 0, acknowledged: 0 };
        handles.live.insert(address, handle);
    });
}

/// The object is gone, or is not the program's to destroy.
pub fn forget(address: usize) {
    with_handles(|handles| _ = handles.live.remove(&address));
}

/// The object went with its context.
pub fn abandoned(address: usize) {
    with_handles(|handles| {
        handles.abandon(address);
        print_findings();
    });
}

pub fn event_taken(address: usize) {
    let site = is_on().then(Site::here);
    with_handles(|handles| {
        if let Some(handle) = handles.live.get_mut(&address) {
            (handle.taken, handle.last_event) = (handle.taken + 1, site);
        }
    });
}

pub fn events_acknowledged(address: usize, events: u32) {
    with_handles(|handles| {
        handles.live.entry(address).and_modify(|handle| handle.acknowledged += u64::from(events));
    });
}

/// Waits until `is_owed` is false. Under the checker, a wait that seems endless is reported and
/// given up, which gives `None`: the object must then stay, for a thread that may still use it.
pub fn await_acknowledgements<'a, T>(
    address: usize,
    (acknowledged, state): (&Condvar, MutexGuard<'a, T>),
    is_owed: impl FnMut(&mut T) -> bool,
) -> Option<MutexGuard<'a, T>> {
    if !is_on() {
        return Some(
            acknowledged.wait_while(state, is_owed).unwrap_or_else(PoisonError::into_inner),
        );
    }
    let waited = acknowledged.wait_timeout_while(state, TIMEOUT, is_owed);
    let (state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
    if !wait.timed_out() {
        return Some(state);
    }
    drop(state);
    with_handles(|handles| {
        let outcome = "This call waits for that, and without --check would never return.";
        let report = |handle: Handle| handle.unacknowledged(address, outcome);
        if let Some(report) = handles.live.remove(&address).map(report) {
            report.at("Waiting", &Site::here()).file();
        }
    });
    print_findings();
    None
}

impl Handle {
    fn unacknowledged(&self, address: usize, outcome: &str) -> Report {
        let Self { noun, taken, acknowledged, .. } = self;
        let events = counted(*taken, "event");
        let what = format!(
            "The program took {events} of the {noun} at {address:#x} and acknowledged \
             {acknowledged}. {outcome}"
        );
        Report::finding(Kind::UnacknowledgedEvents, what, HOW_TO_ACKNOWLEDGE)
            .at("Last event taken", &self.last_event)
            .at("Created", &self.created)
    }
}

impl Handles {
    fn abandon(&mut self, address: usize) {
        let Some(handle) = self.live.remove(&address) else { return };
        // Programs acknowledge in batches, so a remainder shows no mistake.
        if handle.taken > 0 && handle.acknowledged == 0 {
            handle.unacknowledged(address, "Destroying it would have waited for ever.").file();
        }
        let place = (handle.noun, handle.created);
        if self.leaked.len() < MAX_PLACES_OF_LEAKS || self.leaked.contains_key(&place) {
            *self.leaked.entry(place).or_default() += 1;
        }
    }
}

pub(crate) fn report_leftovers() {
    with_handles(|handles| {
        let live: Vec<_> = handles.live.keys().copied().collect();
        live.into_iter().for_each(|address| handles.abandon(address));
        // One line of the program may be reached by several stacks.
        let mut places = FxHashMap::default();
        for ((noun, site), count) in handles.leaked.drain() {
            places.entry((noun, site.frames().first().map(Frame::place))).or_insert((0, site)).0 +=
                count;
        }
        let mut places: Vec<_> = places.into_iter().collect();
        places.sort_by_key(|((noun, _), _)| *noun);
        for ((noun, _), (count, site)) in places {
            let what = format!("The program never destroyed {}.", counted(count, noun));
            let fix = "destroy each object when it is done with. At exit, a leak does no harm.";
            Report::note(Kind::Leak, what, fix).at("Created", &site).file();
        }
    });
}
