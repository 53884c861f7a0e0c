//! One session on its one connection, without I/O, threads or a clock.

mod capacity;
mod commands;
mod discovery;
mod events;
mod intake;
mod login;
mod management;
mod numbers;
mod timers;
mod unasked;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use capacity::Capacity;
use commands::Held;
pub use events::{Action, End, Finished, Incoming, Job, Outgoing, Ready};
use login::Login;
pub use login::Refusal;
use management::Manager;
use numbers::Numbers;
use softrdma_iscsi::negotiation::{Negotiation, Parameters, Role};
use softrdma_iscsi::pdu::{
    self, LoginRequest, LoginResponse, NopIn, NopOut, Numbering, RejectReason, Request, Response,
};
use softrdma_iscsi::{Name, StatSn, TaskTag};
use softrdma_scsi::{Lun, Nexus};
use timers::Timers;
use unasked::{Notice, Unasked};

use crate::Counters;
use crate::access::Visitor;
use crate::catalog::Served;
use crate::counters::Tally;
use crate::memory::{Allowance, Memory};
use crate::slots::{ConnectionSlot, Seat};

const PORTAL_GROUP: u16 = 1;
/// The size of libiscsi's buffers over iSER.
const LIBISCSI_TRANSFER: usize = 256 << 10;

/// How an initiator broke the protocol. At error recovery level 0 that ends the session.
type Violation = &'static str;

/// After each `handle_*`, `request_logout` and `start_waiting_command`, do all that `poll_action`
/// gives, in order. Call `start_waiting_command` whenever a buffer or a job has come back, and
/// `handle_time` after PDUs and by `poll_timeout`.
pub struct Session<M: Memory> {
    slot: Arc<ConnectionSlot>,
    capacity: Capacity,
    /// Our address, as the initiator reaches it.
    portal: SocketAddr,
    phase: Phase,
    connection_id: u16,
    parameters: Parameters,
    /// Once the login is over.
    visitor: Option<Visitor>,
    /// A normal session's, once it has logged in.
    nexus: Option<Arc<Nexus>>,
    /// The same: its target, and its own counters.
    served: Option<(Arc<Served>, Arc<Counters>)>,
    /// It crashes when it is asked to log out.
    is_libiscsi: bool,
    numbers: Numbers,
    allowance: Allowance<M>,
    commands: VecDeque<Held<M::Buffer>>,
    managers: VecDeque<Manager>,
    /// From text requests that said that they continue.
    text: Vec<u8>,
    /// What did not fit in the last text response.
    unsent_text: Vec<u8>,
    unasked: Unasked,
    timers: Timers,
    actions: VecDeque<Action<M::Buffer>>,
}

enum Phase {
    Login(Box<Login>),
    FullFeature,
    LoggingOut,
}

impl<M: Memory> Session<M> {
    pub fn new(
        slot: Arc<ConnectionSlot>,
        memory: M,
        capacity: Capacity,
        portal: SocketAddr,
        now: Instant,
    ) -> Self {
        Self {
            phase: Phase::Login(Box::new(Login::new(&slot.slots.config, capacity, slot.peer.ip()))),
            allowance: Allowance::new(memory, Arc::clone(&slot.slots.leased)),
            slot,
            capacity,
            portal,
            connection_id: 0,
            parameters: Negotiation::new(Role::Target, capacity.preferences(false)).finish(),
            visitor: None,
            nexus: None,
            served: None,
            is_libiscsi: false,
            numbers: Numbers::default(),
            commands: VecDeque::new(),
            managers: VecDeque::new(),
            text: Vec::new(),
            unsent_text: Vec::new(),
            unasked: Unasked::default(),
            timers: Timers::new(now),
            actions: VecDeque::new(),
        }
    }

    /// Whether it has logged in to the disks.
    pub fn is_normal(&self) -> bool {
        self.nexus.is_some()
    }

    /// The name that the initiator has given, also in a login that failed.
    pub fn initiator(&self) -> Option<&Name> {
        match &self.phase {
            Phase::Login(login) => login.initiator(),
            _ => self.visitor.as_ref().map(|visitor| &visitor.name),
        }
    }

    pub fn target(&self) -> Option<&Name> {
        self.served.as_ref().map(|(served, _)| &served.name)
    }

    pub fn count(&self, lun: Lun, tally: Tally, latency: Duration) {
        let Some((served, own)) = &self.served else { return };
        own.add(tally, latency);
        if let Some(Ok(lun)) = lun.number().map(u8::try_from) {
            served.counters.of(lun).add(tally, latency);
        }
    }

    pub fn poll_action(&mut self) -> Option<Action<M::Buffer>> {
        self.actions.pop_front()
    }

    pub fn handle_pdu(&mut self, incoming: Incoming) {
        self.timers.has_heard = true;
        let (length, limit) =
            (incoming.data.len(), self.parameters.receive_segment_length as usize);
        if length > limit {
            return self.end(End::Oversized { length, limit });
        }
        match (&self.phase, Request::parse(incoming.header)) {
            (Phase::Login(_), Ok(Request::LoginRequest(login))) => {
                self.log_in(&login, incoming.data)
            }
            (Phase::Login(_), _) => {
                self.end(End::Violation("a PDU came before the login was over"))
            }
            (Phase::FullFeature, Ok(request)) => {
                if let Err(violation) = self.handle_request(request, &incoming) {
                    self.give_up(RejectReason::PROTOCOL_ERROR, incoming.header, violation);
                }
                self.send_notices();
            }
            (Phase::FullFeature, Err(_)) => {
                self.notify(Notice::Reject(RejectReason::COMMAND_NOT_SUPPORTED, *incoming.header));
            }
            (Phase::LoggingOut, _) => {}
        }
    }

