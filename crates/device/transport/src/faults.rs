//! Rules that strike the Nth of something, and the work requests that they fail.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use softrdma_wire::Qpn;

use crate::{Operation, Status, lock};

/// Some of the numbers from 1 up: `first`, and every `step`th after it as far as `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Which {
    pub first: u64,
    pub last: u64,
    pub step: u64,
}

impl Which {
    pub const fn only(number: u64) -> Self {
        Self { first: number, last: number, step: 1 }
    }

    pub const fn every(step: u64) -> Self {
        Self { first: step, last: u64::MAX, step }
    }

    pub fn contains(self, number: u64) -> bool {
        (self.first..=self.last).contains(&number)
            && (number - self.first).is_multiple_of(self.step)
    }
}

/// Where a rule counts how often it strikes, if anybody asks. It is no part of a rule's meaning, so all are equal.
#[derive(Clone, Copy, Debug, Default)]
pub struct Strikes(pub Option<&'static AtomicU64>);

impl Strikes {
    pub fn add_one(self) {
        self.0.inspect(|count| _ = count.fetch_add(1, Relaxed));
    }
}

impl PartialEq for Strikes {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Rules that each count for themselves, from when they were added. Clones share the rules and the counts.
#[derive(Clone, Debug)]
pub struct Countdown<T>(Arc<Rules<T>>);

#[derive(Debug)]
struct Rules<T> {
    list: Mutex<Vec<Counting<T>>>,
    /// The list's, for a look without the lock.
    length: AtomicUsize,
}

#[derive(Debug)]
struct Counting<T> {
    which: Which,
    seen: u64,
    rule: T,
    strikes: Strikes,
}

impl<T> Default for Countdown<T> {
    fn default() -> Self {
        Self(Arc::new(Rules { list: Mutex::default(), length: AtomicUsize::new(0) }))
    }
}

impl<T: Clone> Countdown<T> {
    pub fn add(&self, which: Which, rule: T, strikes: Strikes) {
        self.edit(|list| list.push(Counting { which, seen: 0, rule, strikes }));
    }

    pub fn clear(&self) {
        self.edit(Vec::clear);
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<Counting<T>>)) {
        let mut list = lock(&self.0.list);
        change(&mut list);
        self.0.length.store(list.len(), Relaxed);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.length.load(Relaxed)
    }

    /// Counts one more for each rule that `applies`, and returns those whose turn it is.
    #[cold]
    pub fn count(&self, applies: impl Fn(&T) -> bool) -> Vec<T> {
        let mut struck = Vec::new();
        let step = |Counting { which, seen, rule, strikes }: &mut Counting<T>| {
            if applies(rule) {
                *seen += 1;
                if which.contains(*seen) {
                    strikes.add_one();
                    struck.push(rule.clone());
                }
            }
            *seen < which.last
        };
        self.edit(|list| list.retain_mut(step));
        struck
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkKind {
    /// Whatever is posted to a send queue.
    Any,
    Send,
    Write,
    Read,
    Atomic,
    Receive,
}

impl From<Operation> for WorkKind {
    fn from(operation: Operation) -> Self {
        match operation {
            Operation::Send(_) => Self::Send,
            Operation::Write { .. } => Self::Write,
            Operation::Read { .. } => Self::Read,
            Operation::Atomic { .. } | Operation::AtomicWrite { .. } => Self::Atomic,
            Operation::Flush { .. } | Operation::Invalidate(_) | Operation::Bind(_) => Self::Any,
        }
    }
}

/// A status for some work requests to complete with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InjectedError {
    pub kind: WorkKind,
    pub qpn: Option<Qpn>,
    pub status: Status,
}

impl Countdown<InjectedError> {
    pub fn awaits_receives(&self) -> bool {
        lock(&self.0.list).iter().any(|counting| counting.rule.kind == WorkKind::Receive)
    }

    /// Counts a request, and returns its status if a rule fails it.
    #[inline]
    pub fn judge(&self, qpn: Qpn, kind: impl Into<WorkKind>) -> Option<Status> {
        if self.is_empty() {
            return None;
        }
        let kind = kind.into();
        let applies = |injected_error: &InjectedError| {
            injected_error.qpn.is_none_or(|named| named == qpn)
                && (injected_error.kind == kind
                    || injected_error.kind == WorkKind::Any && kind != WorkKind::Receive)
        };
        self.count(applies).first().map(|injected_error| injected_error.status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_counts_what_it_applies_to_and_goes_when_it_is_spent() {
        let rules = Countdown::default();
        rules.add(Which { first: 2, last: 3, step: 1 }, 'a', Strikes::default());
        rules.add(Which::every(2), 'b', Strikes::default());
        let struck = "abababab".chars().map(|letter| rules.count(|rule| *rule == letter).len());
        assert_eq!(struck.collect::<Vec<_>>(), [0, 0, 1, 1, 1, 0, 0, 1]);
        assert_eq!(rules.len(), 1);
    }
}
