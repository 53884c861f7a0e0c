//! What a target sends.

use super::layout::{Field, pdus};
use super::{
    AsyncEvent, Header, LoginStatus, LogoutOutcome, Numbering, RejectReason, Residual,
    ServiceResponse, Stage, TaskOutcome,
};
use crate::{Lun, TaskTag, TransferTag};

pdus! {
    /// A PDU from a target.
    Response:

    /// A SCSI Response (11.4). Its data segment holds the sense data: see [`super::sense_of`].
    CommandResponse [0x21, 0x80] {
        response: ServiceResponse = 2,
        status: u8 = 3,
        tag: TaskTag = 16,
        numbering: Numbering = 24,
        exp_data_sn: u32 = 36,
        residual: Residual = 44,
    }

    /// 11.7. It never travels over iSER.
    DataIn [0x25, 0] {
        is_final: bool = 1 & 0x80,
        wants_acknowledgement: bool = 1 & 0x40,
        /// Whether `status`, `residual` and the StatSN count.
        has_status: bool = 1 & 0x01,
        status: u8 = 3,
        lun: Lun = 8,
        tag: TaskTag = 16,
        transfer_tag: TransferTag = 20,
        numbering: Numbering = 24,
        data_sn: u32 = 36,
        offset: u32 = 40,
        residual: Residual = 44,
    }

    /// An R2T (11.8). It never travels over iSER.
    ReadyToTransfer [0x31, 0x80] {
        lun: Lun = 8,
        tag: TaskTag = 16,
        transfer_tag: TransferTag = 20,
        numbering: Numbering = 24,
        r2t_sn: u32 = 36,
        offset: u32 = 40,
        length: u32 = 44,
    }

    /// A ping, or the answer to one (11.19).
    NopIn [0x20, 0x80] {
        lun: Lun = 8,
        tag: TaskTag = 16,
        transfer_tag: TransferTag = 20,
        numbering: Numbering = 24,
    }

    /// 11.6.
    TaskResponse [0x22, 0x80] {
        outcome: TaskOutcome = 2,
        tag: TaskTag = 16,
        numbering: Numbering = 24,
    }

    /// 11.13.
    LoginResponse [0x23, 0] {
        transits: bool = 1 & 0x80,
        continues: bool = 1 & 0x40,
        stage: Stage = 1 & 0x0c,
        next_stage: Stage = 1 & 0x03,
        version_max: u8 = 2,
        version_active: u8 = 3,
        isid: [u8; 6] = 8,
        tsih: u16 = 14,
        tag: TaskTag = 16,
        numbering: Numbering = 24,
        status: LoginStatus = 36,
    }

    /// 11.11.
    TextResponse [0x24, 0] {
        is_final: bool = 1 & 0x80,
        continues: bool = 1 & 0x40,
        lun: Lun = 8,
        tag: TaskTag = 16,
        transfer_tag: TransferTag = 20,
        numbering: Numbering = 24,
    }

    /// 11.15.
    LogoutResponse [0x26, 0x80] {
        outcome: LogoutOutcome = 2,
        tag: TaskTag = 16,
        numbering: Numbering = 24,
        seconds_to_wait: u16 = 40,
        seconds_to_retain: u16 = 42,
    }

    /// 11.9.
    AsyncMessage [0x32, 0x80] {
        lun: Lun = 8,
        tag: NoTask = 16,
        numbering: Numbering = 24,
        event: AsyncEvent = 36,
        vendor_code: u8 = 37,
        parameter1: u16 = 38,
        parameter2: u16 = 40,
        parameter3: u16 = 42,
    }

    /// 11.17. Its data segment is the header of the PDU that it rejects.
    Reject [0x3f, 0x80] {
        reason: RejectReason = 2,
        tag: NoTask = 16,
        numbering: Numbering = 24,
        data_sn: u32 = 36,
    }
}

impl Response {
    pub fn numbering(&self) -> Numbering {
        match *self {
            Self::CommandResponse(CommandResponse { numbering, .. })
            | Self::DataIn(DataIn { numbering, .. })
            | Self::ReadyToTransfer(ReadyToTransfer { numbering, .. })
            | Self::NopIn(NopIn { numbering, .. })
            | Self::TaskResponse(TaskResponse { numbering, .. })
            | Self::LoginResponse(LoginResponse { numbering, .. })
            | Self::TextResponse(TextResponse { numbering, .. })
            | Self::LogoutResponse(LogoutResponse { numbering, .. })
            | Self::AsyncMessage(AsyncMessage { numbering, .. })
            | Self::Reject(Reject { numbering, .. }) => numbering,
        }
    }

    /// Whether the PDU uses its StatSN up. The others only show the next one (11.8.3, 11.19.2).
    pub fn takes_stat_sn(&self) -> bool {
        match self {
            Self::DataIn(data) => data.has_status,
            Self::ReadyToTransfer(_) => false,
            Self::NopIn(nop) => nop.tag != TaskTag::RESERVED,
            _ => true,
        }
    }
}

/// A task tag that is always the reserved one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NoTask;

impl Field for NoTask {
    fn read(_: &Header, _: usize, _: u8) -> Self {
        Self
    }

    fn write(&self, header: &mut Header, at: usize, mask: u8) {
        TaskTag::RESERVED.write(header, at, mask);
    }
}
