//! What an initiator sends.

use super::layout::pdus;
use super::{Attribute, LogoutReason, Stage, TaskFunction};
use crate::{CmdSn, Lun, StatSn, TaskTag, TransferTag};

pdus! {
    /// A PDU from an initiator.
    Request:

    /// A SCSI command (11.3). Its data segment is immediate data.
    Command [0x01, 0] {
        is_immediate: bool = 0 & 0x40,
        /// No unsolicited Data-Out follows.
        is_final: bool = 1 & 0x80,
        reads: bool = 1 & 0x40,
        writes: bool = 1 & 0x20,
        attribute: Attribute = 1 & 0x07,
        lun: Lun = 8,
        tag: TaskTag = 16,
        expected_length: u32 = 20,
        cmd_sn: CmdSn = 24,
        exp_stat_sn: StatSn = 28,
        cdb: [u8; 16] = 32,
    }

    /// 11.7.
    DataOut [0x05, 0] {
        is_final: bool = 1 & 0x80,
        lun: Lun = 8,
        tag: TaskTag = 16,
        transfer_tag: TransferTag = 20,
        exp_stat_sn: StatSn = 28,
        data_sn: u32 = 36,
        offset: u32 = 40,
    }

    /// A ping, or the answer to one (11.18).
    NopOut [0x00, 0x80] {
        is_immediate: bool = 0 & 0x40,
        lun: Lun = 8,
        tag: TaskTag = 16,
        transfer_tag: TransferTag = 20,
        cmd_sn: CmdSn = 24,
        exp_stat_sn: StatSn = 28,
    }

    /// Task management (11.5).
    TaskRequest [0x02, 0x80] {
        is_immediate: bool = 0 & 0x40,
        function: TaskFunction = 1 & 0x7f,
        lun: Lun = 8,
        tag: TaskTag = 16,
        referenced_tag: TaskTag = 20,
        cmd_sn: CmdSn = 24,
        exp_stat_sn: StatSn = 28,
        referenced_cmd_sn: CmdSn = 32,
        exp_data_sn: u32 = 36,
    }

    /// 11.12. It is always immediate.
    LoginRequest [0x43, 0] {
        transits: bool = 1 & 0x80,
        continues: bool = 1 & 0x40,
        stage: Stage = 1 & 0x0c,
        next_stage: Stage = 1 & 0x03,
        version_max: u8 = 2,
        version_min: u8 = 3,
        isid: [u8; 6] = 8,
        tsih: u16 = 14,
        tag: TaskTag = 16,
        connection_id: u16 = 20,
        cmd_sn: CmdSn = 24,
        exp_stat_sn: StatSn = 28,
    }

    /// 11.10.
    TextRequest [0x04, 0] {
        is_immediate: bool = 0 & 0x40,
        is_final: bool = 1 & 0x80,
        continues: bool = 1 & 0x40,
        lun: Lun = 8,
        tag: TaskTag = 16,
        transfer_tag: TransferTag = 20,
        cmd_sn: CmdSn = 24,
        exp_stat_sn: StatSn = 28,
    }

    /// 11.14.
    LogoutRequest [0x06, 0x80] {
        is_immediate: bool = 0 & 0x40,
        reason: LogoutReason = 1 & 0x7f,
        tag: TaskTag = 16,
        connection_id: u16 = 20,
        cmd_sn: CmdSn = 24,
        exp_stat_sn: StatSn = 28,
    }

    /// Asks for PDUs again (11.16), which error recovery level 0 does not allow.
    Snack [0x10, 0x80] {
        kind: u8 = 1 & 0x0f,
        lun: Lun = 8,
        tag: TaskTag = 16,
        transfer_tag: TransferTag = 20,
        exp_stat_sn: StatSn = 28,
        run_start: u32 = 40,
        run_length: u32 = 44,
    }
}

impl Request {
    /// The CmdSN, if the PDU takes a place in the command window, and the ExpStatSN.
    pub fn numbers(&self) -> (Option<CmdSn>, StatSn) {
        match *self {
            Self::Command(Command { is_immediate, cmd_sn, exp_stat_sn, .. })
            | Self::TaskRequest(TaskRequest { is_immediate, cmd_sn, exp_stat_sn, .. })
            | Self::TextRequest(TextRequest { is_immediate, cmd_sn, exp_stat_sn, .. })
            | Self::LogoutRequest(LogoutRequest { is_immediate, cmd_sn, exp_stat_sn, .. }) => {
                ((!is_immediate).then_some(cmd_sn), exp_stat_sn)
            }
            Self::NopOut(NopOut { is_immediate, tag, cmd_sn, exp_stat_sn, .. }) => {
                ((!is_immediate && tag != TaskTag::RESERVED).then_some(cmd_sn), exp_stat_sn)
            }
            Self::DataOut(DataOut { exp_stat_sn, .. })
            | Self::LoginRequest(LoginRequest { exp_stat_sn, .. })
            | Self::Snack(Snack { exp_stat_sn, .. }) => (None, exp_stat_sn),
        }
    }
}
