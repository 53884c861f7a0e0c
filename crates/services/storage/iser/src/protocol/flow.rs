//! The full feature phase apart from commands' data: numbering, the window, pings and the logout.
//!
//! Nothing here or in any sender counts receives, which the channel replaces whatever used them up.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use softrdma_iscsi::pdu::{
    AsyncEvent, AsyncMessage, LogoutRequest, NopIn, NopOut, Numbering, Request, Response,
};
use softrdma_iscsi::{CmdSn, StatSn, TaskTag, TransferTag};

use super::{Established, PING_TAG, SESSION_TAG};
use crate::{Error, Result};

/// The silence after which the target is pinged.
const PING_AFTER: Duration = Duration::from_secs(5);
/// The silence after which the connection counts as dead.
const DEAD_AFTER: Duration = Duration::from_secs(35);
/// How long a logout may take, with the commands that it waits for, unless the target says.
pub const LOGOUT_TIMEOUT: Duration = Duration::from_secs(10);
/// An unasked PDU is outstanding until our ExpStatSN passes its StatSN (RFC 7145 8.1.2). A NOP-In does
/// not use its number up, so the answer to one ping must, and a second ping then acknowledges that.
const PINGS_TO_RETIRE: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Logout {
    NotWanted,
    /// No new commands go out. The request follows when the old ones have finished, or at this time.
    Wanted(Instant),
    /// The answer is due by this time.
    Sent(Instant),
    Done,
}

/// Give every PDU to `handle` and send what it returns. Then send what `poll_transmit` gives, and call
/// `check_alive` now and then.
#[derive(Debug)]
pub struct Flow {
    cmd_sn: CmdSn,
    max_cmd_sn: CmdSn,
    exp_stat_sn: StatSn,
    last_heard: Instant,
    /// The `MaxOutstandingUnexpectedPDUs` that we declared.
    unexpected_limit: u32,
    /// Unasked PDUs since pings were last owed for them.
    unasked: u32,
    pings_owed: u8,
    /// The target's `MaxOutstandingUnexpectedPDUs`.
    immediate_limit: Option<NonZeroU32>,
    /// Immediate pings, and the last one's CmdSN. An answer does not retire them: the target must
    /// have taken that number (RFC 7145 8.1.1.3).
    immediate_pings: (u32, CmdSn),
    awaits_pong: bool,
    logout: Logout,
}

impl Flow {
    pub fn new(now: Instant, established: &Established, unexpected_limit: u32) -> Self {
        let &Established { parameters, cmd_sn, numbering: login } = established;
        let mut flow = Self {
            cmd_sn,
            max_cmd_sn: cmd_sn.advance(u32::MAX),
            exp_stat_sn: login.stat_sn.next(),
            last_heard: now,
            unexpected_limit,
            unasked: 0,
            pings_owed: 0,
            immediate_limit: parameters.peer_unexpected_pdus,
            immediate_pings: (0, cmd_sn),
            awaits_pong: false,
            logout: Logout::NotWanted,
        };
        flow.widen_window(login);
        flow
    }

    pub fn admits_command(&self) -> bool {
        self.logout == Logout::NotWanted && self.is_window_open()
    }

    /// The numbers for a command that is admitted.
    pub fn number_command(&mut self) -> (CmdSn, StatSn) {
        let next = self.cmd_sn.next();
        (std::mem::replace(&mut self.cmd_sn, next), self.exp_stat_sn)
    }

    /// Returns the answer to the target's ping. An error ends the connection.
    pub fn handle(&mut self, now: Instant, response: &Response) -> Result<Option<NopOut>> {
        let numbering = response.numbering();
        self.last_heard = now;
        self.widen_window(numbering);
        if numbering.exp_cmd_sn.is_after(self.immediate_pings.1) {
            self.immediate_pings.0 = 0;
        }
        if response.takes_stat_sn() && numbering.stat_sn.next().is_after(self.exp_stat_sn) {
            self.exp_stat_sn = numbering.stat_sn.next();
        }
        match response {
            Response::NopIn(nop) => return Ok(self.handle_nop(nop)),
            Response::AsyncMessage(message) => self.handle_message(now, message)?,
            Response::LogoutResponse(_) if matches!(self.logout, Logout::Sent(_)) => {
                self.logout = Logout::Done;
            }
            Response::CommandResponse(_) | Response::Reject(_) => {}
            _ => return Err(Error::protocol("it sent a PDU that nothing called for")),
        }
        Ok(None)
    }

