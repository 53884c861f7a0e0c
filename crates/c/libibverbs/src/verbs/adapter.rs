//! The one instance of each device that a process has.

use std::ffi::c_int;
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use rustix::process::{Uid, geteuid};
use softrdma_device::cm::ConnectionManager;
use softrdma_device::control::PortCounters;
use softrdma_device::{Config, Device, HelperProgram, MAX_NICS, Rules};
use softrdma_os::{PerProcess, VIEW_STORE, beside_this_library, lock, tell_user};

use super::Context;
use super::device::Nic;
use super::quota::Quota;
use super::xrc::XrcFiles;
use crate::entry::{Errno, Result};

const HELPER_FILE: &str = "softrdma-helper";
const MAX_ALIASES: u32 = 1 << 16;

/// What the contexts of a process share. The device closes with the last of them, unless it was
/// opened with fault rules.
pub struct Adapter {
    pub device: Device,
    pub nic: Nic,
    pub(super) xrc_files: XrcFiles,
    pub(super) address_handles: Quota,
    /// In bytes.
    pub(super) device_memory: Quota,
    /// Thread and parent domains, and each opening of an XRC domain or of its queue pairs.
    pub(super) aliases: Quota,
    /// The first device keeps it, with the others that it serves.
    manager: Mutex<Option<(ConnectionManager, Vec<Arc<Self>>)>>,
    opened: Instant,
    /// The wall clock at that moment, in nanoseconds.
    opened_at: AtomicU64,
    /// Whose helper it has. What a daemon opens after `setuid` needs that of its new user.
    user: Uid,
}

#[derive(Default)]
struct Latest {
    adapter: Weak<Adapter>,
    /// Many programs close the device and open it again, and rules must go on counting.
    kept_for_rules: Option<Arc<Adapter>>,
    /// The device that replaces a failed one must not fail in the same way.
    has_had_rules: bool,
}

static OPEN: PerProcess<[Mutex<Latest>; MAX_NICS]> = PerProcess::new();

impl Adapter {
    pub fn open(nic: Nic) -> Result<Arc<Self>> {
        static WATCH: Once = Once::new();
        // SAFETY: the handler is a plain function, and this library is never unloaded.
        WATCH.call_once(|| _ = unsafe { libc::atexit(keep_all_counters) });
        let mut latest = lock(&OPEN.get()[nic.index()]);
        latest.kept_for_rules.take_if(|adapter| adapter.device.has_failed());
        if let Some(adapter) = latest.adapter.upgrade().filter(|it| it.user == geteuid()) {
            return Ok(adapter);
        }
        let mut config = config(nic)?;
        if latest.has_had_rules {
            config.rules = Rules::default();
        }
        let device = Device::open(&config).map_err(|error| explain(nic, &error, error.errno()))?;
        let adapter = Arc::new(Self {
            xrc_files: XrcFiles::default(),
            address_handles: Quota::new(device.limits().max_address_handles),
            device_memory: Quota::new(device.limits().device_memory_bytes),
            aliases: Quota::new(MAX_ALIASES),
            device,
            nic,
            manager: Mutex::default(),
            opened: Instant::now(),
            opened_at: AtomicU64::new(0),
            user: geteuid(),
        });
        latest.adapter = Arc::downgrade(&adapter);
        if !config.rules.is_empty() {
            (latest.kept_for_rules, latest.has_had_rules) = (Some(Arc::clone(&adapter)), true);
        }
        Ok(adapter)
    }

    pub fn manager(&self, others: &[Arc<Context>]) -> Result<ConnectionManager> {
        let mut kept = lock(&self.manager);
        if let Some((manager, _)) = &*kept {
            return Ok(manager.clone());
        }
        let devices = others.iter().map(|context| context.device().clone()).collect();
        let manager = ConnectionManager::open(self.device.clone(), devices)?;
        let others = others.iter().map(|context| Arc::clone(context.adapter())).collect();
        Ok(kept.insert((manager, others)).0.clone())
    }

    /// So that the port's counters in sysfs outlast this process.
    fn keep_counters(&self) {
        if let Some(store) =
            beside_this_library(VIEW_STORE).filter(|_| self.device.is_running_here())
        {
            let counters = PortCounters::new(&store, self.device.config().name());
            let _ = counters.and_then(|counters| counters.keep(self.device.slot()));
        }
    }

    /// The device's clock, which counts nanoseconds.
    pub fn clock_at(&self, time: Instant) -> u64 {
        time.duration_since(self.opened).as_nanos() as u64
    }

    /// The same moment always gives the same time, unless the wall clock has jumped forward.
    pub fn wall_clock_at(&self, time: Instant) -> u64 {
        const JUMP: u64 = 1_000_000;
        // In this order, a pause between the two readings cannot look like a jump.
        let wall_clock =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let measured = wall_clock.saturating_sub(self.clock_at(Instant::now()));
        let _ = self
            .opened_at
            .try_update(Relaxed, Relaxed, |kept| (measured > kept + JUMP).then_some(measured));
        self.opened_at.load(Relaxed) + self.clock_at(time)
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        self.keep_counters();
        if let Some((manager, _others)) = self.manager.get_mut().ok().and_then(Option::take) {
            manager.close();
        }
    }
}

extern "C" fn keep_all_counters() {
    let open = OPEN.existing().into_iter().flatten();
    for adapter in open.filter_map(|latest| latest.try_lock().ok()?.adapter.upgrade()) {
        softrdma_os::without_cancellation(|| adapter.keep_counters());
        // Another thread may have closed it meanwhile, and `exit` is no place to wait for its threads.
        std::mem::forget(adapter);
    }
}

/// For the view of sysfs, which is a library of its own. It opens no device.
#[unsafe(no_mangle)]
extern "C" fn softrdma_port_is_down(index: usize) -> bool {
    let adapter = OPEN.get().get(index).and_then(|latest| lock(latest).adapter.upgrade());
    adapter.is_some_and(|adapter| adapter.device.is_port_down())
}

fn config(nic: Nic) -> Result<Config> {
    let mut config = nic.config().map_err(|error| explain(nic, &error, libc::EINVAL))?;
    config.helper = HelperProgram::Path(
        beside_this_library(HELPER_FILE)
            .ok_or_else(|| Errno::NOT_FOUND.because("the library cannot find its own file"))?,
    );
    Ok(config)
}

/// Programs say only that the device did not open, and an errno cannot say what to change.
fn explain(nic: Nic, cause: &dyn Display, errno: c_int) -> Errno {
    tell_user(format_args!("cannot open {}: {cause}", nic.name()));
    Errno(errno).because(cause)
}
