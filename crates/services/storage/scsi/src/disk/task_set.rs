//! The nexuses of one unit: their unit attentions, their aborted tasks, and the blocks that their
//! running tasks hold.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Port;
use super::medium::Blocks;
use super::response::Failure;
use crate::Sense;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NexusId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskId {
    pub nexus: NexusId,
    /// Counts all tasks of the unit.
    serial: u64,
}

struct Member {
    port: Arc<Port>,
    /// Each condition at most once.
    attentions: VecDeque<Sense>,
    /// Tasks with lower serial numbers were aborted by this nexus.
    withdrawn_below: u64,
    /// The same, by another nexus.
    aborted_below: u64,
}

struct Claim {
    task: TaskId,
    blocks: Blocks,
    exclusive: bool,
}

#[derive(Default)]
pub struct TaskSet {
    members: BTreeMap<NexusId, Member>,
    /// Oldest first. A claim is granted when none before it stands in its way.
    claims: Vec<Claim>,
    next_serial: u64,
}

impl TaskSet {
    pub fn join(&mut self, nexus: NexusId, port: Arc<Port>) {
        let attentions = [Sense::RESET].into();
        self.members
            .insert(nexus, Member { port, attentions, withdrawn_below: 0, aborted_below: 0 });
    }

    /// Whether the nexus was still a member.
    pub fn leave(&mut self, nexus: NexusId) -> bool {
        // Its initiator will send these commands again, and then newer ones. A write that is stuck
        // in the storage must not land after those.
        for claim in self.claims.iter_mut().filter(|claim| claim.task.nexus == nexus) {
            claim.exclusive = true;
        }
        self.members.remove(&nexus).is_some()
    }

    pub fn begin(&mut self, nexus: NexusId) -> TaskId {
        self.next_serial += 1;
        TaskId { nexus, serial: self.next_serial - 1 }
    }

    /// The task's port, unless the task is aborted.
    pub fn check(&self, task: TaskId) -> Result<&Arc<Port>, Failure> {
        match self.members.get(&task.nexus) {
            Some(member) if task.serial < member.withdrawn_below => Err(Failure::Withdrawn),
            Some(member) if task.serial < member.aborted_below => Err(Failure::Aborted),
            Some(member) => Ok(&member.port),
            None => Err(Failure::Withdrawn),
        }
    }

    /// Aborts every task so far of the chosen nexuses.
    pub fn abort(&mut self, by: NexusId, chosen: impl Fn(NexusId, &Port) -> bool) {
        for (&nexus, member) in
            self.members.iter_mut().filter(|(nexus, member)| chosen(**nexus, &member.port))
        {
            let below =
                if nexus == by { &mut member.withdrawn_below } else { &mut member.aborted_below };
            *below = self.next_serial;
        }
    }

    /// The aborted tasks that are still running.
    pub fn stragglers(&self) -> Vec<TaskId> {
        self.claims
            .iter()
            .map(|claim| claim.task)
            .filter(|&task| self.check(task).is_err())
            .collect()
    }

    /// Gives a unit attention to the chosen nexuses. A reset replaces all that came before it.
    pub fn notify(&mut self, sense: Sense, chosen: impl Fn(NexusId, &Port) -> bool) {
        for (_, member) in
            self.members.iter_mut().filter(|(nexus, member)| chosen(**nexus, &member.port))
        {
            if matches!(sense, Sense::RESET | Sense::UNIT_RESET) {
                member.attentions.clear();
            }
            if !member.attentions.contains(&sense) {
                member.attentions.push_back(sense);
            }
        }
    }

    pub fn take_attention(&mut self, nexus: NexusId) -> Option<Sense> {
        self.members.get_mut(&nexus)?.attentions.pop_front()
    }

    pub fn clear_attention(&mut self, nexus: NexusId, sense: Sense) {
        self.members.entry(nexus).and_modify(|member| member.attentions.retain(|it| *it != sense));
    }

    pub fn claim(&mut self, task: TaskId, blocks: Blocks, exclusive: bool) {
        self.claims.push(Claim { task, blocks, exclusive });
    }

    pub fn is_granted(&self, task: TaskId) -> bool {
        self.position(task).is_some_and(|index| {
            let own = &self.claims[index];
            !self.claims[..index].iter().any(|earlier| {
                (earlier.exclusive || own.exclusive)
                    && earlier.blocks.start.max(own.blocks.start)
                        < earlier.blocks.end.min(own.blocks.end)
            })
        })
    }

    pub fn is_running(&self, task: TaskId) -> bool {
        self.position(task).is_some()
    }

    pub fn release(&mut self, task: TaskId) {
        self.claims.retain(|claim| claim.task != task);
    }

    fn position(&self, task: TaskId) -> Option<usize> {
        self.claims.iter().position(|claim| claim.task == task)
    }
}
