//! The progress of a write's data (4.2.5.2, 11.7).

use std::ops::Range;

use softrdma_iscsi::TransferTag;
use softrdma_iscsi::negotiation::Parameters;
use softrdma_iscsi::pdu::{Command, DataOut};

/// Data come in order: with the command, in one unsolicited sequence, and in those asked for.
#[derive(Default)]
pub struct Intake {
    pub received: usize,
    /// The part of that which was not asked for.
    pub unsolicited: usize,
    pub bursts_asked: u32,
    /// A PDU was lost or damaged, so the command must fail (7.8, 7.9).
    pub is_spoiled: bool,
    sequence: Option<Sequence>,
}

struct Sequence {
    tag: TransferTag,
    end: usize,
    next_data_sn: u32,
}

impl Intake {
    pub fn new(
        command: &Command,
        immediate: usize,
        agreed: &Parameters,
    ) -> Result<Self, &'static str> {
        let first_burst = agreed.first_burst_length.min(command.expected_length);
        let end = if command.writes { first_burst as usize } else { 0 };
        if immediate > end || immediate > 0 && !agreed.immediate_data {
            return Err("a command has more immediate data than was agreed");
        }
        let has_more = !command.is_final && immediate < end;
        if has_more && agreed.initial_r2t {
            return Err("a command announces unsolicited data, though none was agreed");
        }
        let sequence =
            has_more.then_some(Sequence { tag: TransferTag::RESERVED, end, next_data_sn: 0 });
        Ok(Self { received: immediate, unsolicited: immediate, sequence, ..Self::default() })
    }

    /// Whether Data-Out PDUs are still to come. No status may be sent until they have (11.4.2).
    pub fn is_open(&self) -> bool {
        self.sequence.is_some()
    }

    /// The next burst of a write of `length` bytes.
    pub fn next_burst(&self, length: usize, agreed: &Parameters) -> Range<usize> {
        self.received..length.min(self.received + agreed.max_burst_length as usize)
    }

    pub fn expect(&mut self, tag: TransferTag, end: usize) {
        self.sequence = Some(Sequence { tag, end, next_data_sn: 0 });
        self.bursts_asked += 1;
    }

    /// Accounts for a PDU with `length` bytes, which belong at its offset if this succeeds.
    pub fn take(&mut self, pdu: &DataOut, length: usize) -> Result<(), &'static str> {
        let sequence = self.sequence.as_mut().filter(|sequence| sequence.tag == pdu.transfer_tag);
        let sequence = sequence.ok_or("a Data-Out PDU was neither announced nor asked for")?;
        let (end, is_solicited) = (self.received + length, sequence.tag != TransferTag::RESERVED);
        let falls_short = pdu.is_final && is_solicited && end < sequence.end;
        if pdu.offset as usize != self.received || end > sequence.end || falls_short {
            return Err("a Data-Out PDU has the wrong offset or length");
        }
        self.is_spoiled |= pdu.data_sn != sequence.next_data_sn;
        sequence.next_data_sn = sequence.next_data_sn.wrapping_add(1);
        self.received = end;
        if !is_solicited {
            self.unsolicited = end;
        }
        if pdu.is_final {
            self.sequence = None;
        }
        Ok(())
    }
}
