//! What the two ends have agreed, as changes to a queue pair.

use softrdma_transport::{Access, QpChanges, QpKind, QpState, RNR_RETRY_FOREVER};
use softrdma_wire::{Psn, Qpn, RnrTimer};

use crate::cm::id::Entry;
use crate::cm::{DATAGRAM_QKEY, Error, Id, Parameters, Result, Timeout};

/// Linux always has a sender that finds no receive posted wait 655 ms, and programs that allow few
/// retries count on that. One that retries for ever loses nothing by trying again in 1.28 ms.
const LONG_RNR_WAIT: RnrTimer = RnrTimer::from_code(0).unwrap();
const SHORT_RNR_WAIT: RnrTimer = RnrTimer::from_code(14).unwrap();

#[derive(Debug)]
pub(super) struct Negotiated {
    pub receive_psn: Psn,
    pub retry_count: u8,
    /// This end's.
    pub qpn: Option<Qpn>,
    responder_depth: u8,
    initiator_depth: u8,
    rnr_timer: RnrTimer,
    peer: Option<Peer>,
}

#[derive(Clone, Copy, Debug)]
struct Peer {
    qpn: Qpn,
    send_psn: Psn,
    rnr_retry_count: u8,
    /// The reads that it will serve. A long read is several requests, so more than the program knows may be out.
    granted_reads: u8,
}

impl Negotiated {
    pub fn new(receive_psn: Psn) -> Self {
        let rnr_timer = LONG_RNR_WAIT;
        Self {
            receive_psn,
            retry_count: 0,
            qpn: None,
            responder_depth: 0,
            initiator_depth: 0,
            rnr_timer,
            peer: None,
        }
    }

    /// Takes this end's parameters. The reply has the last word on the depths.
    pub fn propose(&mut self, own: &Parameters) {
        (self.responder_depth, self.initiator_depth) = (own.responder_depth, own.initiator_depth);
        self.qpn = Some(own.qpn);
        let forever = own.rnr_retry_count >= RNR_RETRY_FOREVER;
        self.rnr_timer = if forever { SHORT_RNR_WAIT } else { LONG_RNR_WAIT };
    }

    /// Takes the peer's parameters, as an event shows them.
    pub fn agree(&mut self, offer: &Parameters, send_psn: Psn) {
        (self.responder_depth, self.initiator_depth) =
            (offer.responder_depth, offer.initiator_depth);
        self.peer = Some(Peer {
            qpn: offer.qpn,
            send_psn,
            rnr_retry_count: offer.rnr_retry_count,
            granted_reads: offer.initiator_depth,
        });
    }
}

/// The sum of two times on a scale of powers of two, rounded as Linux does. Zero stays for ever.
pub(super) fn timeout_allowing(timeout: Timeout, delay: Timeout) -> Timeout {
    if timeout == Timeout::default() {
        return timeout;
    }
    let carry = u8::from(timeout.0.abs_diff(delay.0) <= 1);
    Timeout(timeout.max(delay).0.saturating_add(carry)).min(Timeout::LONGEST)
}

impl Id {
    /// What takes this id's queue pair to `state`. A connection goes through `Init` once more when
    /// the peer has spoken, for the access rights, and can then go on to send.
    pub fn qp_changes(&self, state: QpState) -> Result<QpChanges> {
        let most_depth = self.device().limits().max_read_depth;
        let changes = self.with_entry(|entry| match (entry.kind, state) {
            (_, QpState::Init) => Ok(entry.initial_changes()),
            (QpKind::Ud, QpState::ReadyToReceive) => Ok(QpChanges::default()),
            (QpKind::Ud, QpState::ReadyToSend) => {
                Ok(QpChanges { send_psn: Some(Psn::default()), ..QpChanges::default() })
            }
            (_, QpState::ReadyToReceive) => entry.receiving_changes(most_depth),
            (_, QpState::ReadyToSend) => entry.sending_changes(most_depth),
            _ => Err(Error::Invalid("an id has no attributes for that state")),
        })?;
        Ok(QpChanges { state: Some(state), ..changes })
    }
}

impl Entry {
    fn initial_changes(&self) -> QpChanges {
        let changes = QpChanges { partition_index: Some(0), port: Some(1), ..QpChanges::default() };
        let access = match (self.kind, self.connection(), self.negotiated.responder_depth) {
            (QpKind::Ud, ..) => return QpChanges { qkey: Some(DATAGRAM_QKEY), ..changes },
            (_, Err(_), _) => Access::empty(),
            (_, Ok(_), 0) => Access::REMOTE_WRITE,
            (_, Ok(_), _) => Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC,
        };
        QpChanges { access: Some(access), ..changes }
    }

    fn receiving_changes(&self, most_depth: u8) -> Result<QpChanges> {
        let (peer, path) = (self.peer()?, self.path()?);
        let responds = matches!(self.kind, QpKind::Rc | QpKind::XrcReceive);
        Ok(QpChanges {
            route: Some(path.route),
            path_mtu: Some(path.mtu),
            peer: Some(peer.qpn),
            receive_psn: Some(self.negotiated.receive_psn),
            responder_depth: responds.then_some(self.negotiated.responder_depth.min(most_depth)),
            rnr_timer: responds.then_some(self.negotiated.rnr_timer),
            ..QpChanges::default()
        })
    }

    fn sending_changes(&self, most_depth: u8) -> Result<QpChanges> {
        let (peer, path) = (self.peer()?, self.path()?);
        let requests = matches!(self.kind, QpKind::Rc | QpKind::XrcSend);
        let timeout = self.options.ack_timeout.unwrap_or(path.ack_timeout);
        Ok(QpChanges {
            send_psn: Some(peer.send_psn),
            ack_timeout: (self.kind != QpKind::Uc).then_some(timeout.0),
            retry_count: requests.then_some(self.negotiated.retry_count),
            rnr_retry_count: requests.then_some(peer.rnr_retry_count),
            initiator_depth: requests
                .then_some(self.negotiated.initiator_depth.min(most_depth).min(peer.granted_reads)),
            ..QpChanges::default()
        })
    }

    fn peer(&self) -> Result<Peer> {
        self.negotiated.peer.ok_or(Error::Invalid("the peer's queue pair is not known yet"))
    }
}
