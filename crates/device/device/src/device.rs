//! Opening and closing the device.

use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, MutexGuard, Weak};
use std::time::Instant;

use softrdma_check::Checker;
use softrdma_host::{HostAddress, Membership, Scribe, Slot};
use softrdma_link::{Capture, LocalLink, Revoked, UdpLink};
use softrdma_os::{BackgroundThread, PrivateFd, Process, random_bytes, spawn_background};
use softrdma_transport::Resources;
use softrdma_wire::{Gid, Route};

use crate::background::Background;
use crate::control::Server;
use crate::engine::{Engine, Neighbours, Outlets, Pairs, Queues, View};
use crate::error::failed_to;
use crate::shared::{Shared, State};
use crate::{Config, Error, HelperProgram, Limits, Port, Profile, Result};

/// Queue pairs that may keep packets past a gap at one time.
const SHELVES: usize = 8;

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
    thread: Option<BackgroundThread>,
    owner: Process,
    port: Port,
    profile: Profile,
    limits: Limits,
    slot: Slot,
    is_checked: bool,
    shares_pages: bool,
    helper_program: HelperProgram,
}

impl Device {
    pub fn open(config: &Config) -> Result<Self> {
        crate::log::level()?.into_iter().for_each(crate::log::start);
        let port = Port::discover(config)?;
        let membership = Membership::join(config.helper.clone())?;
        let slot = membership.slot();
        let mut engine = build_engine(config, &port, slot)?;
        (engine.outlets.udp.share_held_acks(membership.parting_file()))
            .map_err(failed_to("share a page with softrdma's helper"))?;
        if config.check {
            engine.start_checking();
        }

        let failed = failed_to("start the device's thread");
        let lanes = engine.outlets.local.as_ref().map(duplicate).transpose().map_err(&failed)?;
        let helper = duplicate(&membership).map_err(&failed)?;
        let alarm = softrdma_os::Bell::new().map_err(&failed)?;
        let control = Server::open(slot).map_err(failed_to("listen for the softrdma command"))?;
        let mut pulse = engine.outlets.local.as_ref().and_then(LocalLink::pulse);
        let shared = Arc::new(Shared::new(engine, membership, alarm, lanes));
        let mut background = Background::new(Arc::clone(&shared), helper, control);
        let run = move || match pulse.take() {
            Some(pulse) => pulse.during(|| background.run()),
            None => background.run(),
        };
        let thread = Some(spawn_background(c"softrdma", run).map_err(failed)?);

        let owner = Process::current();
        let shares_pages = config.wants_shared_pages() && crate::pages::start(&shared);
        let device = Self(Arc::new(Open {
            shared,
            thread,
            owner,
            port,
            profile: config.profile,
            limits: config.profile.limits(),
            slot,
            is_checked: config.check,
            shares_pages,
            helper_program: config.helper.clone(),
        }));
        // Now is the time to say that the port is taken. Other addresses wait until they are used.
        device.listen_on(device.port().gids[0].ip.into())?;
        device.add_rules(&config.rules)?;
        tracing::debug!(
            "process {} has opened the device at {}",
            std::process::id(),
            device.port().gids[0].ip
        );
        Ok(device)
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
        self.0.profile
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
        self.0.is_checked
    }

    pub fn slot(&self) -> Slot {
        self.0.slot
    }

    pub fn helper_program(&self) -> &HelperProgram {
        &self.0.helper_program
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

    /// For calls that leave nothing for the background thread.
    #[inline]
    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        Ok(self.shared()?.lock())
    }

    pub(crate) fn shares_pages(&self) -> bool {
        self.0.shares_pages
    }

    pub(crate) fn wait_out(&self, revoked: Revoked) -> Result<()> {
        self.shared().map(|shared| shared.wait_out(revoked))
    }

    /// For calls that may leave work for the background thread.
    pub(crate) fn change<T>(
        &self,
        work: impl FnOnce(&mut Engine, Instant) -> Result<T>,
    ) -> Result<T> {
        let (mut state, now) = (self.lock()?, Instant::now());
        let result = work(&mut state.engine, now);
        self.shared()?.unlock(state);
        result
    }
}

fn build_engine(config: &Config, port: &Port, slot: Slot) -> Result<Engine> {
    let gids =
        |addresses: &[HostAddress]| addresses.iter().map(|address| address.ip.into()).collect();
    let host_addresses = match config.address {
        Some(_) => gids(&softrdma_host::addresses(None)?),
        None => gids(&port.gids),
    };
    let mut udp = UdpLink::new(&port.gids, config.socket_buffer_bytes(), config.faults);
    if let Some(path) = &config.capture {
        udp.start_capture(Capture::new(Scribe::start(&config.helper, path, Capture::FORMAT)?));
    }
    let local = config
        .allows_local_link()
        .then(|| LocalLink::open(slot, config.allows_single_copy()))
        .transpose();
    let local = local.map_err(failed_to("listen for the other processes of this host"))?;

    let random = failed_to("get random numbers");
    let pairs = Pairs::new(slot, u16::from_ne_bytes(random_bytes().map_err(&random)?));
    let resources = Resources::new(random_bytes().map_err(&random)?).with_shelves(SHELVES);
    let queues = Queues::new(resources, pairs, gids(&port.gids));
    Ok(Engine::new(queues, Outlets::new(udp, local, Neighbours::new(host_addresses))))
}

fn duplicate(source: &impl AsFd) -> std::io::Result<PrivateFd> {
    Ok(source.as_fd().try_clone_to_owned()?.into())
}

impl Drop for Open {
    fn drop(&mut self) {
        let (thread, shared) = (self.thread.take(), &self.shared);
        if !self.owner.is_current() {
            // The thread and the rings did not come with the fork, and the lock may be held.
            return std::mem::forget((thread, Arc::clone(shared)));
        }
        if self.shares_pages {
            crate::pages::stop(shared);
        }
        shared.lock().engine.outlets.udp.drain(Instant::now());
        shared.is_closing.store(true, Release);
        shared.wake();
        // An agent may hold the last clone, so this may be either thread.
        shared.stop_agent();
        thread.into_iter().for_each(BackgroundThread::join);
    }
}
