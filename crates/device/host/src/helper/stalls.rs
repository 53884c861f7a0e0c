//! Answers [`Stall`] questions. A process is stalled if the same datagram leads its socket for a while.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use softrdma_wire::{Flow, Route};

use super::port::Port;
use crate::{Slot, Stall};

const OBSERVATION: Duration = Duration::from_millis(20);
const MAX_QUESTIONS: usize = 1024;

struct Question {
    due: Instant,
    back: Route,
    stall: Stall,
    oldest_unread: [u8; 16],
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Stalls(VecDeque<Question>);

impl Stalls {
    pub fn ask(&mut self, now: Instant, flow: &Flow, stall: Stall, port: &Port) {
        let back = Route::new(flow.destination, flow.source);
        if self.0.len() < MAX_QUESTIONS
            && let Some(oldest_unread) =
                port.oldest_unread(back.source.ip(), Slot::of(stall.subject))
        {
            self.0.push_back(Question { due: now + OBSERVATION, back, stall, oldest_unread });
        }
    }

    pub fn poll_answer(&mut self, now: Instant, port: &Port) -> Option<(Route, Stall)> {
        loop {
            let Question { back, stall, oldest_unread, .. } =
                self.0.pop_front_if(|it| it.due <= now)?;
            if port.oldest_unread(back.source.ip(), Slot::of(stall.subject)) == Some(oldest_unread)
            {
                return Some((back, stall));
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.front().map(|question| question.due)
    }
}
