//! Queue pairs and their multicast groups.

use softrdma_check::World;
use softrdma_link::Revoked;
use softrdma_transport::{
    Capacities, QpAttributes, QpChanges, QpKind, QpSetup, QpState, QueuePair, VerbError,
};
use softrdma_wire::{Gid, Qpn};

use crate::engine::Queues;
use crate::{Device, Error, Observer, Result, Verb};

impl Device {
    /// Returns the number, and the capacities, which are at least those asked for.
    pub fn create_qp(&self, setup: &QpSetup, observer: Observer) -> Result<(Qpn, Capacities)> {
        self.called(Verb::CreateQp)?;
        let capacities = self.limits().capacities(setup);
        capacities.err().inspect(|error| self.check(|checker, _| checker.queue_refused(*error)));
        let setup = QpSetup { capacities: capacities?, ..*setup };
        if setup.kind == QpKind::Ud {
            // A datagram may come to any GID. One whose port is taken must not spoil the others.
            self.port().gids.iter().for_each(|address| _ = self.listen_if_free(address.ip.into()));
        }
        let queues = &mut self.lock()?.engine.queues;
        let Queues { resources, pairs, .. } = queues;
        let mtu = self.port().active_mtu();
        let qpn = pairs.insert(observer, |qpn| QueuePair::create(qpn, &setup, mtu, resources))?;
        tracing::debug!("QP {qpn} is created: {:?}", setup.kind);
        queues.check(|checker, _| checker.qp_created(qpn, &setup));
        Ok((qpn, setup.capacities))
    }

    pub fn modify_qp(&self, qpn: Qpn, changes: &QpChanges) -> Result<()> {
        match (self.called(Verb::ModifyQp), changes.state) {
            // Stopping a queue pair is part of cleaning up after a fatal error.
            (Err(Error::Fatal), Some(QpState::Error | QpState::Reset)) => {}
            (outcome, _) => outcome?,
        }
        let depth = changes.initiator_depth.max(changes.responder_depth).unwrap_or(0);
        changes.route.map_or(Ok(()), |route| self.listen_on(route.source))?;
        self.change(|engine, now| {
            let allowed = VerbError::at_most("the read depth", depth, self.limits().max_read_depth);
            let mut before = None;
            engine.queues.check(|_, view| before = view.qp(qpn).map(|qp| qp.state()));
            let outcome =
                allowed.map_err(Error::from).and_then(|()| engine.modify_qp(qpn, changes, now));
            engine.queues.check(|checker, view| match (view.qp(qpn), &outcome) {
                (Some(qp), Ok(())) => checker.qp_modified(qp, before, changes),
                (Some(qp), Err(Error::Verb(error))) => checker.modify_refused(qp, changes, *error),
                _ => {}
            });
            outcome
        })?;
        self.wait_out(Revoked::Qp(qpn))
    }

    pub fn query_qp(&self, qpn: Qpn) -> Result<QpAttributes> {
        self.change(|engine, _| {
            // The peer's direct copies move the receive PSN only once their notes are read.
            engine.catch_up();
            Ok(engine.queues.pairs.get(qpn)?.qp.attributes())
        })
    }

    /// Its completions that were not polled go with it, as they do on a reset.
    pub fn destroy_qp(&self, qpn: Qpn) -> Result<()> {
        self.called(Verb::DestroyQp)?;
        self.change(|engine, now| engine.destroy_qp(qpn, now))?;
        self.wait_out(Revoked::Qp(qpn))
    }

    pub fn attach_multicast(&self, qpn: Qpn, group: Gid) -> Result<()> {
        self.called(Verb::AttachMcast)?;
        self.change(|engine, _| engine.attach_multicast(qpn, group, self.limits()))
    }

    pub fn detach_multicast(&self, qpn: Qpn, group: Gid) -> Result<()> {
        self.called(Verb::DetachMcast)?;
        self.change(|engine, _| engine.detach_multicast(qpn, group))
    }
}
