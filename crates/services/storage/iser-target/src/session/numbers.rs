//! The command window and the status numbers (4.2.2).

use softrdma_iscsi::pdu::Numbering;
use softrdma_iscsi::{CmdSn, StatSn};

#[derive(Default)]
pub struct Numbers {
    /// As the initiator has been told, except that `exp_cmd_sn` may be newer.
    current: Numbering,
    /// How many commands the session can hold.
    pub window: usize,
}

impl Numbers {
    pub fn start(exp_cmd_sn: CmdSn, stat_sn: StatSn) -> Self {
        Self { current: Numbering { stat_sn, exp_cmd_sn, max_cmd_sn: exp_cmd_sn }, window: 1 }
    }

    pub fn is_in_window(&self, cmd_sn: CmdSn) -> bool {
        let Numbering { exp_cmd_sn, max_cmd_sn, .. } = self.current;
        (0..max_cmd_sn.next().lead_over(exp_cmd_sn)).contains(&cmd_sn.lead_over(exp_cmd_sn))
    }

    /// Whether to take a command that is not immediate. On a session's only connection a missing
    /// number can never come, so it is skipped.
    pub fn admit(&mut self, cmd_sn: CmdSn) -> bool {
        let is_admitted = self.is_in_window(cmd_sn);
        if is_admitted {
            self.current.exp_cmd_sn = cmd_sn.next();
        }
        is_admitted
    }

    /// The numbers for the next PDU, while the session holds so many requests.
    pub fn stamp(&mut self, held: usize) -> Numbering {
        let room = self.window.saturating_sub(held) as u32;
        let max_cmd_sn = self.current.exp_cmd_sn.advance(room.wrapping_sub(1));
        if max_cmd_sn.is_after(self.current.max_cmd_sn) {
            self.current.max_cmd_sn = max_cmd_sn;
        }
        self.current
    }

    pub fn use_stat_sn(&mut self) {
        self.current.stat_sn = self.current.stat_sn.next();
    }
}
