//! Memory without bytes, for transfers that are too large to store or must not allocate.

use softrdma_transport::{KeyError, Memory, SendBudget, Source, Span};
use softrdma_wire::AtomicOperation;

use super::Node;

/// Stores nothing, but insists that the bytes come once and in order.
#[derive(Default)]
pub struct Tally {
    pub placed: u64,
    /// Scratch space for sending.
    spans: Vec<Span>,
}

impl Memory for Tally {
    /// Where the sender found the bytes.
    type Payload<'a> = u64;

    fn copy_payload(_: u64, _: u32, _: &mut [u8]) {
        unreachable!("there are no reorder buffers")
    }

    fn payload_of(_: &[u8]) -> u64 {
        unreachable!("there are no reorder buffers")
    }

    fn is_mapped(&self, _: Span, _: bool) -> bool {
        true
    }

    fn place(&mut self, into: Span, source: u64, offset: u32) -> Result<(), KeyError> {
        assert_eq!((into.address(), source + u64::from(offset)), (self.placed, self.placed));
        self.placed += u64::from(into.length());
        Ok(())
    }

    fn atomic(&mut self, _: Span, _: AtomicOperation) -> Result<u64, KeyError> {
        unreachable!("no atomic is sent")
    }

    fn atomic_write(&mut self, _: Span, _: u64) -> Result<(), KeyError> {
        unreachable!("no atomic is sent")
    }
}

/// Moves all that `from` has to send, and says whether there was anything.
pub fn pump(
    from: &mut Node<Tally>,
    to: &mut Node<Tally>,
    budget: SendBudget,
    is_lost: bool,
) -> bool {
    let (mut spans, mut has_sent) = (std::mem::take(&mut from.memory.spans), false);
    while let Some((headers, payload)) = from.with(|qp, cx| {
        let burst = qp.poll_transmit(budget, &mut spans, cx, |burst| burst)?;
        let Source::Spans(spans) = burst.source else { unreachable!("nothing is inline") };
        Some((burst.headers, (spans.first().map_or(0, |span| span.address()), burst.length)))
    }) {
        has_sent = true;
        if !is_lost {
            to.deliver(headers, payload, Some(from.plan.mtu)).unwrap();
        }
    }
    from.memory.spans = spans;
    has_sent
}
