//! Scripted faults: keeps each rule until its moment, and then carries it out.

mod names;
mod rule;
mod scope;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use softrdma_check::strikes_of;
use softrdma_link::{Peers, UdpLink};
use softrdma_os::{EventQueue, lock};
use softrdma_transport::{Countdown, Strikes, Which};
use softrdma_wire::Qpn;

use self::rule::{Action, Rule, Trigger};
pub use self::rule::{HOST_RULES_VARIABLE, Rules};
use crate::engine::Engine;
use crate::shared::Shared;
use crate::{AsyncEvent, Device, Error, Result, Verb};

/// Of rules that wait for their moment, each of which costs what it counts some time.
const MAX_RULES: usize = 256;

thread_local!(static IS_EXEMPT: Cell<bool> = const { Cell::new(false) });

/// The rules that wait for a call or a time. Those that count requests or packets are in the engine.
#[derive(Default)]
pub(crate) struct Script {
    calls: Countdown<(Verb, OnCall)>,
    timed: Vec<(Instant, Action, Strikes)>,
    has_failed: bool,
}

impl Script {
    fn forget_end_of_outage(&mut self) {
        self.timed.retain(|(_, action, _)| *action != Action::EndOutage);
    }
}

#[derive(Clone)]
enum OnCall {
    Fail(i32),
    Do(Action, Strikes),
}

impl Device {
    /// The rules count from now. If one is refused, those before it stay in force.
    pub fn add_rules(&self, rules: &Rules) -> Result<()> {
        self.config().check_devices(rules).map_err(Error::NoDevice)?;
        self.shared()?.add_rules(rules)
    }

    /// For the kernel's share of the work, whose calls rules neither count nor strike.
    pub fn exempt_from_rules(&self, work: impl FnOnce()) {
        IS_EXEMPT.set(true);
        work();
        IS_EXEMPT.set(false);
    }

    pub fn has_failed(&self) -> bool {
        self.shared().is_ok_and(|shared| lock(&shared.script).has_failed)
    }

    /// Has the port's and the device's own events go to `events` too, for as long as that exists.
    pub fn observe(&self, events: &Arc<EventQueue<AsyncEvent>>) -> Result<()> {
        let observers = &mut self.lock()?.engine.observers;
        let contexts = &mut lock(&self.shared()?.catalogue).contexts;
        contexts.retain(|context| context.strong_count() > 0);
        contexts.push(Arc::downgrade(events));
        observers.contexts.clone_from(contexts);
        Ok(())
    }

    pub fn is_port_down(&self) -> bool {
        self.lock().is_ok_and(|state| state.engine.shows_port_down())
    }
}

