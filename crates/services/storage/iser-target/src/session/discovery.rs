//! Text requests (11.10), for SendTargets (appendix C) and for new declarations.

use std::mem;

use softrdma_iscsi::pdu::{TextRequest, TextResponse};
use softrdma_iscsi::text::{self, Keys};
use softrdma_iscsi::{Name, TransferTag};

use super::{Action, PORTAL_GROUP, Session, Violation};
use crate::memory::Memory;

/// Invites the next request of an exchange.
const GO_ON: TransferTag = TransferTag(0);
/// Enough for the records of every target that a server can have.
const MAX_ANSWER: usize = 2 * text::MAX_LENGTH;

impl<M: Memory> Session<M> {
    pub(super) fn handle_text(
        &mut self,
        request: TextRequest,
        data: &[u8],
    ) -> Result<(), Violation> {
        if request.transfer_tag == TransferTag::RESERVED {
            self.text.clear();
            self.unsent_text.clear();
        }
        self.text.extend_from_slice(data);
        if self.text.len() > text::MAX_LENGTH {
            return Err("a text request is too long");
        }
        let (mut answer, mut amended) = (Keys::new(), self.parameters);
        if !request.continues {
            let mut has_sent_targets = false;
            let keys = Keys::parse(&mem::take(&mut self.text));
            for (key, value) in keys.map_err(|_| "a text request is malformed")?.iter() {
                match key {
                    "SendTargets" if mem::replace(&mut has_sent_targets, true) => {}
                    "SendTargets" => self.send_targets(value, &mut answer),
                    _ => amended.amend(key, value, &mut answer),
                }
            }
        }
        self.unsent_text.extend(answer.encode());
        if self.unsent_text.len() > MAX_ANSWER {
            return Err("a text request has too many keys");
        }
        // A longer answer goes in parts, each of whole keys and each asked for (11.11.4).
        let room = &self.unsent_text
            [..self.unsent_text.len().min(self.parameters.send_segment_length as usize)];
        let length = room.iter().rposition(|&byte| byte == 0).map_or(room.len(), |last| last + 1);
        let part = self.unsent_text.drain(..length).collect();
        let is_final = request.is_final && !request.continues && self.unsent_text.is_empty();
        let transfer_tag = if is_final { TransferTag::RESERVED } else { GO_ON };
        let continues = !self.unsent_text.is_empty();
        let response = TextResponse {
            is_final,
            continues,
            tag: request.tag,
            transfer_tag,
            ..Default::default()
        };
        self.send(|numbering| TextResponse { numbering, ..response }.into(), part);
        if mem::replace(&mut self.parameters, amended) != amended {
            self.actions.push_back(Action::Amend(amended));
        }
        Ok(())
    }

    /// A normal session learns only of its own target.
    fn send_targets(&self, value: &str, answer: &mut Keys) {
        let (Some(visitor), named) = (&self.visitor, Name::of_peer(value)) else { return };
        for (name, entry) in self.slot.slots.catalog().iter() {
            let is_asked = ["All", ""].contains(&value) || named.as_ref() == Ok(name);
            if is_asked
                && self.target().map_or_else(|| entry.access.admits(visitor), |it| it == name)
            {
                answer.push("TargetName", name);
                answer.push("TargetAddress", format_args!("{},{PORTAL_GROUP}", self.portal));
            }
        }
    }
}
