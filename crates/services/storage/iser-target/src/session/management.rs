//! Task management (11.5) and logout (11.14): requests that end commands, and wait until they have.

use softrdma_iscsi::TaskTag;
use softrdma_iscsi::pdu::{
    Command, LogoutOutcome, LogoutReason, LogoutRequest, LogoutResponse, TaskFunction, TaskOutcome,
    TaskRequest, TaskResponse,
};
use softrdma_scsi::Management;

use super::{Action, End, Job, Phase, Session};
use crate::memory::Memory;

/// A request that is answered, in its turn, when no aborted command is left.
pub struct Manager {
    tag: TaskTag,
    kind: Kind,
    /// A worker is waiting for other sessions' commands.
    is_running: bool,
}

enum Kind {
    Function(TaskFunction),
    Logout,
}

impl<M: Memory> Session<M> {
    pub(super) fn handle_task_request(&mut self, request: TaskRequest) {
        match self.manage(&request) {
            Ok(is_running) => {
                let kind = Kind::Function(request.function);
                self.managers.push_back(Manager { tag: request.tag, kind, is_running });
                self.answer_managers();
            }
            Err(outcome) => self.send_task_response(request.tag, outcome),
        }
    }

    pub(super) fn handle_logout(&mut self, request: LogoutRequest) {
        let refusal = match request.reason {
            LogoutReason::CLOSE_CONNECTION if request.connection_id != self.connection_id => {
                LogoutOutcome::NO_SUCH_CONNECTION
            }
            LogoutReason::CLOSE_SESSION | LogoutReason::CLOSE_CONNECTION => {
                self.phase = Phase::LoggingOut;
                self.abort(|_| true);
                let manager = Manager { tag: request.tag, kind: Kind::Logout, is_running: false };
                self.managers.push_back(manager);
                return self.answer_managers();
            }
            _ => LogoutOutcome::RECOVERY_NOT_SUPPORTED,
        };
        self.send_logout_response(request.tag, refusal);
    }

    pub(super) fn handle_managed(&mut self, tag: TaskTag) {
        if let Some(manager) = self.managers.iter_mut().find(|it| it.is_running && it.tag == tag) {
            manager.is_running = false;
        }
        self.answer_managers();
    }

    /// While a worker aborts tasks, a command that came later must not become one.
    pub(super) fn is_managing(&self) -> bool {
        self.managers.iter().any(|manager| manager.is_running)
    }

    pub(super) fn answer_managers(&mut self) {
        if self.commands.iter().any(|held| held.is_aborted) {
            return;
        }
        while let Some(Manager { tag, kind, .. }) = self.managers.pop_front_if(|it| !it.is_running)
        {
            match kind {
                Kind::Logout => {
                    self.send_logout_response(tag, LogoutOutcome::CLOSED);
                    self.end(End::LoggedOut);
                }
                Kind::Function(function) => {
                    self.send_task_response(tag, TaskOutcome::COMPLETE);
                    if function == TaskFunction::TARGET_COLD_RESET {
                        self.target().into_iter().for_each(|it| self.slot.evict_others(it));
                        self.end(End::ColdReset);
                    }
                }
            }
        }
    }

    /// Starts the function, and says whether a worker has part of it. Or gives its outcome at once.
    fn manage(&mut self, request: &TaskRequest) -> Result<bool, TaskOutcome> {
        let lun = request.lun;
        let nexus = self.nexus.clone().ok_or(TaskOutcome::REJECTED)?;
        if self.managers.len() >= self.capacity.unexpected_pdus() {
            return Err(TaskOutcome::REJECTED);
        }
        let function = match request.function {
            TaskFunction::ABORT_TASK => return self.abort_task(request).map(|()| false),
            TaskFunction::ABORT_TASK_SET => Management::AbortTaskSet(lun),
            TaskFunction::CLEAR_TASK_SET => Management::ClearTaskSet(lun),
            TaskFunction::LOGICAL_UNIT_RESET => Management::ResetUnit(lun),
            TaskFunction::TARGET_WARM_RESET | TaskFunction::TARGET_COLD_RESET => {
                Management::ResetTarget
            }
            TaskFunction::TASK_REASSIGN => return Err(TaskOutcome::REASSIGNMENT_NOT_SUPPORTED),
            _ => return Err(TaskOutcome::NOT_SUPPORTED),
        };
        let is_for_all = matches!(function, Management::ResetTarget);
        if !is_for_all && !nexus.has_unit(lun) {
            return Err(TaskOutcome::NO_SUCH_LUN);
        }
        self.abort(|command| is_for_all || command.lun.number() == lun.number());
        self.actions.push_back(Action::Run(Job::Manage(request.tag, nexus, function)));
        Ok(true)
    }

    fn abort_task(&mut self, request: &TaskRequest) -> Result<(), TaskOutcome> {
        let TaskRequest { referenced_tag, referenced_cmd_sn, cmd_sn, .. } = *request;
        // 11.5.1.
        if self.managers.iter().any(|manager| manager.tag == referenced_tag) {
            return Err(TaskOutcome::REJECTED);
        }
        // 11.6.1: a command that is due and has not come counts as received and aborted.
        let is_known = self.find(referenced_tag).is_some()
            || cmd_sn.is_after(referenced_cmd_sn) && self.numbers.admit(referenced_cmd_sn);
        self.abort(|command| command.tag == referenced_tag);
        is_known.then_some(()).ok_or(TaskOutcome::NO_SUCH_TASK)
    }

    fn abort(&mut self, is_affected: impl Fn(&Command) -> bool) {
        self.commands.retain_mut(|held| {
            held.is_aborted |= is_affected(&held.command);
            !held.is_aborted || held.is_away()
        });
    }

    fn send_task_response(&mut self, tag: TaskTag, outcome: TaskOutcome) {
        self.send(|numbering| TaskResponse { outcome, tag, numbering }.into(), Vec::new());
    }

    fn send_logout_response(&mut self, tag: TaskTag, outcome: LogoutOutcome) {
        let response = LogoutResponse { outcome, tag, ..LogoutResponse::default() };
        self.send(|numbering| LogoutResponse { numbering, ..response }.into(), Vec::new());
    }
}
