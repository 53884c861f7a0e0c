//! How full a queue pair's queues are.

use super::QueuePair;

impl QueuePair {
    /// The newest sends, which have not completed.
    pub fn unfinished_sends(&self) -> usize {
        self.requester.unfinished()
    }

    /// The newest of those, which have packets still to send, or to send again.
    pub fn unsent_sends(&self) -> usize {
        self.requester.unsent()
    }

    /// The send queue's slots that are not free.
    pub fn taken_send_slots(&self) -> u32 {
        self.requester.taken_slots()
    }

    /// The receives of its own that no message has taken.
    pub fn waiting_receives(&self) -> u32 {
        self.responder.waiting_receives()
    }

    /// The peer's reads and atomics whose answers have not left.
    pub fn unanswered_reads(&self) -> usize {
        self.responder.unanswered_reads()
    }
}