impl Shared {
    pub(crate) fn add_rules(self: &Arc<Self>, rules: &Rules) -> Result<()> {
        let rules = rules.for_device(self.config.name());
        if rules.need_packets() {
            self.expect_packets();
        }
        for rule in rules.0 {
            let strikes =
                if rule.can_strike() { strikes_of(&rule.text.0) } else { Strikes::default() };
            let Rule { trigger, action, .. } = rule;
            match trigger {
                Trigger::Now => self.carry_out(action, strikes)?,
                Trigger::After(wait) => {
                    self.keep(|script| {
                        script.timed.push((Instant::now() + wait, action, strikes))
                    })?;
                }
                Trigger::At(which, verb) => {
                    self.keep(|script| {
                        script.calls.add(
                            which,
                            (verb, OnCall::Do(action, strikes)),
                            Strikes::default(),
                        )
                    })?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn run_call_rules(&self, verb: Verb) -> Result<()> {
        if IS_EXEMPT.get() {
            return Ok(());
        }
        let struck = self.edit(|script| script.calls.count(|(counted, _)| *counted == verb));
        let mut outcome = Ok(());
        for (_, rule) in struck {
            match rule {
                OnCall::Fail(errno) => outcome = outcome.and(Err(Error::Injected { verb, errno })),
                // Whoever gave the rule is no longer there to hear that it found nothing to do.
                OnCall::Do(action, strikes) => _ = self.carry_out(action, strikes),
            }
        }
        let is_dead = !verb.outlives_device() && lock(&self.script).has_failed;
        if is_dead { Err(Error::Fatal) } else { outcome }
    }

    /// Returns when the next is due.
    pub(crate) fn run_timed_rules(&self) -> Option<Instant> {
        while self.has_rules.load(Relaxed) {
            let mut script = lock(&self.script);
            let (index, &(due, ..)) = script.timed.iter().enumerate().min_by_key(|(_, it)| it.0)?;
            if Instant::now() < due {
                return Some(due);
            }
            let (_, action, strikes) = script.timed.remove(index);
            drop(script);
            let _ = self.carry_out(action, strikes);
        }
        None
    }

    fn carry_out(&self, action: Action, strikes: Strikes) -> Result<()> {
        let strikes_once =
            matches!(action, Action::PortDown(_) | Action::Disconnect(..) | Action::Fatal);
        match action {
            Action::Fail { which, verb, errno } => {
                self.keep(|script| script.calls.add(which, (verb, OnCall::Fail(errno)), strikes))?;
            }
            Action::Complete(which, injected_error) => {
                self.check_room()?;
                self.first().lock().engine.queues.resources.injected_errors.add(
                    which,
                    injected_error,
                    strikes,
                );
            }
            Action::Drop(which, kind, peers) => {
                self.check_room()?;
                self.change_faults(|udp, _| udp.add_drop(which, kind, peers, strikes));
            }
            Action::Set(change, peers) => {
                if peers != Peers::All {
                    self.check_room()?;
                }
                self.change_faults(|udp, now| {
                    udp.change_faults(&peers, |old| change.counted(old, strikes), now)
                });
            }
            Action::PortDown(time) => self.start_outage(time)?,
            Action::PortUp | Action::EndOutage => self.end_outage()?,
            Action::Disconnect(which, qpn, peers) => self.disconnect(which, qpn, &peers)?,
            Action::Fatal => self.fail(),
            Action::Clear => self.clear(),
        }
        if strikes_once {
            strikes.add_one();
        }
        Ok(())
    }

    fn start_outage(&self, length: Option<Duration>) -> Result<()> {
        length.map_or(Ok(()), |_| self.check_room())?;
        self.edit(Script::forget_end_of_outage);
        self.change_each(|engine, _| engine.take_port_down());
        // Only now, or the thread could end a short outage before it began.
        if let Some(length) = length {
            self.edit(|script| {
                script.timed.push((Instant::now() + length, Action::EndOutage, Strikes::default()))
            });
            self.first().wake();
        }
        Ok(())
    }

    fn end_outage(&self) -> Result<()> {
        if lock(&self.script).has_failed {
            return Err(Error::Fatal);
        }
        self.edit(Script::forget_end_of_outage);
        self.change_each(|engine, _| engine.bring_port_up());
        Ok(())
    }

    fn disconnect(&self, which: Which, qpn: Option<Qpn>, peers: &Peers) -> Result<()> {
        let mut chosen = Vec::new();
        self.change_each(|engine, _| chosen.append(&mut engine.connections_to(peers)));
        chosen.sort_by_key(|(created, _)| *created);
        let mut numbers = 1..;
        chosen.retain(|(_, found)| {
            qpn.is_none_or(|named| named == *found)
                && numbers.next().is_some_and(|number| which.contains(number))
        });
        for &(_, qpn) in &chosen {
            let is_managed = self.agent().is_some_and(|agent| agent.disconnect(qpn));
            self.shard_of_qp(qpn)?.change(|engine, now| match is_managed {
                true => engine.stop(qpn, now),
                false => engine.break_connection(qpn, now),
            });
        }
        if chosen.is_empty() { Err(Error::Rule("there is no such connection")) } else { Ok(()) }
    }

    /// Runs one of the device's threads. If it panics, nothing can be trusted, so the device fails. The
    /// work then starts once more, to serve the program's clean-up.
    pub(crate) fn failing_on_panic(&self, mut work: impl FnMut()) {
        if catch_unwind(AssertUnwindSafe(&mut work)).is_err() {
            self.fail();
            work();
        }
    }

    fn fail(&self) {
        if !self.edit(|script| std::mem::replace(&mut script.has_failed, true)) {
            self.change_each(Engine::fail);
            self.agent().inspect(|agent| agent.device_failed());
        }
    }

    fn clear(&self) {
        let has_failed = self.edit(|script| {
            *script = Script { has_failed: script.has_failed, ..Script::default() };
            script.has_failed
        });
        self.first().lock().engine.queues.resources.injected_errors.clear();
        self.change_faults(UdpLink::clear_faults);
        if !has_failed {
            self.change_each(|engine, _| engine.bring_port_up());
        }
    }

    fn change_faults(&self, change: impl FnOnce(&mut UdpLink, Instant)) {
        let Ok(()) = self.change_all::<_, Infallible>(
            |first, now| {
                first.change_faults(now, |udp| change(udp, now));
                Ok(())
            },
            |engine, first, now| {
                engine.change_faults(now, |udp| udp.follow_faults(&first.egress.udp, now))
            },
        );
    }

    fn check_room(&self) -> Result<()> {
        let in_script = self.edit(|script| script.calls.len() + script.timed.len());
        let Engine { queues, egress, .. } = &self.first().lock().engine;
        match in_script + queues.resources.injected_errors.len() + egress.udp.rules() {
            ..MAX_RULES => Ok(()),
            _ => Err(Error::Rule("256 rules are waiting, which is the most; `clear` removes them")),
        }
    }

    fn keep(&self, add: impl FnOnce(&mut Script)) -> Result<()> {
        self.check_room()?;
        self.edit(add);
        // The thread may have a new deadline.
        self.first().wake();
        Ok(())
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Script) -> T) -> T {
        let mut script = lock(&self.script);
        let result = change(&mut script);
        let has_rules = script.has_failed || !script.calls.is_empty() || !script.timed.is_empty();
        self.has_rules.store(has_rules, Relaxed);
        result
    }
}
