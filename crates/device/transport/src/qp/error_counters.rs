//! What has gone wrong on a queue pair since its last reset, counted and traced.

use tracing::debug;

use super::{QueuePair, Settings};
use crate::QpState;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ErrorCounters {
    /// Retries after a silence, early ones too.
    pub timeouts: u64,
    /// Retries after a sequence NAK or a response out of order.
    pub gaps: u64,
    pub waits_for_receiver: u64,
    /// Unreliable messages that found no receive.
    pub unreceived: u64,
    /// Unreliable bursts that were turned down for any other reason.
    pub refused: u64,
}

impl QueuePair {
    pub fn error_counters(&self) -> ErrorCounters {
        let ErrorCounters { unreceived, refused, .. } = self.responder.error_counters;
        ErrorCounters { unreceived, refused, ..self.requester.error_counters }
    }
}

impl Settings {
    pub(super) fn log_change(&self, before: QpState) {
        if before != self.attributes.state {
            debug!("QP {}: {} -> {}", self.qpn, before.name(), self.attributes.state.name());
        }
    }
}
