//! The work requests of one post, and why one of them was refused.

use smallvec::SmallVec;
use softrdma_transport::{
    Data, Operation, ReceiveRequest, ReceiveTarget, SendFlags, SendRequest, Sge, VerbError, WorkId,
};

use crate::kind::Kind;
use crate::report::Report;
use crate::site::Site;
use crate::words;

#[derive(Clone)]
pub(crate) struct Request {
    pub id: WorkId,
    /// `None` for a receive.
    pub operation: Option<Operation>,
    pub flags: SendFlags,
    /// Empty for inline data, and in a request that was refused.
    pub list: SmallVec<[Sge; 2]>,
}

/// What the current post has put in its queue.
#[derive(Default)]
pub struct Posts {
    pub(crate) accepted: Vec<Request>,
    pub(crate) refused: Option<Request>,
}

impl Posts {
    #[cold]
    pub fn add_send(&mut self, request: &SendRequest<'_>, was_accepted: bool) {
        let &SendRequest { id, operation, flags, data, .. } = request;
        let list = if let Data::List(list) = data { list } else { &[] };
        self.add((id, Some(operation), flags), list, was_accepted);
    }

    #[cold]
    pub fn add_receive(&mut self, request: &ReceiveRequest<'_>, was_accepted: bool) {
        self.add((request.id, None, SendFlags::empty()), request.list, was_accepted);
    }

    fn add(
        &mut self,
        (id, operation, flags): (WorkId, Option<Operation>, SendFlags),
        list: &[Sge],
        was_accepted: bool,
    ) {
        let request = Request { id, operation, flags, list: SmallVec::new() };
        match was_accepted {
            true => self.accepted.push(Request { list: list.into(), ..request }),
            // Its list may have any length, and is not to be read.
            false => self.refused = Some(request),
        }
    }

    pub fn cancel(&mut self) {
        self.accepted.clear();
    }
}

impl Request {
    /// Such as "send wr_id 7 on QP 0x004001".
    pub fn name(&self, queue: ReceiveTarget) -> String {
        let noun = self.operation.as_ref().map_or("receive", words::operation);
        format!("{noun} {} on {}", words::work_id(self.id), words::queue(queue))
    }

    pub fn length(&self) -> u64 {
        self.list.iter().map(|sge| u64::from(sge.length)).sum()
    }

    pub fn uses(&self, key: softrdma_wire::Key) -> bool {
        self.list.iter().any(|sge| sge.length > 0 && { sge.key } == key)
    }

    /// Whether the device writes to any byte of `range` for it.
    pub fn overwrites(&self, range: &Sge) -> bool {
        let end = |sge: &Sge| { sge.address }.saturating_add(sge.length.into());
        let overlaps = |sge: &Sge| { sge.address }.max(range.address) < end(sge).min(end(range));
        self.takes_data() && self.list.iter().any(overlaps)
    }

    /// Whether the device writes to its list.
    pub fn takes_data(&self) -> bool {
        matches!(self.operation, None | Some(Operation::Read { .. } | Operation::Atomic { .. }))
    }
}

/// A full queue is no mistake: programs post until it is.
pub(crate) fn report_refusal(
    request: Option<&Request>,
    queue: ReceiveTarget,
    error: VerbError,
    site: &Site,
) {
    let name = request
        .map_or_else(|| format!("a request on {}", words::queue(queue)), |it| it.name(queue));
    let report = match (error, error.excess_of_sges()) {
        (VerbError::Full(_), _) => return,
        (_, Some((count, limit))) => Report::finding(
            Kind::TooManySges,
            format!(
                "Posting {name} failed with EINVAL: it has {count} SGEs, and may have {limit}."
            ),
            "split the request, or create the queue with a larger max_send_sge, max_recv_sge or \
             max_sge. An RDMA read is also limited by the device's max_sge_rd.",
        ),
        (VerbError::WrongState { state, .. }, _) => Report::finding(
            Kind::InvalidRequest,
            format!("Posting {name} failed with EINVAL: the QP is in {}.", state.name()),
            "post receives once the QP is in INIT, and sends once it is in RTS.",
        ),
        _ => Report::finding(
            Kind::InvalidRequest,
            format!("Posting {name} failed with EINVAL: {error}."),
            "keep to the QP's type, and to the capacities that ibv_create_qp gave back.",
        ),
    };
    report.at("Posted", site).file();
}
