//! The thread for slow work of a layer above, such as connection management. That may wait for the
//! helper, or for a lock of its own, so it is kept off the thread that serves data.

use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::Instant;

use softrdma_os::{BackgroundThread, Bell, PrivateFd, lock, sleep_on, spawn_background};
use softrdma_wire::Qpn;

use crate::error::failed_to;
use crate::shared::Shared;
use crate::{Device, Result};

pub trait Agent: Send + Sync {
    /// What to wait on. After a change, call [`Device::wake_agent`].
    fn descriptor(&self) -> Option<Arc<PrivateFd>>;
    /// Called without the device's lock, when the descriptor is readable, the returned deadline is
    /// due, the agent was woken, or the helper has restarted.
    fn run(&self, now: Instant) -> Option<Instant>;
    /// For a fault rule: ends the queue pair's connection, and says whether it has one here.
    fn disconnect(&self, qpn: Qpn) -> bool;
    /// The device has failed for good.
    fn device_failed(&self);
}

pub(crate) struct AgentThread {
    bell: Arc<Bell<PrivateFd>>,
    thread: BackgroundThread,
}

impl Device {
    /// Tells `agent` of fault rules and failures, in place of any earlier one.
    pub fn introduce(&self, agent: Weak<dyn Agent>) -> Result<()> {
        *lock(&self.shared()?.agent) = Some(agent);
        Ok(())
    }

    /// Has this device run the agent too.
    pub fn run_agent(&self) -> Result<()> {
        let (shared, failed) = (self.shared()?, failed_to("start the connection manager's thread"));
        if let none @ None = &mut *lock(&shared.agent_thread) {
            let bell = Arc::new(Bell::new().map_err(&failed)?);
            let (shared, theirs) = (Arc::clone(shared), Arc::clone(&bell));
            let work = move || shared.failing_on_panic(|| run(&shared, &theirs));
            let thread = spawn_background(c"softrdma-cm", work).map_err(failed)?;
            *none = Some(AgentThread { bell, thread });
        }
        shared.wake_agent();
        Ok(())
    }

    /// Has the agent run again soon.
    pub fn wake_agent(&self) {
        self.shared().iter().for_each(|shared| shared.wake_agent());
    }
}

impl Shared {
    pub(crate) fn agent(&self) -> Option<Arc<dyn Agent>> {
        lock(&self.agent).as_ref()?.upgrade()
    }

    pub(crate) fn wake_agent(&self) {
        lock(&self.agent_thread).iter().for_each(|running| running.bell.ring());
    }

    /// Follows `is_closing`.
    pub(crate) fn stop_agent(&self) {
        let Some(AgentThread { bell, thread }) = lock(&self.agent_thread).take() else { return };
        bell.ring();
        thread.join();
    }
}

fn run(shared: &Shared, bell: &Bell<PrivateFd>) {
    while !shared.is_closing() {
        let turn = lock(&shared.agents_turn);
        let (deadline, descriptor) = match shared.agent() {
            Some(agent) => (agent.run(Instant::now()), agent.descriptor()),
            None => (None, None),
        };
        drop(turn);
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if sleep_on([bell.as_fd()].into_iter().chain(descriptor.as_ref().map(AsFd::as_fd)), timeout)
        {
            bell.clear();
        }
    }
}
