//! The state that a process's ids share, and its input and output.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::{Agent, Device, Place, Verb};
use rand::rngs::{OsRng, StdRng};
use rand::{Rng, SeedableRng};
use softrdma_host::cm::{CmClient, Delivery};
use softrdma_os::{PrivateFd, Process, lock};
use softrdma_transport::QpKind;
use softrdma_transport::cm::{Manager, Output};
use softrdma_wire::cm::{CommId, Message};
use softrdma_wire::{Psn, Qpn};

use crate::cm::devices::Devices;
use crate::cm::id::Entry;
use crate::cm::routing::is_other_loopback;
use crate::cm::{Channel, Error, Id, IdKey, PortSpace, Result};

/// Messages handled before the program's calls get a turn.
const MESSAGES_PER_TURN: usize = 64;
/// How soon to try again when no helper can be reached.
const HELPER_RETRY: Duration = Duration::from_secs(1);
const MAX_LATENESS: Duration = Duration::from_millis(5);
/// Twice the connections that the protocol can name.
const MAX_IDS: usize = 1 << 17;

/// A device has at most one. It lasts as long as any clone or id.
#[derive(Clone)]
pub struct ConnectionManager(Arc<Shared>);

struct Shared {
    devices: Devices,
    owner: Process,
    state: Mutex<State>,
}

pub(super) struct State {
    pub devices: Devices,
    pub cm_client: CmClient,
    pub protocol: Manager,
    pub random: StdRng,
    pub entries: BTreeMap<IdKey, Entry>,
    pub owners: HashMap<CommId, IdKey>,
    /// Under weak order, confirmations that are held back, oldest first, and what decides that.
    late: VecDeque<(Instant, Delivery)>,
    weak_order: Option<StdRng>,
    last_key: IdKey,
    /// When the agent's thread will next come by itself.
    next_run: Option<Instant>,
}

impl ConnectionManager {
    pub fn open(first: Device, others: Vec<Device>) -> Result<Self> {
        let mut random = StdRng::try_from_rng(&mut OsRng).map_err(Error::Random)?;
        let (slot, guid) = (first.slot(), first.port().guid());
        let only_address = match first.config().place() {
            Some(Place::Address(ip)) if others.is_empty() => Some(ip),
            _ => None,
        };
        let config = first.config();
        let weak_order = config.weak_order.then(|| StdRng::seed_from_u64(config.faults.seed));
        let devices = Devices::new(first, others);
        for device in devices.all() {
            for address in device.port().addresses().filter(|it| is_other_loopback(it.ip)) {
                // Until then clients take it for 127.0.0.1. A failure shows again on listening.
                device.shared()?.listen_if_free(address.ip.into(), 0);
            }
        }
        let state = Mutex::new(State {
            devices: devices.clone(),
            cm_client: CmClient::open(
                devices.first().helper_program().clone(),
                slot,
                only_address,
            )?,
            protocol: Manager::new(slot.get(), guid, StdRng::from_rng(&mut random)),
            random,
            entries: BTreeMap::new(),
            owners: HashMap::new(),
            late: VecDeque::new(),
            weak_order,
            last_key: IdKey::default(),
            next_run: None,
        });
        let shared = Arc::new(Shared { devices, owner: Process::current(), state });
        for device in shared.devices.all() {
            device.introduce(Arc::<Shared>::downgrade(&shared))?;
        }
        shared.devices.first().run_agent()?;
        Ok(Self(shared))
    }

    /// Like dropping it, but the device is then sure to close on the caller's thread, and not a moment later.
    pub fn close(self) {
        let device = self.0.owner.is_current().then(|| self.0.devices.first().clone());
        drop(self);
        device.iter().flat_map(Device::shared).for_each(|shared| drop(lock(&shared.agents_turn)));
    }

    pub(super) fn devices(&self) -> &Devices {
        &self.0.devices
    }

    /// `kind` is that of the queue pair to be connected.
    pub fn create_id(&self, channel: Channel, space: PortSpace, kind: QpKind) -> Result<Id> {
        self.devices().of(None).called(Verb::CreateId)?;
        let key = self.with_state(|state| match state.has_room_for_id() {
            true => Ok(state.add_entry(channel, space, kind)),
            false => Err(Error::TooManyIds(MAX_IDS)),
        })?;
        Ok(Id { manager: self.clone(), key })
    }

