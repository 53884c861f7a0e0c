//! One connection of a session: its login, and then the commands that are in flight on it.

use std::time::{Duration, Instant};

use softrdma::{Access, Notifier, Region};
use softrdma_iscsi::iser::{self, SteeringTag};
use softrdma_iscsi::pdu::{self, Attribute};

use crate::command::{Command, Verdict};
use crate::initiator::Settings;
use crate::protocol::{Ending, Flow, Keyed, Login, Progress, Tasks};
use crate::wire::{Received, Wire};
use crate::{Error, ErrorKind, Result};

enum Phase {
    Login { login: Box<Login>, deadline: Instant },
    FullFeature { flow: Flow, immediate_length: usize },
}

struct Task {
    command: Command,
    region: Option<Region>,
}

pub enum Event {
    LoggedIn,
    LoggedOut,
    Answered(Command, Verdict),
    /// The connection cannot go on, since a rejected command leaves a gap in the numbers (7.3).
    Rejected(Option<Command>, Error),
}

/// After any error, take the unfinished commands with `close`.
pub struct Connection {
    wire: Wire,
    phase: Phase,
    tasks: Tasks<Task>,
    /// Made when a program first sleeps by itself.
    pub notifier: Option<Notifier>,
    unexpected_limit: u32,
}

impl Connection {
    pub fn start(now: Instant, settings: &Settings) -> Result<Self> {
        let wire = Wire::connect(&settings.device, settings.portal, settings.depths)?;
        let unexpected_limit = settings.depths.unexpected;
        let (login, request, text) = Login::start(&settings.identity, unexpected_limit);
        wire.send(request, &text)?;
        let phase =
            Phase::Login { login: Box::new(login), deadline: now + settings.login_timeout() };
        Ok(Self { wire, phase, tasks: Tasks::default(), notifier: None, unexpected_limit })
    }

    pub fn wire(&self) -> &Wire {
        &self.wire
    }

    pub fn receive(&self, timeout: Duration) -> Result<Option<Received>> {
        match self.phase {
            // A target that is starting or stopping hangs up too, and is worth another try.
            Phase::Login { .. } => self.wire.receive_login(timeout, ErrorKind::Connection),
            Phase::FullFeature { .. } => self.wire.receive(timeout),
        }
    }

