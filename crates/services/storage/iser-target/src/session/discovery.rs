//! Text requests (11.10), for SendTargets (appendix C) and for new declarations.

use std::mem;

use softrdma_iscsi::pdu::{TextRequest, TextResponse};
use softrdma_iscsi::text::{self, Keys};
use softrdma_iscsi::{Name, TransferTag};

use super::{Action, PORTAL_GROUP, Session, Violation};
use crate::memory::Memory;

/// Invites the next request of an exchange.
const GO_ON: TransferTag = TransferTag(0);

impl<M: Memory> Session<M> {
    pub(super) fn handle_text(
        &mut self,
        request: TextRequest,
        data: &[u8],
    ) -> Result<(), Violation> {
        if request.transfer_tag == TransferTag::RESERVED {
            self.text.clear();
        }
        self.text.extend_from_slice(data);
        if self.text.len() > text::MAX_LENGTH {
            return Err("a text request is too long");
        }
        let (mut answer, mut amended) = (Keys::new(), self.parameters);
        if !request.continues {
            let keys = Keys::parse(&mem::take(&mut self.text));
            for (key, value) in keys.map_err(|_| "a text request is malformed")?.iter() {
                match key {
                    "SendTargets" => self.send_targets(value, &mut answer),
                    _ => amended.amend(key, value, &mut answer),
                }
            }
        }
        // The one target's record always fits.
        let answer = answer.encode();
        if answer.len() > self.parameters.send_segment_length as usize {
            return Err("a text request has too many keys");
        }
        let is_final = request.is_final && !request.continues;
        let transfer_tag = if is_final { TransferTag::RESERVED } else { GO_ON };
        let response =
            TextResponse { is_final, tag: request.tag, transfer_tag, ..Default::default() };
        self.send(|numbering| TextResponse { numbering, ..response }.into(), answer);
        if mem::replace(&mut self.parameters, amended) != amended {
            self.actions.push_back(Action::Amend(amended));
        }
        Ok(())
    }

    fn send_targets(&self, value: &str, answer: &mut Keys) {
        let name = &self.slot.slots.config.name;
        if ["All", ""].contains(&value) || Name::of_peer(value).as_ref() == Ok(name) {
            answer.push("TargetName", name);
            answer.push("TargetAddress", format_args!("{},{PORTAL_GROUP}", self.portal));
        }
    }
}
