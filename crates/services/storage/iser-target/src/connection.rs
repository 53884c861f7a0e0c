//! A connection's thread, which carries PDUs and jobs between a session, a mover and the workers.

use std::convert::Infallible;
use std::hint;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use softrdma_os::Spin;
use softrdma_service::Workers;

use crate::mover::{Buffer, Mover};
use crate::session::{Action, End, Finished, Job, Session};
use crate::slots::ConnectionSlot;

/// The PDUs that are taken between two looks at the workers, the orders and the clock.
const PDUS_PER_TURN: usize = 16;

pub struct Connection<M: Mover> {
    session: Session<M::Memory>,
    mover: M,
    workers: Workers<Job<Buffer<M>>>,
    jobs: Vec<Job<Buffer<M>>>,
    finished: Vec<Finished<Buffer<M>>>,
    /// Jobs whose results the session has yet to get.
    unfinished: usize,
    slot: Arc<ConnectionSlot>,
    /// For the log.
    peer: String,
}

impl<M: Mover> Connection<M> {
    pub fn new(slot: Arc<ConnectionSlot>, mover: M, local: SocketAddr, peer: String) -> Self {
        let session = Session::new(
            Arc::clone(&slot),
            mover.memory(),
            mover.capacity(),
            local,
            Instant::now(),
        );
        let theirs = Arc::clone(&slot);
        let workers = Workers::new("iser-disk", move || theirs.orders.bell.ring());
        let (jobs, finished) = Default::default();
        Self { session, mover, workers, jobs, finished, unfinished: 0, slot, peer }
    }

    pub fn run(mut self) {
        let Err(end) = self.serve();
        let peer = self.describe_peer();
        let Self { session, mut mover, slot, .. } = self;
        if let End::Refused(_) = end {
            slot.slots.refused_logins.fetch_add(1, Ordering::Relaxed);
        }
        let is_worth_a_line = session.is_normal() || !matches!(end, End::Closed | End::LoggedOut);
        // The disks forget the session before the initiator can learn that it is over.
        drop(session);
        if end.has_last_words() {
            mover.close(slot.slots.config.timeouts.logout);
        }
        if is_worth_a_line {
            slot.slots.log.info(peer, end);
        }
    }

    fn describe_peer(&self) -> String {
        let name = self.session.initiator().map(|name| format!("{name} at "));
        name.unwrap_or_default() + &self.peer
    }

    fn serve(&mut self) -> Result<Infallible, End> {
        let (mut spin, mut is_armed) = (Spin::default(), false);
        loop {
            let now = Instant::now();
            if self.turn(now)? {
                spin.end();
                is_armed = false;
            } else if M::CAN_SPIN && self.unfinished == 0 && spin.goes_on(now) {
                // Not while there are jobs, since their workers may need this core.
                hint::spin_loop();
            } else if !is_armed {
                self.slot.orders.bell.arm();
                self.mover.arm();
                is_armed = true;
            } else {
                let timeout = self.session.poll_timeout().saturating_duration_since(now);
                self.slot.orders.bell.sleep(|bell| self.mover.sleep(bell, timeout));
                is_armed = false;
            }
        }
    }

    /// Does what is ready, and says whether anything was.
    fn turn(&mut self, now: Instant) -> Result<bool, End> {
        let orders = &self.slot.orders;
        if let Some(&why) = orders.eviction.get() {
            return Err(End::Evicted(why));
        }
        if orders.should_log_out.load(Ordering::Relaxed) {
            self.session.request_logout(now);
        }
        let mut is_busy = false;
        self.session.date_arrivals(now);
        for _ in 0..PDUS_PER_TURN {
            if !self.mover.receive(&mut self.session)? {
                break;
            }
            is_busy = true;
            self.act()?;
        }
        if self.unfinished > 0 {
            self.workers.exchange(&mut self.jobs, &mut self.finished)?;
            self.unfinished -= self.finished.len();
            self.finished.drain(..).for_each(|finished| self.session.handle_finished(finished));
        }
        self.session.handle_time(now);
        is_busy |= self.act()?;
        is_busy |= self.mover.flush(&mut self.session)?;
        while self.session.start_waiting_command() {
            self.act()?;
            is_busy = true;
        }
        Ok(self.act()? || is_busy)
    }

    /// Does what the session asks for, and says whether there was anything.
    fn act(&mut self) -> Result<bool, End> {
        let mut has_acted = false;
        while let Some(action) = self.session.poll_action() {
            has_acted = true;
            match action {
                Action::Move(outgoing) => self.mover.send(outgoing)?,
                Action::Run(job) => {
                    self.jobs.push(job);
                    self.unfinished += 1;
                }
                Action::Count(lun, tally, arrival) => {
                    self.session.count(lun, tally, arrival.elapsed());
                }
                Action::Begin { parameters } => {
                    self.mover.begin(&parameters);
                    if let Some(target) = self.session.target() {
                        let log = &self.slot.slots.log;
                        log.info(self.describe_peer(), format_args!("logged in to {target}"));
                    }
                }
                Action::Amend(parameters) => self.mover.begin(&parameters),
                Action::End(end) => return Err(end),
            }
        }
        Ok(has_acted)
    }
}