    pub fn handle_finished(&mut self, finished: Finished<M::Buffer>) {
        match finished {
            Finished::Command(tag, outcome, buffer) => self.handle_outcome(tag, outcome, buffer),
            Finished::Manage(tag) => self.handle_managed(tag),
            Finished::Broken => self.end(End::Lost(std::io::Error::other("an internal error"))),
        }
    }

    fn log_in(&mut self, request: &LoginRequest, data: &[u8]) {
        let Phase::Login(login) = &mut self.phase else { return };
        if !login.has_begun() {
            self.numbers = Numbers::start(request.cmd_sn, request.exp_stat_sn);
            self.connection_id = request.connection_id;
        }
        let LoginRequest { stage, next_stage, isid, tag, .. } = *request;
        let mut response = LoginResponse { isid, tag, ..LoginResponse::default() };
        let reply = login.step(&self.slot.slots.catalog(), request, data).and_then(|reply| {
            self.is_libiscsi = login.is_libiscsi;
            if let Some((identity, _)) = &reply.result
                && let Some(target) = &identity.target
            {
                let Seat { mut nexus, served, counters } =
                    self.slot.log_in(target, &identity.visitor, isid, self.capacity.is_rdma())?;
                if self.is_libiscsi {
                    nexus.state_max_transfer(LIBISCSI_TRANSFER);
                }
                (self.nexus, self.served) = (Some(Arc::new(nexus)), Some((served, counters)));
            }
            Ok(reply)
        });
        let (text, then) = match reply {
            Ok(reply) => {
                response.stage = stage;
                if reply.transits {
                    response = LoginResponse { transits: true, next_stage, ..response };
                }
                let begin = reply.result.map(|(identity, parameters)| {
                    self.visitor = Some(identity.visitor);
                    (self.phase, self.parameters) = (Phase::FullFeature, parameters);
                    self.numbers.window = self.capacity.window(&parameters);
                    response.tsih = self.slot.number;
                    Action::Begin { parameters }
                });
                (reply.text, begin)
            }
            Err(refusal) => {
                response.status = refusal.status();
                (Vec::new(), Some(Action::End(End::Refused(refusal))))
            }
        };
        self.send(|numbering| LoginResponse { numbering, ..response }.into(), text);
        self.actions.extend(then);
    }

    fn handle_request(&mut self, request: Request, incoming: &Incoming) -> Result<(), Violation> {
        let (cmd_sn, exp_stat_sn) = request.numbers();
        self.acknowledge(exp_stat_sn);
        if !incoming.is_intact {
            let reason = RejectReason::DATA_DIGEST_ERROR;
            if !matches!(request, Request::DataOut(_)) {
                self.give_up(reason, incoming.header, "a data segment's digest is wrong");
                return Ok(());
            }
            self.notify(Notice::Reject(reason, *incoming.header));
        }
        // 4.2.2.1: a command outside the window is ignored in silence.
        if cmd_sn.is_some_and(|cmd_sn| !self.numbers.admit(cmd_sn)) {
            return Ok(());
        }
        match request {
            Request::TextRequest(text) => self.handle_text(text, incoming.data)?,
            Request::LogoutRequest(logout) => self.handle_logout(logout),
            Request::NopOut(nop) => self.handle_nop(nop, incoming.data),
            _ if !self.is_normal() => return Err("a discovery session takes no commands"),
            Request::Command(command) => self.handle_command(command, incoming)?,
            Request::DataOut(data) => self.handle_data_out(data, incoming)?,
            Request::TaskRequest(task) => self.handle_task_request(task),
            Request::Snack(_) => {
                // RFC 7145 7.3.11.
                let reason = match self.capacity.is_rdma() {
                    true => RejectReason::PROTOCOL_ERROR,
                    false => RejectReason::SNACK_REJECTED,
                };
                self.notify(Notice::Reject(reason, *incoming.header));
            }
            Request::LoginRequest(_) => return Err("a login request came after the login"),
        }
        Ok(())
    }

    fn handle_nop(&mut self, nop: NopOut, data: &[u8]) {
        if nop.tag == TaskTag::RESERVED {
            return self.handle_ping_answer(nop.transfer_tag);
        }
        let echo = &data[..data.len().min(self.parameters.send_segment_length as usize)];
        let answer = NopIn { tag: nop.tag, ..NopIn::default() };
        self.send(|numbering| NopIn { numbering, ..answer }.into(), echo.into());
    }

    fn give_up(&mut self, reason: RejectReason, header: &pdu::Header, violation: Violation) {
        self.notify(Notice::Reject(reason, *header));
        self.end(End::Violation(violation));
    }

    fn end(&mut self, end: End) {
        self.actions.push_back(Action::End(end));
    }

    fn stamp(&mut self) -> Numbering {
        self.numbers.stamp(self.commands.len() + self.managers.len())
    }

    fn send(&mut self, pdu: impl FnOnce(Numbering) -> Response, data: Vec<u8>) -> StatSn {
        let pdu = pdu(self.stamp());
        if pdu.takes_stat_sn() {
            self.numbers.use_stat_sn();
        }
        self.actions.push_back(Action::Move(Outgoing::Pdu(pdu, data)));
        pdu.numbering().stat_sn
    }
}

impl<M: Memory> Drop for Session<M> {
    fn drop(&mut self) {
        self.slot.log_out();
    }
}
