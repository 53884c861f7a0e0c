//! The requests between `ibv_wr_start` and `ibv_wr_complete`, which are posted all or not at all.

use std::ops::Range;

use softrdma_device::SendBatch;
use softrdma_transport::{
    Capacities, Data, Operation, Recipient, SendFlags, SendRequest, Sge, VerbError, WorkId,
};

/// A place in one of the builder's stores.
enum Stored {
    List(Range<usize>),
    Inline(Range<usize>),
}

struct Draft {
    id: WorkId,
    operation: Operation,
    flags: SendFlags,
    recipient: Recipient,
    data: Stored,
}

/// Its stores keep their room from one batch to the next, and the queue's capacities bound them.
#[derive(Default)]
pub struct Builder {
    drafts: Vec<Draft>,
    elements: Vec<Sge>,
    bytes: Vec<u8>,
    /// The calls that build give no result, so the first mistake waits here.
    mistake: Option<VerbError>,
}

type Outcome = Result<(), VerbError>;

impl Builder {
    pub fn clear(&mut self) {
        self.drafts.clear();
        self.elements.clear();
        self.bytes.clear();
        self.mistake = None;
    }

    /// Takes a step, unless an earlier one failed.
    #[inline(always)]
    pub fn step(&mut self, step: impl FnOnce(&mut Self) -> Outcome) {
        if self.mistake.is_none()
            && let Err(mistake) = step(self)
        {
            self.mistake = Some(mistake);
        }
    }

    pub fn add(
        &mut self,
        room: &Capacities,
        id: WorkId,
        operation: Operation,
        flags: SendFlags,
    ) -> Outcome {
        if self.drafts.len() >= room.send_requests as usize {
            return Err(VerbError::Full("send queue"));
        }
        let (recipient, data) = (Recipient::Peer, Stored::List(0..0));
        self.drafts.push(Draft { id, operation, flags, recipient, data });
        Ok(())
    }

    fn latest(&mut self) -> Result<&mut Draft, VerbError> {
        self.drafts.last_mut().ok_or(VerbError::Invalid("no request has been started"))
    }

    pub fn set_recipient(&mut self, recipient: Recipient) -> Outcome {
        self.latest().map(|draft| draft.recipient = recipient)
    }

    fn set_data(&mut self, data: Stored) -> Outcome {
        match &mut self.latest()?.data {
            unset @ Stored::List(Range { start: 0, end: 0 }) => *unset = data,
            _ => return Err(VerbError::Invalid("the request already has data")),
        }
        Ok(())
    }

    pub fn set_list(&mut self, room: &Capacities, list: &[Sge]) -> Outcome {
        VerbError::at_most("the number of SGEs", list.len() as u64, room.send_sges)?;
        let start = self.elements.len();
        self.elements.extend_from_slice(list);
        self.set_data(Stored::List(start..self.elements.len()))
    }

    pub fn set_inline<'a>(
        &mut self,
        most: u32,
        pieces: impl IntoIterator<Item = Result<&'a [u8], VerbError>>,
    ) -> Outcome {
        let start = self.bytes.len();
        for piece in pieces {
            let piece = piece?;
            let length = self.bytes.len() - start + piece.len();
            VerbError::at_most("the inline data", length as u64, most)?;
            self.bytes.extend_from_slice(piece);
        }
        self.set_data(Stored::Inline(start..self.bytes.len()))
    }

    pub fn post(&self, batch: &mut SendBatch<'_>) -> Outcome {
        self.mistake.map_or(Ok(()), Err)?;
        let posted = self.drafts.iter().try_for_each(|draft| {
            let &Draft { id, operation, flags, recipient, .. } = draft;
            let data = match &draft.data {
                Stored::List(range) => Data::List(&self.elements[range.clone()]),
                Stored::Inline(range) => Data::Inline(&self.bytes[range.clone()]),
            };
            batch.post(&SendRequest { id, operation, data, flags, recipient })
        });
        posted.inspect_err(|_| batch.cancel())
    }
}
