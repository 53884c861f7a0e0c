//! Requests that came before their listener.
//!
//! Programs tell their client to connect and only then listen. On hardware the client's address
//! lookup hides that race, and here it takes no time, so a request waits a little to be refused.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use softrdma_transport::cm::RoutedMad;

const GRACE: Duration = Duration::from_millis(500);
const CAPACITY: usize = 1024;

/// Each request with the end of its grace, oldest first.
#[derive(Default)]
pub(super) struct Backlog(VecDeque<(Instant, RoutedMad)>);

impl Backlog {
    /// False if there is no room. A repeat keeps the place of the first.
    pub fn admit(&mut self, now: Instant, request: &RoutedMad) -> bool {
        let known = self.0.iter().any(|(_, waiting)| waiting == request);
        let has_room = self.0.len() < CAPACITY;
        if has_room && !known {
            self.0.push_back((now + GRACE, *request));
        }
        known || has_room
    }

    pub fn take(&mut self, wanted: impl Fn(&RoutedMad) -> bool) -> Vec<RoutedMad> {
        let mut taken = Vec::new();
        self.0.retain(|(_, request)| {
            let take = wanted(request);
            taken.extend(take.then_some(*request));
            !take
        });
        taken
    }

    pub fn take_expired(&mut self, now: Instant) -> Option<RoutedMad> {
        self.deadline().filter(|deadline| *deadline <= now)?;
        self.0.pop_front().map(|(_, request)| request)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.front().map(|(deadline, _)| *deadline)
    }
}

#[cfg(test)]
mod tests {
    use softrdma_wire::Route;
    use softrdma_wire::cm::{Mad, Request, TransactionId};

    use super::*;

    fn request(number: usize) -> RoutedMad {
        let mad = Mad::new(TransactionId(number as u64), Request::default());
        RoutedMad { route: Route::default(), mad }
    }

    #[test]
    fn repeats_neither_take_room_nor_prolong_the_wait() {
        let (mut backlog, start) = (Backlog::default(), Instant::now());
        assert!((0..CAPACITY).all(|number| backlog.admit(start, &request(number))));
        assert!(backlog.admit(start + GRACE / 2, &request(0)));
        assert!(!backlog.admit(start, &request(CAPACITY)));
        assert_eq!(backlog.take(|waiting| *waiting != request(0)).len(), CAPACITY - 1);
        assert_eq!(backlog.take_expired(start + GRACE / 2), None);
        assert_eq!(backlog.take_expired(start + GRACE), Some(request(0)));
        assert_eq!(backlog.deadline(), None);
    }
}