    /// Does `work`, then whatever the protocol wants done as a result.
    pub(super) fn with_state<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        if !self.0.owner.is_current() {
            return Err(crate::Error::Forked.into());
        }
        let mut state = lock(&self.0.state);
        let inbox = |state: &State| state.cm_client.descriptor();
        let before = inbox(&state);
        let result = work(&mut state);
        state.flush();
        let moved = before.as_ref().map(Arc::as_ptr) != inbox(&state).as_ref().map(Arc::as_ptr);
        let deadline = state.protocol.poll_timeout();
        if moved || deadline.is_some_and(|due| state.next_run.is_none_or(|next| due < next)) {
            state.next_run = deadline;
            self.0.devices.first().wake_agent();
        }
        result
    }
}

impl State {
    pub fn has_room_for_id(&self) -> bool {
        self.entries.len() < MAX_IDS
    }

    pub fn add_entry(&mut self, channel: Channel, space: PortSpace, kind: QpKind) -> IdKey {
        self.last_key = self.last_key.next();
        let entry = Entry::new(self.last_key, channel, space, kind, Psn::new(self.random.random()));
        self.entries.insert(self.last_key, entry);
        self.last_key
    }

    pub fn entry(&mut self, key: IdKey) -> &mut Entry {
        self.entries.get_mut(&key).expect("an entry outlives all that name it")
    }

    /// A queue pair may receive data before its connection counts as established (rdma_notify(3)).
    fn take_delivery(&mut self, now: Instant, delivery: Delivery) {
        let may_wait = matches!(delivery.routed.mad.message, Message::Ready(_))
            && self.late.len() < MESSAGES_PER_TURN;
        match self
            .weak_order
            .as_mut()
            .filter(|_| may_wait)
            .map(|random| MAX_LATENESS.mul_f64(random.random()))
        {
            Some(lateness) => self.late.push_back((now + lateness, delivery)),
            None => self.handle_delivery(now, &delivery),
        }
    }

    pub fn flush(&mut self) {
        for output in self.protocol.take_outputs() {
            match output {
                // A message that cannot be sent is as good as lost, and the protocol copes with that.
                Output::Transmit(routed) => {
                    _ = self.devices.of(Some(routed.route.source.ip())).send_management(
                        &routed.route,
                        &routed.mad.to_bytes(),
                        || self.cm_client.send(&routed),
                    )
                }
                Output::Will(id, will) => self.cm_client.set_will(id, will),
                Output::Event(id, event) => self.handle_event(id, event),
            }
        }
    }
}

impl Agent for Shared {
    fn descriptor(&self) -> Option<Arc<PrivateFd>> {
        lock(&self.state).cm_client.descriptor()
    }

    fn run(&self, now: Instant) -> Option<Instant> {
        let mut state = lock(&self.state);
        for _ in 0..MESSAGES_PER_TURN {
            let Ok(Some(delivery)) = state.cm_client.receive() else { break };
            if self
                .devices
                .of(Some(delivery.routed.route.destination.ip()))
                .receive_management(&delivery.routed.route, &delivery.routed.mad.to_bytes())
            {
                state.take_delivery(now, delivery);
            }
        }
        while let Some((_, delivery)) = state.late.pop_front_if(|(due, _)| *due <= now) {
            state.handle_delivery(now, &delivery);
        }
        state.protocol.handle_timeout(now);
        state.flush();
        let helper_retry = state.cm_client.descriptor().is_none().then(|| now + HELPER_RETRY);
        state.next_run = state
            .protocol
            .poll_timeout()
            .into_iter()
            .chain(helper_retry)
            .chain(state.late.front().map(|(due, _)| *due))
            .min();
        state.next_run
    }

    fn disconnect(&self, qpn: Qpn) -> bool {
        let is_known = lock(&self.state).disconnect(qpn);
        // The next run sends the message and keeps its timer.
        self.devices.first().wake_agent();
        is_known
    }

    fn device_failed(&self) {
        lock(&self.state).report_removal();
    }
}
