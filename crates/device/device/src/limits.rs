//! What the device advertises, and enforces.

use softrdma_host::Slot;
use softrdma_transport::{Capacities, MAX_READ_DEPTH, QpKind, QpSetup, Sge, VerbError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub max_qps: u32,
    /// In one send or receive queue.
    pub max_requests: u32,
    pub max_sges: u32,
    pub max_read_sges: u32,
    pub max_inline: u32,
    pub max_cqs: u32,
    /// In one completion queue.
    pub max_completions: u32,
    /// Regions and windows together.
    pub max_keys: u32,
    pub max_domains: u32,
    pub max_srqs: u32,
    pub max_address_handles: u32,
    pub max_multicast_groups: u32,
    pub max_group_members: u32,
    pub max_read_depth: u8,
    pub has_windows: bool,
    pub device_memory_bytes: u32,
    /// Regions count against `RLIMIT_MEMLOCK`.
    pub locks_memory: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_qps: Slot::QPS,
            max_requests: 1 << 15,
            max_sges: 32,
            max_read_sges: 32,
            max_inline: 1024,
            max_cqs: 1 << 16,
            max_completions: 1 << 22,
            max_keys: 1 << 20,
            max_domains: 1 << 16,
            max_srqs: 1 << 16,
            max_address_handles: 1 << 20,
            max_multicast_groups: 128,
            max_group_members: 256,
            max_read_depth: MAX_READ_DEPTH,
            has_windows: true,
            device_memory_bytes: 128 << 10,
            locks_memory: false,
        }
    }
}

impl Limits {
    /// What a queue pair gets for what it asks. Queues that it does not have are ignored.
    pub(crate) fn capacities(&self, setup: &QpSetup) -> Result<Capacities, VerbError> {
        let (asked, mut given) = (setup.capacities, Capacities::default());
        if setup.kind != QpKind::XrcReceive {
            self.check_queue(asked.send_requests, asked.send_sges)?;
            VerbError::at_most("the inline length", asked.inline_bytes, self.max_inline)?;
            (given.send_requests, given.send_sges) = (asked.send_requests, asked.send_sges.max(1));
            // On adapters, inline data may use the room of the gather list, and programs count on it.
            let list_bytes = given.send_sges * size_of::<Sge>() as u32;
            given.inline_bytes = asked.inline_bytes.max(list_bytes).min(self.max_inline);
        }
        if matches!(setup.kind, QpKind::Rc | QpKind::Uc | QpKind::Ud)
            && setup.shared_queue.is_none()
        {
            self.check_queue(asked.receive_requests, asked.receive_sges)?;
            (given.receive_requests, given.receive_sges) =
                (asked.receive_requests, asked.receive_sges.max(1));
        }
        Ok(given)
    }

    pub(crate) fn check_queue(&self, requests: u32, sges: u32) -> Result<(), VerbError> {
        VerbError::at_most("the queue's depth", requests, self.max_requests)?;
        VerbError::at_most("the number of SGEs", sges, self.max_sges)
    }

    pub(crate) fn check_cq(&self, entries: u32) -> Result<(), VerbError> {
        if entries == 0 {
            return Err(VerbError::Invalid("a completion queue needs room for one entry"));
        }
        VerbError::at_most("the completion queue's size", entries, self.max_completions)
    }
}

/// Passes if there can be one more `what`.
pub(crate) fn room_for(what: &'static str, existing: usize, limit: u32) -> Result<(), VerbError> {
    if existing < limit as usize { Ok(()) } else { Err(VerbError::Exhausted(what)) }
}