    /// `is_idle` says that no command is outstanding.
    pub fn poll_transmit(&mut self, now: Instant, is_idle: bool) -> Option<Request> {
        let (cmd_sn, exp_stat_sn) = (self.cmd_sn, self.exp_stat_sn);
        match self.logout {
            Logout::Wanted(deadline) if is_idle || now >= deadline => {
                self.logout = Logout::Sent(now + LOGOUT_TIMEOUT);
                let (is_immediate, tag) = (true, SESSION_TAG);
                Some(
                    LogoutRequest { is_immediate, tag, cmd_sn, exp_stat_sn, ..Default::default() }
                        .into(),
                )
            }
            Logout::Sent(_) | Logout::Done => None,
            _ if self.awaits_pong => None,
            _ if self.pings_owed == 0 && now < self.last_heard + PING_AFTER => None,
            _ => self.ping().map(Request::from),
        }
    }

    pub fn check_alive(&self, now: Instant) -> Result<()> {
        match self.logout {
            Logout::Sent(due) if now >= due => Err(Error::connection("the logout got no answer")),
            _ if now >= self.last_heard + DEAD_AFTER => {
                Err(Error::connection("the target does not answer pings"))
            }
            _ => Ok(()),
        }
    }

    /// Starts a logout, which waits for outstanding commands until `deadline`.
    pub fn log_out(&mut self, deadline: Instant) {
        if self.logout == Logout::NotWanted {
            self.logout = Logout::Wanted(deadline);
        }
    }

    pub fn is_logged_out(&self) -> bool {
        self.logout == Logout::Done
    }

    fn is_window_open(&self) -> bool {
        !self.cmd_sn.is_after(self.max_cmd_sn)
    }

    fn ping(&mut self) -> Option<NopOut> {
        let count = self.immediate_pings.0.saturating_add(1);
        // The last place is kept for the logout.
        let is_immediate = self.immediate_limit.is_none_or(|limit| count < limit.get());
        let ping = NopOut { is_immediate, tag: PING_TAG, ..self.nop_out() };
        if is_immediate {
            self.immediate_pings = (count, self.cmd_sn);
        } else if self.is_window_open() {
            self.number_command();
        } else {
            return None;
        }
        self.pings_owed = self.pings_owed.saturating_sub(1);
        self.awaits_pong = true;
        Some(ping)
    }

    /// 4.2.2.1: a window that is less than empty is ignored, and no window shrinks.
    fn widen_window(&mut self, Numbering { exp_cmd_sn, max_cmd_sn, .. }: Numbering) {
        if max_cmd_sn.lead_over(exp_cmd_sn) >= -1 && max_cmd_sn.is_after(self.max_cmd_sn) {
            self.max_cmd_sn = max_cmd_sn;
        }
    }

    fn handle_nop(&mut self, nop: &NopIn) -> Option<NopOut> {
        match (nop.tag, nop.transfer_tag) {
            (TaskTag::RESERVED, TransferTag::RESERVED) => self.count_unasked(),
            (tag @ TaskTag::RESERVED, transfer_tag) => {
                return Some(NopOut { lun: nop.lun, tag, transfer_tag, ..self.nop_out() });
            }
            (PING_TAG, _) => self.awaits_pong = false,
            _ => {}
        }
        None
    }

    fn handle_message(&mut self, now: Instant, message: &AsyncMessage) -> Result<()> {
        self.count_unasked();
        match message.event {
            // 11.9.1 lets a logout answer a request to negotiate. The third parameter is the time that
            // the target allows, of which commands may use half.
            AsyncEvent::LOGOUT_REQUESTED | AsyncEvent::NEGOTIATION_REQUESTED => {
                self.log_out(now + Duration::from_secs(message.parameter3.into()) / 2);
            }
            AsyncEvent::DROPPING_CONNECTION | AsyncEvent::DROPPING_SESSION => {
                return Err(Error::connection("the target is dropping the connection"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Waiting for half the limit keeps a target that follows each answer with a NOP-In from
    /// starting an endless exchange.
    fn count_unasked(&mut self) {
        self.unasked += 1;
        if self.unasked >= self.unexpected_limit / 2 {
            (self.unasked, self.pings_owed) = (0, PINGS_TO_RETIRE);
        }
    }

    fn nop_out(&self) -> NopOut {
        let (cmd_sn, exp_stat_sn) = (self.cmd_sn, self.exp_stat_sn);
        NopOut { is_immediate: true, cmd_sn, exp_stat_sn, ..NopOut::default() }
    }
}

#[cfg(test)]
mod tests;
