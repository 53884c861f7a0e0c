//! Which attributes each change of state needs and allows (11.2.4.2).

use crate::{QpAttributes, QpChanges, QpKind, QpState, VerbError};

bitflags::bitflags! {
    /// Named as `ibv_qp_attr_mask` names them, since errors quote these.
    #[derive(Clone, Copy, PartialEq, Eq)]
    struct Mask: u32 {
        const CUR_STATE = 1;
        const EN_SQD_ASYNC_NOTIFY = 1 << 1;
        const ACCESS_FLAGS = 1 << 2;
        const PKEY_INDEX = 1 << 3;
        const PORT = 1 << 4;
        const QKEY = 1 << 5;
        const AV = 1 << 6;
        const PATH_MTU = 1 << 7;
        const DEST_QPN = 1 << 8;
        const RQ_PSN = 1 << 9;
        const SQ_PSN = 1 << 10;
        const MAX_QP_RD_ATOMIC = 1 << 11;
        const MAX_DEST_RD_ATOMIC = 1 << 12;
        const MIN_RNR_TIMER = 1 << 13;
        const TIMEOUT = 1 << 14;
        const RETRY_CNT = 1 << 15;
        const RNR_RETRY = 1 << 16;
    }
}

impl Mask {
    const PLACE: Self = Self::PKEY_INDEX.union(Self::PORT);
    const PEER: Self = Self::AV.union(Self::PATH_MTU).union(Self::DEST_QPN).union(Self::RQ_PSN);
    const RESPONDER: Self = Self::MAX_DEST_RD_ATOMIC.union(Self::MIN_RNR_TIMER);
    const RETRIES: Self = Self::RETRY_CNT.union(Self::RNR_RETRY).union(Self::MAX_QP_RD_ATOMIC);

    fn first_name(self) -> Option<&'static str> {
        self.iter_names().next().map(|(name, _)| name)
    }

    /// The attributes that a kind of queue pair has at all.
    fn of_kind(kind: QpKind) -> Self {
        let common = Self::CUR_STATE | Self::EN_SQD_ASYNC_NOTIFY | Self::PLACE | Self::SQ_PSN;
        let connected = common | Self::ACCESS_FLAGS | Self::PEER;
        match kind {
            QpKind::Ud => common | Self::QKEY,
            QpKind::Uc => connected,
            QpKind::Rc => Self::all() - Self::QKEY,
            QpKind::XrcSend => connected | Self::TIMEOUT | Self::RETRIES,
            QpKind::XrcReceive => connected | Self::TIMEOUT | Self::RESPONDER,
        }
    }

    /// The needed and the optional attributes, for whichever kinds have them.
    fn of_transition(from: QpState, to: QpState) -> Option<(Self, Self)> {
        use QpState::*;
        let none = Self::empty();
        let rights = Self::ACCESS_FLAGS | Self::QKEY;
        let running = Self::CUR_STATE | rights | Self::MIN_RNR_TIMER;
        Some(match (from, to) {
            (_, Reset | Error) => (none, none),
            (Reset, Init) => (Self::PLACE | rights, none),
            (Init, Init) => (none, Self::PLACE | rights),
            (Init, ReadyToReceive) => (Self::PEER | Self::RESPONDER, Self::PKEY_INDEX | rights),
            (ReadyToReceive, ReadyToSend) => {
                (Self::SQ_PSN | Self::TIMEOUT | Self::RETRIES, running)
            }
            (ReadyToSend | SendQueueDrain | SendQueueError, ReadyToSend) => (none, running),
            (ReadyToSend, SendQueueDrain) => (none, Self::EN_SQD_ASYNC_NOTIFY),
            (SendQueueDrain, SendQueueDrain) => {
                let tuning = Self::TIMEOUT | Self::RETRIES | Self::RESPONDER;
                (none, Self::PLACE | Self::AV | rights | tuning)
            }
            _ => return None,
        })
    }
}

