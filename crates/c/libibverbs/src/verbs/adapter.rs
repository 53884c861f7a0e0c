//! The one instance of the device that a process has.

use std::ffi::c_int;
use std::fmt::Display;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use rustix::process::{Uid, geteuid};
use softrdma_device::cm::ConnectionManager;
use softrdma_device::{Config, DEVICE_NAME, Device, HelperProgram, Rules};
use softrdma_os::{PerProcess, beside_this_library, lock, tell_user};

use super::quota::Quota;
use super::xrc::XrcFiles;
use crate::entry::{Errno, Result};

const HELPER_FILE: &str = "softrdma-helper";
const MAX_ALIASES: u32 = 1 << 16;

/// What the contexts of a process share. The device closes with the last of them, unless it was
/// opened with fault rules.
pub struct Adapter {
    pub device: Device,
    pub(super) xrc_files: XrcFiles,
    pub(super) address_handles: Quota,
    /// Thread and parent domains, and each opening of an XRC domain or of its queue pairs.
    pub(super) aliases: Quota,
    manager: Mutex<Option<ConnectionManager>>,
    opened: Instant,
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

static OPEN: PerProcess<Mutex<Latest>> = PerProcess::new();

impl Adapter {
    pub fn open() -> Result<Arc<Self>> {
        let mut latest = lock(OPEN.get());
        latest.kept_for_rules.take_if(|adapter| adapter.device.has_failed());
        if let Some(adapter) = latest.adapter.upgrade().filter(|it| it.user == geteuid()) {
            return Ok(adapter);
        }
        let mut config = config()?;
        if latest.has_had_rules {
            config.rules = Rules::default();
        }
        let device = Device::open(&config).map_err(|error| explain(&error, error.errno()))?;
        let adapter = Arc::new(Self {
            xrc_files: XrcFiles::default(),
            address_handles: Quota::new(device.limits().max_address_handles),
            aliases: Quota::new(MAX_ALIASES),
            device,
            manager: Mutex::default(),
            opened: Instant::now(),
            user: geteuid(),
        });
        latest.adapter = Arc::downgrade(&adapter);
        if !config.rules.is_empty() {
            (latest.kept_for_rules, latest.has_had_rules) = (Some(Arc::clone(&adapter)), true);
        }
        Ok(adapter)
    }

    pub fn manager(&self) -> Result<ConnectionManager> {
        let mut manager = lock(&self.manager);
        let open =
            manager.clone().map_or_else(|| ConnectionManager::open(self.device.clone()), Ok)?;
        Ok(manager.insert(open).clone())
    }

    /// The device's clock, which counts nanoseconds.
    pub fn clock_at(&self, time: Instant) -> u64 {
        time.duration_since(self.opened).as_nanos() as u64
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        self.manager
            .get_mut()
            .ok()
            .and_then(Option::take)
            .into_iter()
            .for_each(ConnectionManager::close);
    }
}

/// For the view of sysfs, which is a library of its own. It opens no device.
#[unsafe(no_mangle)]
extern "C" fn softrdma_port_is_down() -> bool {
    let adapter = lock(OPEN.get()).adapter.upgrade();
    adapter.is_some_and(|adapter| adapter.device.is_port_down())
}

fn config() -> Result<Config> {
    let mut config = Config::from_env().map_err(|error| explain(&error, libc::EINVAL))?;
    config.helper = HelperProgram::Path(beside_this_library(HELPER_FILE).ok_or(Errno::NOT_FOUND)?);
    Ok(config)
}

/// Programs say only that the device did not open, and an errno cannot say what to change.
fn explain(cause: &dyn Display, errno: c_int) -> Errno {
    tell_user(format_args!("cannot open {DEVICE_NAME}: {cause}"));
    Errno(errno)
}
