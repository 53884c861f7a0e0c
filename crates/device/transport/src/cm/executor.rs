//! Carries out the wills of processes that died, so that their peers hear of it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use softrdma_wire::Route;
use softrdma_wire::cm::{CommId, Message};

use super::RoutedMad;
use super::retry::Retry;

/// Shorter than a live process's, because whoever runs this waits for it before it exits.
const TIMEOUT: Duration = Duration::from_secs(3);
/// Disconnect requests on their way at once. A socket's buffer holds only a few hundred.
const WINDOW: usize = 32;

#[derive(Debug, Default)]
pub struct Executor {
    unsent: VecDeque<RoutedMad>,
    unanswered: BTreeMap<CommId, (Route, Retry)>,
    /// The unanswered that are not yet overdue. A silent peer so holds the others up only briefly.
    on_their_way: BTreeSet<CommId>,
    outbox: VecDeque<RoutedMad>,
}

impl Executor {
    /// A disconnect request is repeated until it is answered. A rejection is never answered, so it
    /// goes once: if it is lost, the peer's next repeat draws a [`RoutedMad::refusal`].
    pub fn execute(&mut self, now: Instant, will: RoutedMad) {
        match will.mad.message {
            Message::DisconnectRequest(_) => self.unsent.push_back(will),
            _ => self.outbox.push_back(will),
        }
        self.fill_window(now);
    }

    /// True if `routed` was the answer to a will.
    pub fn handle_mad(&mut self, now: Instant, routed: &RoutedMad) -> bool {
        let Message::DisconnectReply(reply) = routed.mad.message else { return false };
        let answers = self.unanswered.get(&reply.recipient).is_some_and(|(route, retry)| {
            route.destination == routed.route.source
                && retry.mad.message.recipient() == reply.sender
        });
        if answers {
            self.unanswered.remove(&reply.recipient);
            self.on_their_way.remove(&reply.recipient);
            self.fill_window(now);
        }
        answers
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.unanswered.retain(|id, (route, retry)| {
            if now < retry.deadline() {
                return true;
            }
            self.on_their_way.remove(id);
            let repeat = retry.repeat(now).map(|mad| RoutedMad { route: *route, mad });
            self.outbox.extend(repeat);
            repeat.is_some()
        });
        self.fill_window(now);
    }

    pub fn poll_transmit(&mut self) -> Option<RoutedMad> {
        self.outbox.pop_front()
    }

    /// `None` once every will is answered or given up.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.unanswered.values().map(|(_, retry)| retry.deadline()).min()
    }

    fn fill_window(&mut self, now: Instant) {
        while self.on_their_way.len() < WINDOW
            && let Some(will) = self.unsent.pop_front()
        {
            let id = will.mad.message.sender();
            self.on_their_way.insert(id);
            self.unanswered.insert(id, (will.route, Retry::new(now, will.mad, TIMEOUT)));
            self.outbox.push_back(will);
        }
    }
}
