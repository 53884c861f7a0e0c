//! Building and ending what runs a device in one process: its shards and their threads.

use std::num::NonZero;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, geteuid, getpid, pidfd_open};
use softrdma_check::Meter;
use softrdma_host::{CaptureWriter, HostWatch, Membership};
use softrdma_link::{Capture, LocalLink, Publisher, UdpLink};
use softrdma_os::{
    BackgroundThread, Process, leaves_descriptors, lock, sleep_on, spawn_background,
};
use softrdma_transport::{Access, Resources, VerbError};

use crate::background::Background;
use crate::catalogue::Catalogue;
use crate::control::Server;
use crate::engine::{Egress, Engine, QpTable, Queues};
use crate::error::failed_to;
use crate::placement::{MAX_SHARDS, Placement};
use crate::shard::{Shard, duplicate};
use crate::shared::Shared;
use crate::{Config, Error, HOST_RULES_VARIABLE, Port, Result, Rules, careful, pages, unmapping};

/// Queue pairs of one shard that may keep packets past a gap at one time.
const REORDER_BUFFERS: usize = 8;
/// Further shards leave the program half of its descriptors.
const PROGRAMS_SHARE: u64 = 2;

pub(crate) struct Instance {
    pub shared: Arc<Shared>,
    pub placement: Mutex<Placement>,
    pub owner: Process,
    process_id: Pid,
    pub shares_pages: bool,
    /// What a forked child has made of it.
    heir: OnceLock<Option<Box<Self>>>,
}

impl Instance {
    pub fn start(
        config: &Config,
        catalogue: Catalogue,
        has_rules: Arc<AtomicBool>,
    ) -> Result<Self> {
        // Before the port is read, so that no change is missed. Some sandboxes have no such news.
        let host_watch = HostWatch::new().ok();
        let port = Port::discover(config)?;
        let membership = Membership::join(config.helper.clone())?;
        let control = Server::open(membership.slot());
        let control = control.map_err(failed_to("listen for the softrdma command"))?;
        let is_direct = config.allows_local_link() && config.allows_single_copy();
        careful::MAY_ASK_KERNEL.fetch_or(is_direct || config.check, Relaxed);
        let publisher = is_direct.then(|| Publisher::new().map(Arc::new)).transpose();
        let publisher = publisher.map_err(failed_to("share a table with other processes"))?;

        let mut engine =
            build_engine(config, &membership, catalogue.resources.sibling(), publisher)?;
        engine.set_addresses(&port);
        if config.check {
            engine.start_checking(&config.suppressions);
        }
        if config.weak_order {
            engine.weaken_order(config.faults.seed);
        }
        engine.observers.contexts.clone_from(&catalogue.contexts);
        catalogue.cqs.keys().try_for_each(|cq| engine.queues.resources.join_cq(*cq))?;
        let regions = catalogue.resources.regions();
        engine.queues.check(|checker, _| {
            regions.iter().for_each(|(key, region)| checker.registered(*key, *region))
        });

        let (gid, shard) = (port.main().ip, Shard::new(0, engine, membership)?);
        let shared =
            Arc::new(Shared::new(config.clone(), port, Arc::clone(&shard), catalogue, has_rules));
        let threads = vec![start_thread(&shared, shard, (Some(control), host_watch))?];
        let instance = Self {
            shares_pages: config.wants_shared_pages() && pages::start(&shared),
            shared,
            placement: Mutex::new(Placement {
                max_shards: max_shards(config),
                failed_at: None,
                threads,
            }),
            owner: Process::current(),
            process_id: getpid(),
            heir: OnceLock::new(),
        };
        for (key, region) in regions.iter().filter(|(_, it)| !it.access.contains(Access::ON_DEMAND))
        {
            unmapping::watch(&instance.shared, *key, region);
        }
        if !config.allows_local_link() {
            // Now is the time to say that the port is taken.
            instance.shared.listen_on(gid.into(), 0)?;
        } else if config.check && std::env::var_os(HOST_RULES_VARIABLE).is_some() {
            // A cluster's network is private, and a peer there may ask why we are silent.
            instance.shared.listen_if_free(gid.into(), 0);
        }
        instance.shared.add_rules(&Rules::of_host())?;
        instance.shared.add_rules(&config.rules)?;
        tracing::debug!("process {} has opened {} at {gid}", std::process::id(), config.name());
        Ok(instance)
    }

    /// This process's own instance. A forked child starts one at its first call, if it can.
    #[inline(always)]
    pub fn current(&self) -> Result<&Self> {
        if self.owner.is_current() { Ok(self) } else { self.heir() }
    }

    pub fn is_running_here(&self) -> bool {
        self.owner.is_current()
            || self.heir.get().and_then(Option::as_deref).is_some_and(Self::is_running_here)
    }

