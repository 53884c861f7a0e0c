//! The requests that have not been answered, and the flushes that wait for them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use softrdma_ninep_protocol::Tag;

#[derive(Default)]
struct InFlightRequest {
    is_cancelled: bool,
    flushes: Vec<Tag>,
}

/// A waiting Tflush is a flight too, so it can be flushed, and the number of tags bounds them all.
#[derive(Default)]
pub struct InFlightRequests(HashMap<Tag, InFlightRequest>);

impl InFlightRequests {
    /// Fails if the tag is in use.
    pub fn begin(&mut self, tag: Tag) -> bool {
        match self.0.entry(tag) {
            Entry::Vacant(place) => _ = place.insert(InFlightRequest::default()),
            Entry::Occupied(_) => return false,
        }
        true
    }

    /// Cancels `old` for the Tflush `tag`, which has begun. Says whether its Rflush must wait.
    pub fn flush(&mut self, tag: Tag, old: Tag) -> bool {
        let Some(flight) = self.0.get_mut(&old).filter(|_| old != tag) else { return false };
        flight.is_cancelled = true;
        flight.flushes.push(tag);
        true
    }

    /// Ends a request, and gives the flushes to answer after it, in order.
    pub fn end(&mut self, tag: Tag) -> Vec<Tag> {
        let mut waiters_of = |tag| self.0.remove(&tag).unwrap_or_default().flushes;
        let (mut flushes, mut done) = (waiters_of(tag), 0);
        while let Some(&flush) = flushes.get(done) {
            flushes.extend(waiters_of(flush));
            done += 1;
        }
        flushes
    }

    pub fn cancel_all(&mut self) {
        self.0.values_mut().for_each(|flight| flight.is_cancelled = true);
    }

    pub fn is_cancelled(&self, tag: Tag) -> bool {
        self.0.get(&tag).is_none_or(|flight| flight.is_cancelled)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}
