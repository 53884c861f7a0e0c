//! The codes in PDUs. A peer may send any value, so these are numbers with names and not enums.

use std::fmt;

use super::layout::field_by;

macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident($raw:ty) { $($code:ident = $value:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name(pub $raw);

        impl $name {
            $(pub const $code: Self = Self($value);)*
        }

        /// The name in plain words, or else the number.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let name = match self.0 {
                    $($value => stringify!($code),)*
                    other => return write!(f, "code {other:#x}"),
                };
                f.write_str(&name.to_lowercase().replace('_', " "))
            }
        }

        field_by! { $name: $name, |$name(raw)| raw; }
    )*};
}

codes! {
    /// How a task is queued (11.3.1).
    Attribute(u8) {
        UNTAGGED = 0,
        SIMPLE = 1,
        ORDERED = 2,
        HEAD_OF_QUEUE = 3,
        ACA = 4,
    }

    /// Whether a SCSI Response has a status (11.4.3).
    ServiceResponse(u8) {
        COMPLETED = 0,
        TARGET_FAILURE = 1,
    }

    /// 11.5.1.
    TaskFunction(u8) {
        ABORT_TASK = 1,
        ABORT_TASK_SET = 2,
        CLEAR_ACA = 3,
        CLEAR_TASK_SET = 4,
        LOGICAL_UNIT_RESET = 5,
        TARGET_WARM_RESET = 6,
        TARGET_COLD_RESET = 7,
        TASK_REASSIGN = 8,
    }

    /// 11.6.1.
    TaskOutcome(u8) {
        COMPLETE = 0,
        NO_SUCH_TASK = 1,
        NO_SUCH_LUN = 2,
        STILL_ALLEGIANT = 3,
        REASSIGNMENT_NOT_SUPPORTED = 4,
        NOT_SUPPORTED = 5,
        AUTHORIZATION_FAILED = 6,
        REJECTED = 255,
    }

    /// 11.9.1.
    AsyncEvent(u8) {
        SCSI = 0,
        LOGOUT_REQUESTED = 1,
        DROPPING_CONNECTION = 2,
        DROPPING_SESSION = 3,
        NEGOTIATION_REQUESTED = 4,
        TASKS_TERMINATED = 5,
        VENDOR = 255,
    }

    /// A stage of the login (11.12.3).
    Stage(u8) {
        SECURITY = 0,
        OPERATIONAL = 1,
        FULL_FEATURE = 3,
    }

    /// A login's status class, in the high byte, and its detail (11.13.5).
    LoginStatus(u16) {
        SUCCESS = 0x0000,
        MOVED_TEMPORARILY = 0x0101,
        MOVED_PERMANENTLY = 0x0102,
        INITIATOR_ERROR = 0x0200,
        AUTHENTICATION_FAILED = 0x0201,
        AUTHORIZATION_FAILED = 0x0202,
        TARGET_NOT_FOUND = 0x0203,
        TARGET_REMOVED = 0x0204,
        UNSUPPORTED_VERSION = 0x0205,
        TOO_MANY_CONNECTIONS = 0x0206,
        MISSING_PARAMETER = 0x0207,
        CANNOT_INCLUDE_IN_SESSION = 0x0208,
        SESSION_TYPE_NOT_SUPPORTED = 0x0209,
        NO_SUCH_SESSION = 0x020a,
        INVALID_DURING_LOGIN = 0x020b,
        TARGET_ERROR = 0x0300,
        SERVICE_UNAVAILABLE = 0x0301,
        OUT_OF_RESOURCES = 0x0302,
    }

    /// 11.14.1.
    LogoutReason(u8) {
        CLOSE_SESSION = 0,
        CLOSE_CONNECTION = 1,
        REMOVE_FOR_RECOVERY = 2,
    }

    /// 11.15.1.
    LogoutOutcome(u8) {
        CLOSED = 0,
        NO_SUCH_CONNECTION = 1,
        RECOVERY_NOT_SUPPORTED = 2,
        CLEANUP_FAILED = 3,
    }

    /// 11.17.1.
    RejectReason(u8) {
        DATA_DIGEST_ERROR = 0x02,
        SNACK_REJECTED = 0x03,
        PROTOCOL_ERROR = 0x04,
        COMMAND_NOT_SUPPORTED = 0x05,
        TOO_MANY_IMMEDIATE_COMMANDS = 0x06,
        TASK_IN_PROGRESS = 0x07,
        INVALID_DATA_ACK = 0x08,
        INVALID_PDU_FIELD = 0x09,
        OUT_OF_RESOURCES = 0x0a,
        WAITING_FOR_LOGOUT = 0x0c,
    }
}
