//! Runs a model, once for each way that it can go.

use std::cell::RefCell;
use std::collections::BTreeSet;

use loom::thread::{Builder, JoinHandle};

use crate::memory;

/// In words. Loom's own stacks are too small for a panic's message.
const STACK: usize = 1 << 14;

thread_local! {
    /// Loom's threads take turns on one of the system's.
    static REACHED: RefCell<BTreeSet<&'static str>> = RefCell::default();
}

pub trait Model: Fn() + Copy + Send + Sync + 'static {}
impl<T: Fn() + Copy + Send + Sync + 'static> Model for T {}

/// Fails also if `outcomes` are not those that the runs [`reach`] between them.
pub fn explore(outcomes: &[&'static str], model: impl Model) {
    run(loom::model::Builder::new(), outcomes, model);
}

/// Leaves out the runs that interrupt threads more often. `LOOM_MAX_PREEMPTIONS` overrides that.
pub fn explore_within(preemptions: usize, outcomes: &[&'static str], model: impl Model) {
    let mut loom = loom::model::Builder::new();
    loom.preemption_bound.get_or_insert(preemptions);
    run(loom, outcomes, model);
}

fn run(loom: loom::model::Builder, outcomes: &[&'static str], model: impl Model) {
    REACHED.take();
    loom.check(move || {
        memory::reset();
        spawn(model).join().unwrap();
    });
    assert_eq!(REACHED.take(), outcomes.iter().copied().collect());
}

pub fn reach(outcome: &'static str) {
    REACHED.with_borrow_mut(|reached| reached.insert(outcome));
}

pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let work = || {
        let result = work();
        memory::notice_writes();
        result
    };
    Builder::new().stack_size(STACK).spawn(work).unwrap()
}