    pub fn in_flight(&self) -> usize {
        self.tasks.count()
    }

    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        self.tasks.iter().map(|task| &task.command)
    }

    pub fn is_logged_in(&self) -> bool {
        matches!(self.phase, Phase::FullFeature { .. })
    }

    pub fn admits_command(&self) -> bool {
        matches!(&self.phase, Phase::FullFeature { flow, .. } if flow.admits_command())
    }

    /// Sends a command that is admitted, and keeps it even if that fails.
    pub fn issue(&mut self, now: Instant, command: Command) -> Result<()> {
        let Phase::FullFeature { flow, immediate_length } = &mut self.phase else {
            unreachable!("no command is admitted during the login");
        };
        let (tag, Task { command, region }) =
            self.tasks.insert(now, Task { command, region: None });

        let (length, writes) = (command.data.as_ref().map_or(0, |data| data.len()), command.writes);
        let mut header = iser::Header::default();
        if let Some(data) = command.data.take_if(|_| !writes || length > *immediate_length) {
            let access = if writes { Access::READ } else { Access::WRITE };
            let opened = self.wire.expose(data, access).map_err(|refused| {
                let error = Error::connection(&refused);
                command.data = Some(refused.into_inner());
                error
            })?;
            let remote = region.insert(opened).remote();
            let tag = Some(SteeringTag { key: remote.key(), address: remote.address() });
            *(if writes { &mut header.write } else { &mut header.read }) = tag;
        }
        let (cmd_sn, exp_stat_sn) = flow.number_command();
        let request = pdu::Command {
            is_immediate: false,
            is_final: true,
            reads: length > 0 && !writes,
            writes,
            attribute: Attribute::SIMPLE,
            lun: command.lun,
            tag,
            expected_length: length as u32,
            cmd_sn,
            exp_stat_sn,
            cdb: command.cdb.0,
        };
        self.wire.send_with(header, request.into(), command.data.as_deref().unwrap_or_default())
    }

    /// Sends the ping or the logout that is due.
    pub fn transmit(&mut self, now: Instant) -> Result<()> {
        let Phase::FullFeature { flow, .. } = &mut self.phase else { return Ok(()) };
        let request = flow.poll_transmit(now, self.tasks.count() == 0);
        request.map_or(Ok(()), |request| self.wire.send(request, &[]))
    }

    pub fn handle(&mut self, now: Instant, received: Received) -> Result<Option<Event>> {
        let flow = match &mut self.phase {
            Phase::FullFeature { flow, .. } => flow,
            Phase::Login { login, .. } => {
                let progress = login.handle(&received.response, &received.data)?;
                return self.continue_login(now, progress);
            }
        };
        if let Some(pong) = flow.handle(now, &received.response)? {
            self.wire.send(pong, &[])?;
        }
        let Received { response, data, invalidated } = &received;
        Ok(match self.tasks.handle(response, data, *invalidated)? {
            Some(Ending::Answered(task, response)) => {
                let (command, revoked) = task.revoke();
                let verdict = match revoked {
                    Ok(()) => command.judge(response, data),
                    failed => Verdict::Final(failed),
                };
                Some(Event::Answered(command, verdict))
            }
            Some(Ending::Rejected(task, error)) => {
                Some(Event::Rejected(task.map(|task| task.revoke().0), error))
            }
            None => flow.is_logged_out().then_some(Event::LoggedOut),
        })
    }

    /// A command may be outstanding for `timeout`. A reset by another initiator, say, can end it
    /// without a word.
    pub fn check_alive(&self, now: Instant, timeout: Duration) -> Result<()> {
        match &self.phase {
            Phase::Login { deadline, .. } if now >= *deadline => {
                Err(Error::connection("the target does not answer"))
            }
            Phase::Login { .. } => Ok(()),
            _ if self.tasks.has_one_older_than(timeout, now) => {
                Err(Error::connection("the target does not answer a command"))
            }
            Phase::FullFeature { flow, .. } => flow.check_alive(now),
        }
    }

    pub fn log_out(&mut self, deadline: Instant) {
        if let Phase::FullFeature { flow, .. } = &mut self.phase {
            flow.log_out(deadline);
        }
    }

    /// Disconnects, and gives the unfinished commands, oldest first, each with whether it has its
    /// buffer back.
    pub fn close(self) -> impl DoubleEndedIterator<Item = (Command, Result<()>)> {
        self.wire.channel.close();
        self.tasks.into_unfinished().map(Task::revoke)
    }

    fn continue_login(&mut self, now: Instant, progress: Progress) -> Result<Option<Event>> {
        let established = match progress {
            Progress::Send(request, text) => return self.wire.send(request, &text).map(|()| None),
            Progress::Done(established) => established,
        };
        let agreed = established.parameters;
        let longest = agreed.send_segment_length.min(agreed.first_burst_length);
        self.phase = Phase::FullFeature {
            flow: Flow::new(now, &established, self.unexpected_limit),
            immediate_length: if agreed.immediate_data { longest as usize } else { 0 },
        };
        Ok(Some(Event::LoggedIn))
    }
}

impl Keyed for Task {
    fn key(&self) -> Option<u32> {
        self.region.as_ref().map(|region| region.remote().key())
    }
}

impl Task {
    fn revoke(mut self) -> (Command, Result<()>) {
        let outcome = self.region.map_or(Ok(()), |region| {
            self.command.data = Some(region.revoke().map_err(Error::other)?);
            Ok(())
        });
        (self.command, outcome)
    }
}
