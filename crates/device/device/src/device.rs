//! Opening and closing the device.

use std::num::NonZero;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use softrdma_check::Checker;
use softrdma_host::{CaptureWriter, HostAddress, Membership, Slot};
use softrdma_link::{Capture, LocalLink, Publisher, Revoked, UdpLink};
use softrdma_os::{
    BackgroundThread, Process, leaves_descriptors, lock, random_bytes, spawn_background,
};
use softrdma_transport::{Resources, VerbError};
use softrdma_wire::{Gid, Route};

use crate::background::Background;
use crate::control::Server;
use crate::engine::{Egress, Engine, Neighbours, QpTable, Queues, View};
use crate::error::failed_to;
use crate::placement::{MAX_SHARDS, Numbers, Placement};
use crate::shard::{Shard, State, duplicate};
use crate::shared::Shared;
use crate::{Config, Error, HelperProgram, Limits, Port, Profile, Result};

/// Queue pairs of one shard that may keep packets past a gap at one time.
const REORDER_BUFFERS: usize = 8;
/// Further shards leave the program half of its descriptors.
const PROGRAMS_SHARE: u64 = 2;

/// The device closes when its last clone is dropped. In the child of a `fork`, every call to an
/// inherited one gives [`Error::Forked`].
#[derive(Clone)]
pub struct Device(Arc<Open>);

/// Does not keep the device open.
pub struct WeakDevice(Weak<Open>);

impl WeakDevice {
    pub fn upgrade(&self) -> Option<Device> {
        self.0.upgrade().map(Device)
    }
}

struct Open {
    shared: Arc<Shared>,
    placement: Mutex<Placement>,
    owner: Process,
    config: Config,
    port: Port,
    limits: Limits,
    shares_pages: bool,
}

impl Device {
    pub fn open(config: &Config) -> Result<Self> {
        crate::log::level()?.into_iter().for_each(crate::log::start);
        let port = Port::discover(config)?;
        let membership = Membership::join(config.helper.clone())?;
        let control = Server::open(membership.slot());
        let control = control.map_err(failed_to("listen for the softrdma command"))?;
        let random = failed_to("get random numbers");
        let resources = Resources::new(random_bytes().map_err(&random)?);
        let numbers = Numbers::new(u16::from_ne_bytes(random_bytes().map_err(&random)?));
        let is_direct = config.allows_local_link() && config.allows_single_copy();
        let publisher = is_direct.then(|| Publisher::new().map(Arc::new)).transpose();
        let publisher = publisher.map_err(failed_to("share a table with other processes"))?;

        let mut engine = build_engine(config, &port, &membership, resources, publisher)?;
        if config.check {
            engine.start_checking();
        }
        let shard = Shard::new(0, engine, membership)?;
        let shared = Arc::new(Shared::new(Arc::clone(&shard), numbers));
        let threads = vec![start_thread(&shared, shard, Some(control))?];
        let device = Self(Arc::new(Open {
            shares_pages: config.wants_shared_pages() && crate::pages::start(&shared),
            shared,
            placement: Mutex::new(Placement {
                max_shards: max_shards(config),
                failed_at: None,
                threads,
            }),
            owner: Process::current(),
            config: config.clone(),
            port,
            limits: config.profile.limits(),
        }));
        // Now is the time to say that the port is taken. Other addresses wait until they are used.
        device.listen_on(device.port().gids[0].ip.into(), 0)?;
        device.add_rules(&config.rules)?;
        tracing::debug!(
            "process {} has opened the device at {}",
            std::process::id(),
            device.port().gids[0].ip
        );
        Ok(device)
    }

    pub(crate) fn add_shard(&self, index: usize) -> Result<BackgroundThread> {
        let Open { shared, config, port, .. } = &*self.0;
        let membership = Membership::join_beside(config.helper.clone(), self.slot())?;
        if !leaves_descriptors(&membership, PROGRAMS_SHARE) {
            return Err(VerbError::Exhausted("descriptor").into());
        }
        let (resources, publisher) = shared.first().change(|first, _| {
            let publisher = first.egress.local.as_ref().and_then(LocalLink::publisher);
            (first.queues.resources.sibling(), publisher)
        });
        let engine = build_engine(config, port, &membership, resources, publisher)?;
        let shard = Shard::new(index, engine, membership)?;
        shared.first().change(|first, _| {
            shard.change(|engine, now| engine.follow(first, now));
            // The thread looks for its shard only once it has the lock.
            let _state = shard.lock();
            let thread = start_thread(shared, Arc::clone(&shard), None)?;
            shared.shards[index].get_or_init(|| Arc::clone(&shard));
            Ok(thread)
        })
    }

