//! Changes of a queue pair's state, and why one was refused.

use softrdma_transport::{QpChanges, QpState, QueuePair, VerbError};
use softrdma_wire::Qpn;

use crate::kind::Kind;
use crate::report::Report;
use crate::site::Site;
use crate::{Checker, is_on, print_findings};

/// For a `field` of `ibv_qp_attr` whose value means nothing, and so never reaches the device.
pub fn report_bad_attribute(qpn: Qpn, field: &str, fix: &str) {
    if is_on() {
        let what = format!("ibv_modify_qp of QP {qpn} failed: its {field} is not valid.");
        Report::finding(Kind::InvalidTransition, what, fix).at("Called", &Site::here()).file();
        print_findings();
    }
}

impl Checker {
    pub fn qp_modified(&mut self, qp: &QueuePair, before: Option<QpState>, changes: &QpChanges) {
        let Some(shadow) = self.qps.get_mut(&qp.qpn()) else { return };
        match qp.state() {
            QpState::Reset => (shadow.sends, shadow.agreement, shadow.reach) = Default::default(),
            // Its sends failed or were flushed, so their buffers are the program's again.
            QpState::ReadyToSend if before == Some(QpState::SendQueueError) => {
                shadow.sends = Default::default();
            }
            _ => {}
        }
        shadow.agreement.note(changes);
    }

    pub fn modify_refused(&self, qp: &QueuePair, changes: &QpChanges, error: VerbError) {
        let (from, to) = (qp.state(), changes.state.unwrap_or(qp.state()));
        let mask = |names: &[&str]| {
            names.iter().map(|name| format!("IBV_QP_{name}")).collect::<Vec<_>>().join(" | ")
        };
        let (cause, fix) = match error {
            VerbError::Transition { .. } => (
                "there is no such transition".to_owned(),
                "go through RESET, INIT, RTR and RTS in turn. From ERR, start again at RESET."
                    .into(),
            ),
            VerbError::MissingAttribute { .. } => {
                let missing = mask(&changes.missing(qp.setup().kind, from));
                let fix = format!("add {missing} to the mask, with a value for each.");
                (format!("the attribute mask is missing {missing}"), fix)
            }
            VerbError::ExtraAttribute { name, .. } => {
                let extra = mask(&[name]);
                let cause = format!("that step of this type of QP cannot set {extra}");
                (cause, format!("take {extra} out of the mask."))
            }
            _ => (error.to_string(), "keep to the limits that ibv_query_device gives.".into()),
        };
        let (qpn, from, to) = (qp.qpn(), from.name(), to.name());
        let what = format!("ibv_modify_qp of QP {qpn} from {from} to {to} failed: {cause}.");
        Report::finding(Kind::InvalidTransition, what, fix).at("Called", &Site::here()).file();
    }
}
