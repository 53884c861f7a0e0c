//! A session fed from memory, for fuzzers and property tests.

use std::time::Instant;

use softrdma_service::Job as _;

use crate::memory::Heap;
use crate::mover::{Format, Input};
use crate::session::{Action, Capacity, Job, Session};
use crate::slots::ConnectionSlots;
use crate::{Config, TargetConfig};

/// Gives a session `stream` as if it had come over TCP, and says whether it logged in. Jobs finish
/// one PDU late, and what the session sends is dropped. No stream may make this panic or hang.
pub fn replay(config: Config, target: TargetConfig, mut stream: &[u8]) -> bool {
    let (slots, portal) =
        (ConnectionSlots::new(config), ([127, 0, 0, 1], softrdma_iscsi::PORT).into());
    let Ok(slot) = slots.serve(&[target]).and_then(|()| slots.take(portal)) else { return false };
    let mut session = Session::new(slot, Heap, Capacity::Stream, portal, Instant::now());
    let (mut input, mut format, mut jobs) = (Input::default(), Format::LOGIN, Vec::<Job<_>>::new());
    while input.fill(format, &mut stream).is_ok() {
        while let Some(incoming) = input.next(format).transpose() {
            let Ok(incoming) = incoming else { return session.is_normal() };
            session.handle_pdu(incoming);
            let mut due = std::mem::take(&mut jobs);
            loop {
                match session.poll_action() {
                    Some(Action::Move(_) | Action::Amend(_) | Action::Count(..)) => {}
                    Some(Action::Run(job)) => jobs.push(job),
                    Some(Action::Begin { parameters, .. }) => format = Format::of(&parameters),
                    Some(Action::End(_)) => return session.is_normal(),
                    None if session.start_waiting_command() => {}
                    None => match due.pop() {
                        Some(job) => session.handle_finished(job.run()),
                        None => break,
                    },
                }
            }
        }
    }
    session.is_normal()
}