    pub(crate) fn placement(&self) -> Result<MutexGuard<'_, Placement>> {
        self.shared().map(|_| lock(&self.0.placement))
    }

    #[inline]
    pub fn is_inherited(&self) -> bool {
        !self.0.owner.is_current()
    }

    pub fn port(&self) -> &Port {
        &self.0.port
    }

    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    pub(crate) fn profile(&self) -> Profile {
        self.0.config.profile
    }

    /// If the checker is on, tells it something, and prints what it finds.
    pub(crate) fn check(&self, tell: impl FnOnce(&mut Checker, &View<'_>)) {
        if self.is_checked()
            && let Ok(mut state) = self.lock()
        {
            state.engine.queues.check(tell);
        }
    }

    #[inline]
    pub(crate) fn is_checked(&self) -> bool {
        self.0.config.check
    }

    pub fn slot(&self) -> Slot {
        self.0.shared.first().slot
    }

    pub fn helper_program(&self) -> &HelperProgram {
        &self.0.config.helper
    }

    /// The route for an address handle or a connection.
    pub fn route(
        &self,
        gid_index: u8,
        destination: Gid,
        hop_limit: u8,
        traffic_class: u8,
    ) -> Result<Route> {
        self.port().route(gid_index, destination, hop_limit, traffic_class)
    }

    pub fn downgrade(&self) -> WeakDevice {
        WeakDevice(Arc::downgrade(&self.0))
    }

    #[inline]
    pub(crate) fn shared(&self) -> Result<&Arc<Shared>> {
        if self.0.owner.is_current() { Ok(&self.0.shared) } else { Err(Error::Forked) }
    }

    #[inline(always)]
    pub(crate) fn has_rules(&self) -> &AtomicBool {
        &self.0.shared.has_rules
    }

    /// The first shard, for calls that leave nothing for its background thread.
    #[inline]
    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        Ok(self.shared()?.first().lock())
    }

    pub(crate) fn shares_pages(&self) -> bool {
        self.0.shares_pages
    }

    pub(crate) fn wait_out(&self, revoked: Revoked) -> Result<()> {
        self.shared().map(|shared| shared.wait_out(revoked))
    }
}

/// The checker and a capture must each see all that happens in order, and seeded faults must repeat.
fn max_shards(config: &Config) -> usize {
    let is_watched = config.check || config.capture.is_some() || config.faults.are_on();
    match std::thread::available_parallelism().map_or(1, NonZero::get) {
        // More than the cores, since one thread's queues may take several.
        cores @ 2.. if !is_watched => MAX_SHARDS.min(2 * cores),
        _ => 1,
    }
}

fn build_engine(
    config: &Config,
    port: &Port,
    membership: &Membership,
    resources: Resources,
    publisher: Option<Arc<Publisher>>,
) -> Result<Engine> {
    let slot = membership.slot();
    let gids =
        |addresses: &[HostAddress]| addresses.iter().map(|address| address.ip.into()).collect();
    let host_addresses = match config.address {
        Some(_) => gids(&softrdma_host::addresses(None)?),
        None => gids(&port.gids),
    };
    let mut udp = UdpLink::new(&port.gids, config.socket_buffer_bytes(), config.faults);
    if let Some(path) = &config.capture {
        udp.start_capture(Capture::new(CaptureWriter::start(
            &config.helper,
            path,
            Capture::FORMAT,
        )?));
    }
    (udp.share_delayed_acks(membership.parting_file()))
        .map_err(failed_to("share a page with softrdma's helper"))?;
    let local = config.allows_local_link().then(|| LocalLink::open(slot, publisher)).transpose();
    let local = local.map_err(failed_to("listen for the other processes of this host"))?;

    let queues = Queues::new(
        resources.with_reorder_buffers(REORDER_BUFFERS),
        QpTable::new(slot),
        gids(&port.gids),
    );
    Ok(Engine::new(queues, Egress::new(udp, local, Neighbours::new(host_addresses))))
}

fn start_thread(
    shared: &Arc<Shared>,
    shard: Arc<Shard>,
    control: Option<Server>,
) -> Result<BackgroundThread> {
    let failed = failed_to("start the device's thread");
    // The first shard's thread stands for the whole process.
    let liveness_futex =
        || shard.lock().engine.egress.local.as_ref().and_then(LocalLink::liveness_futex);
    let mut liveness_futex = (shard.index == 0).then(liveness_futex).flatten();
    let helper = duplicate(&*lock(&shard.membership)).map_err(&failed)?;
    let mut background = Background::new(Arc::clone(shared), shard, helper, control);
    let run = move || match liveness_futex.take() {
        Some(liveness_futex) => liveness_futex.during(|| background.run()),
        None => background.run(),
    };
    spawn_background(c"softrdma", run).map_err(failed)
}

impl Drop for Open {
    fn drop(&mut self) {
        let placement = self.placement.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        let (threads, shared) = (std::mem::take(&mut placement.threads), &self.shared);
        if !self.owner.is_current() {
            // The threads and the rings did not come with the fork, and a lock may be held.
            return std::mem::forget((threads, Arc::clone(shared)));
        }
        if self.shares_pages {
            crate::pages::stop(shared);
        }
        shared.change_each(|engine, now| engine.egress.udp.drain(now));
        shared.is_closing.store(true, Release);
        shared.all().for_each(Shard::wake);
        // An agent may hold the last clone, so this may be any of the threads.
        shared.stop_agent();
        threads.into_iter().for_each(BackgroundThread::join);
    }
}
