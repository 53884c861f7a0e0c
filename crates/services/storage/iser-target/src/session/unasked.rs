//! PDUs that the initiator has not asked for, within its MaxOutstandingUnexpectedPDUs
//! (RFC 7145 8.1.2).

use std::collections::VecDeque;

use softrdma_iscsi::pdu::{self, AsyncEvent, AsyncMessage, NopIn, Reject, RejectReason};
use softrdma_iscsi::{StatSn, TaskTag, TransferTag};

use super::{End, Session};
use crate::memory::Memory;

/// An initiator that lets more than this pile up is not listening.
const MAX_HELD: usize = 32;
/// A higher limit is not used, so that the list of outstanding PDUs stays short.
const MAX_OUTSTANDING: usize = 1024;
/// Only one ping is out at a time.
const PING: TransferTag = TransferTag(0);

pub enum Notice {
    Reject(RejectReason, pdu::Header),
    LogoutRequest { seconds: u16 },
}

#[derive(Default)]
pub struct Unasked {
    outstanding: VecDeque<StatSn>,
    held: VecDeque<Notice>,
    is_pinging: bool,
}

impl<M: Memory> Session<M> {
    pub(super) fn notify(&mut self, notice: Notice) {
        if self.unasked.held.len() == MAX_HELD {
            return self.end(End::Violation("the initiator acknowledges no rejections"));
        }
        self.unasked.held.push_back(notice);
        self.send_notices();
    }

    /// Takes the ExpStatSN of any PDU.
    pub(super) fn acknowledge(&mut self, exp_stat_sn: StatSn) {
        while self.unasked.outstanding.pop_front_if(|sent| exp_stat_sn.is_after(*sent)).is_some() {}
    }

    pub(super) fn ping(&mut self) {
        if !self.unasked.is_pinging && self.unasked.outstanding.len() < self.unasked_limit() {
            self.unasked.is_pinging = true;
            let ping = NopIn { tag: TaskTag::RESERVED, transfer_tag: PING, ..NopIn::default() };
            self.send(|numbering| NopIn { numbering, ..ping }.into(), Vec::new());
        }
    }

    pub(super) fn handle_ping_answer(&mut self, transfer_tag: TransferTag) {
        self.unasked.is_pinging &= transfer_tag != PING;
    }

    pub(super) fn send_notices(&mut self) {
        while !self.unasked.held.is_empty() {
            let (count, limit) = (self.unasked.outstanding.len(), self.unasked_limit());
            // The last place is kept for a ping, whose answer frees the others.
            if count + usize::from(self.unasked.is_pinging || limit > 1) >= limit {
                return self.ping();
            }
            let stat_sn = match self.unasked.held.pop_front() {
                Some(Notice::Reject(reason, header)) => {
                    let reject = Reject { reason, ..Reject::default() };
                    self.send(|numbering| Reject { numbering, ..reject }.into(), header.into())
                }
                Some(Notice::LogoutRequest { seconds }) => {
                    let event = AsyncEvent::LOGOUT_REQUESTED;
                    let message = AsyncMessage { event, parameter3: seconds, ..Default::default() };
                    self.send(|numbering| AsyncMessage { numbering, ..message }.into(), Vec::new())
                }
                None => return,
            };
            self.unasked.outstanding.push_back(stat_sn);
        }
    }

    fn unasked_limit(&self) -> usize {
        let declared = self.parameters.peer_unexpected_pdus;
        declared.map_or(MAX_OUTSTANDING, |limit| MAX_OUTSTANDING.min(limit.get() as usize))
    }
}