impl QpChanges {
    fn mask(&self) -> Mask {
        let present = [
            (self.assumed_state.is_some(), Mask::CUR_STATE),
            (self.notify_when_drained.is_some(), Mask::EN_SQD_ASYNC_NOTIFY),
            (self.access.is_some(), Mask::ACCESS_FLAGS),
            (self.partition_index.is_some(), Mask::PKEY_INDEX),
            (self.port.is_some(), Mask::PORT),
            (self.qkey.is_some(), Mask::QKEY),
            (self.route.is_some(), Mask::AV),
            (self.path_mtu.is_some(), Mask::PATH_MTU),
            (self.peer.is_some(), Mask::DEST_QPN),
            (self.receive_psn.is_some(), Mask::RQ_PSN),
            (self.send_psn.is_some(), Mask::SQ_PSN),
            (self.initiator_depth.is_some(), Mask::MAX_QP_RD_ATOMIC),
            (self.responder_depth.is_some(), Mask::MAX_DEST_RD_ATOMIC),
            (self.rnr_timer.is_some(), Mask::MIN_RNR_TIMER),
            (self.ack_timeout.is_some(), Mask::TIMEOUT),
            (self.retry_count.is_some(), Mask::RETRY_CNT),
            (self.rnr_retry_count.is_some(), Mask::RNR_RETRY),
        ];
        present.into_iter().filter_map(|(is_set, bit)| is_set.then_some(bit)).collect()
    }

    /// The attributes after these changes, if they are allowed.
    pub(super) fn applied_to(
        &self,
        kind: QpKind,
        old: &QpAttributes,
    ) -> Result<QpAttributes, VerbError> {
        let (from, to) = (old.state, self.state.unwrap_or(old.state));
        self.check_mask(kind, from, to)?;
        self.check_values(from)?;
        Ok(QpAttributes {
            state: to,
            draining: old.draining,
            access: self.access.unwrap_or(old.access),
            qkey: self.qkey.unwrap_or(old.qkey),
            route: self.route.unwrap_or(old.route),
            path_mtu: self.path_mtu.unwrap_or(old.path_mtu),
            peer: self.peer.unwrap_or(old.peer),
            receive_psn: self.receive_psn.unwrap_or(old.receive_psn),
            send_psn: self.send_psn.unwrap_or(old.send_psn),
            initiator_depth: self.initiator_depth.unwrap_or(old.initiator_depth),
            responder_depth: self.responder_depth.unwrap_or(old.responder_depth),
            rnr_timer: self.rnr_timer.unwrap_or(old.rnr_timer),
            ack_timeout: self.ack_timeout.unwrap_or(old.ack_timeout),
            retry_count: self.retry_count.unwrap_or(old.retry_count),
            rnr_retry_count: self.rnr_retry_count.unwrap_or(old.rnr_retry_count),
        })
    }

    /// The names of the attributes that these changes need and lack.
    pub fn missing(&self, kind: QpKind, from: QpState) -> Vec<&'static str> {
        let rule = Mask::of_transition(from, self.state.unwrap_or(from));
        let needed = rule.map_or(Mask::empty(), |(needed, _)| needed & Mask::of_kind(kind));
        (needed - self.mask()).iter_names().map(|(name, _)| name).collect()
    }

    fn check_mask(&self, kind: QpKind, from: QpState, to: QpState) -> Result<(), VerbError> {
        let (needed, optional) =
            Mask::of_transition(from, to).ok_or(VerbError::Transition { from, to })?;
        let (given, possible) = (self.mask(), Mask::of_kind(kind));
        if let Some(&name) = self.missing(kind, from).first() {
            return Err(VerbError::MissingAttribute { from, to, name });
        }
        // Programs treat the two halves of XRC as they treat RC, and adapters' libraries let them.
        let tolerated =
            if kind.service().is_reliable() { Mask::of_kind(QpKind::Rc) } else { possible };
        match (given - ((needed | optional) & tolerated)).first_name() {
            Some(name) => Err(VerbError::ExtraAttribute { from, to, name }),
            None => Ok(()),
        }
    }

    fn check_values(&self, state: QpState) -> Result<(), VerbError> {
        if self.assumed_state.is_some_and(|assumed| assumed != state) {
            return Err(VerbError::Invalid("the queue pair is not in the assumed state"));
        }
        if self.port.is_some_and(|port| port != 1) {
            return Err(VerbError::Invalid("the device has only port 1"));
        }
        if self.route.is_some_and(|route| route.destination.is_multicast()) {
            return Err(VerbError::Invalid("a connection cannot lead to a multicast group"));
        }
        VerbError::at_most("the partition key index", self.partition_index.unwrap_or(0), 0u8)?;
        let depths = [self.initiator_depth, self.responder_depth].map(Option::unwrap_or_default);
        VerbError::at_most("the read depth", depths[0].max(depths[1]), super::MAX_READ_DEPTH)?;
        VerbError::at_most("the ACK timeout", self.ack_timeout.unwrap_or(0), 31u8)?;
        VerbError::at_most("the retry count", self.retry_count.unwrap_or(0), 7u8)?;
        VerbError::at_most("the RNR retry count", self.rnr_retry_count.unwrap_or(0), 7u8)
    }
}