    #[cold]
    fn heir(&self) -> Result<&Self> {
        let start = || {
            let Shared { config, catalogue, has_rules, .. } = &*self.shared;
            let catalogue = catalogue.try_lock().ok()?.inherited()?;
            if outlives_fork(self.process_id) {
                catalogue.renew_descriptors();
            }
            let heir = Self::start(config, catalogue, Arc::clone(has_rules));
            heir.inspect_err(|error| {
                tracing::debug!("a forked child cannot take the device over: {error}")
            })
            .ok()
            .map(Box::new)
        };
        softrdma_os::without_cancellation(|| self.heir.get_or_init(start))
            .as_ref()
            .ok_or(Error::Forked)?
            .current()
    }
}

impl Shared {
    pub(crate) fn add_shard(self: &Arc<Self>, index: usize) -> Result<BackgroundThread> {
        if geteuid() != self.user {
            return Err(VerbError::Invalid("another user's helper has the device's sockets").into());
        }
        let membership = Membership::join_beside(self.config.helper.clone(), self.first().slot)?;
        if !leaves_descriptors(&membership, PROGRAMS_SHARE) {
            return Err(VerbError::Exhausted("descriptor").into());
        }
        let (resources, publisher) = self.first().change(|first, _| {
            let publisher = first.egress.local.as_ref().and_then(LocalLink::publisher);
            (first.queues.resources.sibling(), publisher)
        });
        let shard = Shard::new(
            index,
            build_engine(&self.config, &membership, resources, publisher)?,
            membership,
        )?;
        self.first().change(|first, _| {
            shard.change(|engine, now| {
                engine.follow(first, now);
                engine.set_addresses(&self.port());
            });
            // The thread looks for its shard only once it has the lock.
            let _state = shard.lock();
            let thread = start_thread(self, Arc::clone(&shard), (None, None))?;
            self.shards[index].get_or_init(|| Arc::clone(&shard));
            Ok(thread)
        })
    }
}

/// The parent in `daemon` ends at once. Its child then keeps the descriptors, which may be in an `epoll` set.
fn outlives_fork(parent: Pid) -> bool {
    const PATIENCE: Duration = Duration::from_millis(30);
    pidfd_open(parent, PidfdFlags::empty())
        .is_ok_and(|parent| !sleep_on([parent.as_fd()], Some(PATIENCE)))
}

/// The checker and a capture must each see all that happens in order, and seeded faults must repeat.
fn max_shards(config: &Config) -> usize {
    let is_watched =
        config.check || config.weak_order || config.capture.is_some() || config.faults.are_on();
    match std::thread::available_parallelism().map_or(1, NonZero::get) {
        // More than the cores, since one thread's queues may take several.
        cores @ 2.. if !is_watched => MAX_SHARDS.min(2 * cores),
        _ => 1,
    }
}

fn build_engine(
    config: &Config,
    membership: &Membership,
    resources: Resources,
    publisher: Option<Arc<Publisher>>,
) -> Result<Engine> {
    let slot = membership.slot();
    let mut udp = UdpLink::new(&[], config.socket_buffer_bytes(), config.counted_faults());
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

    let mut queues =
        Queues::new(resources.with_reorder_buffers(REORDER_BUFFERS), QpTable::new(slot));
    queues.meter = Meter::start(config.name());
    let mut egress = Egress::new(udp, local);
    if egress.local.is_none() {
        egress.reservation = Some(
            LocalLink::reserve(slot).map_err(failed_to("claim the name of this slot's rings"))?,
        );
    }
    Ok(Engine::new(queues, egress))
}

fn start_thread(
    shared: &Arc<Shared>,
    shard: Arc<Shard>,
    duties: (Option<Server>, Option<HostWatch>),
) -> Result<BackgroundThread> {
    let failed = failed_to("start the device's thread");
    // The first shard's thread stands for the whole process.
    let liveness_futex =
        || shard.lock().engine.egress.local.as_ref().and_then(LocalLink::liveness_futex);
    let mut liveness_futex = (shard.index == 0).then(liveness_futex).flatten();
    let helper = duplicate(&*lock(&shard.membership)).map_err(&failed)?;
    let mut background = Background::new(Arc::clone(shared), shard, helper, duties);
    let run = move || match liveness_futex.take() {
        Some(liveness_futex) => liveness_futex.during(|| background.run()),
        None => background.run(),
    };
    spawn_background(c"softrdma", run).map_err(failed)
}

impl Drop for Instance {
    fn drop(&mut self) {
        let placement = self.placement.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        let (threads, shared) = (std::mem::take(&mut placement.threads), &self.shared);
        if !self.owner.is_current() {
            // The threads and the rings did not come with the fork, and a lock may be held.
            return std::mem::forget((threads, Arc::clone(shared)));
        }
        if self.shares_pages {
            pages::stop(shared);
        }
        unmapping::forget_all(shared);
        shared.change_each(|engine, now| engine.egress.udp.drain(now));
        shared.is_closing.store(true, Release);
        shared.all().for_each(Shard::wake);
        // An agent may hold the last clone, so this may be any of the threads.
        shared.stop_agent();
        shared.await_errands();
        threads.into_iter().for_each(BackgroundThread::join);
    }
}
