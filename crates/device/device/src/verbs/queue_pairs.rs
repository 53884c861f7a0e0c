//! Queue pairs and their multicast groups.

use softrdma_check::{Count, Link, World};
use softrdma_host::{Interface, Slot};
use softrdma_link::Revoked;
use softrdma_os::{BackgroundThread, lock};
use softrdma_transport::{
    Capacities, QpAttributes, QpChanges, QpKind, QpSetup, QpState, QueuePair, VerbError,
};
use softrdma_wire::{Gid, PathMtu, Qpn, Route};

use crate::cm::check_route;
use crate::{Device, Error, Observer, Result, Verb};

impl Device {
    /// Returns the number, and the capacities, which are at least those asked for.
    pub fn create_qp(&self, setup: &QpSetup, observer: Observer) -> Result<(Qpn, Capacities)> {
        self.called(Verb::CreateQp)?;
        let capacities = self.limits().capacities(setup);
        capacities.err().inspect(|error| self.check(|checker, _| checker.queue_refused(*error)));
        let setup = QpSetup { capacities: capacities?, ..*setup };
        let shared = self.shared()?;
        let required = match (setup.shared_queue, setup.kind) {
            (Some(srq), _) => Some(shared.shard_of_srq(srq)),
            (None, QpKind::XrcReceive) => Some(shared.first()),
            (None, _) => None,
        };
        let shard =
            self.place(&mut *self.placement()?, required, [setup.send_cq, setup.receive_cq])?;
        if setup.kind == QpKind::Ud {
            // A datagram may come to any GID. One whose port is taken must not spoil the others.
            [true, false]
                .into_iter()
                .for_each(|is_ipv4| shared.listen_on_all(shard.index, is_ipv4));
        }
        let index = lock(&shared.catalogue).numbers.take()?;
        let (qpn, queues) = (shard.slot.qpn(index), &mut shard.lock().engine.queues);
        let qp = QueuePair::create(qpn, &setup, self.port().active_mtu(), &mut queues.resources);
        queues.qps.insert(
            qp.inspect_err(|_| lock(&shared.catalogue).numbers.give_back(index))?,
            observer,
        );
        tracing::debug!("QP {qpn} is created: {:?}", setup.kind);
        queues.meter.iter().for_each(|meter| meter.add(Count::QpsCreated, 1));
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
        let shard = self.shared()?.shard_of_qp(qpn)?;
        if let Some(route) = &changes.route {
            let before = shard.lock().engine.queues.qps.get(qpn)?.qp.attributes().peer;
            self.shared()?.prepare_connection(
                shard,
                route,
                Slot::of(changes.peer.unwrap_or(before)),
            )?;
        }
        if changes.state == Some(QpState::ReadyToReceive) {
            // The caller may have become a real-time thread since it opened the device.
            self.placement()?.threads.iter().for_each(BackgroundThread::outrank_caller);
        }
        let link =
            changes.route.filter(|_| self.is_checked()).and_then(|route| self.link_of(&route));
        shard.change(|engine, now| {
            let allowed = VerbError::at_most("the read depth", depth, self.limits().max_read_depth);
            let mut before = None;
            engine.queues.check(|_, view| before = view.qp(qpn).map(|qp| qp.state()));
            let outcome =
                allowed.map_err(Error::from).and_then(|()| engine.modify_qp(qpn, changes, now));
            engine.queues.check(|checker, view| match (view.qp(qpn), &outcome) {
                (Some(qp), Ok(())) => {
                    checker.qp_modified(qp, before, changes);
                    link.into_iter().for_each(|link| checker.connected(qpn, link, now));
                }
                (Some(qp), Err(Error::Verb(error))) => checker.modify_refused(qp, changes, *error),
                _ => {}
            });
            outcome
        })?;
        self.wait_out(Revoked::Qp(qpn))
    }

    fn link_of(&self, route: &Route) -> Option<Link> {
        let port = self.port();
        let source = port.address(route.source.ip())?;
        // An outage is not the program's mistake.
        let Interface { is_up, has_carrier } = Interface::of(source.interface_index);
        let route_error =
            check_route(source, route.destination.ip()).err().filter(|_| is_up && has_carrier);
        Some(Link {
            interface: source.interface_name.clone(),
            mtu: PathMtu::fitting(source.mtu),
            route_error,
        })
    }

    pub fn query_qp(&self, qpn: Qpn) -> Result<QpAttributes> {
        self.shared()?.shard_of_qp(qpn)?.change(|engine, _| {
            // The peer's direct copies move the receive PSN only once their PSN updates are read.
            engine.catch_up();
            Ok(engine.queues.qps.get(qpn)?.qp.attributes())
        })
    }

    /// The bytes that the peer can send at once without loss. `None` if it adapts by itself, or has yet to send.
    pub fn burst_limit(&self, qpn: Qpn) -> Option<usize> {
        let engine = &self.shared().ok()?.shard_of_qp(qpn).ok()?.lock().engine;
        engine.egress.burst_limit(engine.queues.qps.peek(qpn)?)
    }

    /// Its completions that were not polled go with it, as they do on a reset.
    pub fn destroy_qp(&self, qpn: Qpn) -> Result<()> {
        self.called(Verb::DestroyQp)?;
        self.shared()?.shard_of_qp(qpn)?.change(|engine, now| engine.destroy_qp(qpn, now))?;
        self.wait_out(Revoked::Qp(qpn))?;
        lock(&self.shared()?.catalogue).numbers.give_back(Slot::index_of(qpn));
        Ok(())
    }

    pub fn attach_multicast(&self, qpn: Qpn, group: Gid) -> Result<()> {
        self.called(Verb::AttachMcast)?;
        self.shared()?
            .shard_of_qp(qpn)?
            .change(|engine, _| engine.attach_multicast(qpn, group, self.limits()))
    }

    pub fn detach_multicast(&self, qpn: Qpn, group: Gid) -> Result<()> {
        self.called(Verb::DetachMcast)?;
        self.shared()?.shard_of_qp(qpn)?.change(|engine, _| engine.detach_multicast(qpn, group))
    }
}
