//! Finding the device, and the one instance of it that a process has.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fmt::Display;
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::Instant;
use std::{fs, io, ptr, slice};

use softrdma_device::{Config, DEVICE_NAME, Device, HelperProgram, Port, Rules};
use softrdma_os::{PerProcess, lock};

use super::quota::Quota;
use super::xrc::XrcFiles;
use crate::entry::{Errno, Result, null_or, output, value_or};
use crate::sys::*;

const HELPER_FILE: &str = "softrdma-helper";
const MOST_ALIASES: u32 = 1 << 16;
const CHARACTER_DEVICE: &str = "uverbs0";

/// What the contexts of a process share. The device closes with the last of them, unless it was
/// opened with fault rules.
pub struct Adapter {
    pub device: Device,
    pub(super) xrc_files: XrcFiles,
    pub(super) address_handles: Quota,
    /// Thread and parent domains, and each opening of an XRC domain or of its queue pairs.
    pub(super) aliases: Quota,
    opened: Instant,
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
        if let Some(adapter) = latest.adapter.upgrade() {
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
            aliases: Quota::new(MOST_ALIASES),
            device,
            opened: Instant::now(),
        });
        latest.adapter = Arc::downgrade(&adapter);
        if !config.rules.is_empty() {
            (latest.kept_for_rules, latest.has_had_rules) = (Some(Arc::clone(&adapter)), true);
        }
        Ok(adapter)
    }

    /// The device's clock, which counts nanoseconds.
    pub fn clock_at(&self, time: Instant) -> u64 {
        time.duration_since(self.opened).as_nanos() as u64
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
    let library = library_path().ok_or(Errno::NOT_FOUND)?;
    config.helper = HelperProgram::Path(library.with_file_name(HELPER_FILE));
    Ok(config)
}

/// Programs say only that the device did not open, and an errno cannot say what to change.
fn explain(cause: &dyn Display, errno: c_int) -> Errno {
    let line = format!("softrdma: cannot open {DEVICE_NAME}: {cause}\n");
    // Not through `Stderr`, whose lock a forked child may have inherited.
    if let Ok(descriptor) = io::stderr().as_fd().try_clone_to_owned() {
        let _ = fs::File::from(descriptor).write_all(line.as_bytes());
    }
    Errno(errno)
}

fn library_path() -> Option<PathBuf> {
    let mut found = MaybeUninit::uninit();
    // SAFETY: when `dladdr` succeeds, it fills `found`, with a name that lasts as the library does.
    unsafe {
        (libc::dladdr(library_path as *const c_void, found.as_mut_ptr()) != 0)
            .then(|| path(found.assume_init().dli_fname).to_owned())
    }
}

/// # Safety
/// `text` is a C string that lasts for `'a`.
unsafe fn path<'a>(text: *const c_char) -> &'a Path {
    // SAFETY: the caller's promise.
    Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()))
}

/// A C string in an array, cut short if need be.
pub(super) fn c_text<const N: usize>(text: &str) -> [c_char; N] {
    let mut array = [0; N];
    for (place, byte) in array[..N - 1].iter_mut().zip(text.bytes()) {
        *place = byte as c_char;
    }
    array
}

#[repr(C)]
struct ListedDevice {
    c: ibv_device,
    /// Vendors' libraries look here for their own operations, to tell whether a device is theirs.
    driver: [usize; 16],
}

pub(super) fn listed_device() -> *mut ibv_device {
    static DEVICE: LazyLock<ListedDevice> = LazyLock::new(|| ListedDevice {
        c: ibv_device {
            node_type: IBV_NODE_CA,
            transport_type: IBV_TRANSPORT_IB,
            name: c_text(DEVICE_NAME),
            dev_name: c_text(CHARACTER_DEVICE),
            dev_path: c_text(&format!("/sys/class/infiniband_verbs/{CHARACTER_DEVICE}")),
            ibdev_path: c_text(&format!("/sys/class/infiniband/{DEVICE_NAME}")),
            ..Default::default()
        },
        driver: [0; 16],
    });
    ptr::from_ref(&*DEVICE).cast_mut().cast()
}

type DeviceList = [*mut ibv_device; 2];

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
    null_or(|| {
        // SAFETY: the caller's promise. The count is optional.
        let _ = unsafe { output(count, 1) };
        Ok(Box::<DeviceList>::into_raw(Box::new([listed_device(), ptr::null_mut()])).cast())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_free_device_list(list: *mut *mut ibv_device) {
    if !list.is_null() {
        // SAFETY: it came from `ibv_get_device_list`.
        drop(unsafe { Box::from_raw(list.cast::<DeviceList>()) });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe { device.as_ref() }.map_or(ptr::null(), |device| device.name.as_ptr())
}

/// In network byte order, or 0 if the device could not be opened.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_guid(_: *mut ibv_device) -> u64 {
    value_or(0, || {
        let config = Config::from_env().map_err(|_| Errno::INVALID)?;
        Ok(u64::from_ne_bytes(Port::discover(&config)?.guid()))
    })
}

/// The index is the kernel's, and the kernel does not know this device.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_index(_: *mut ibv_device) -> c_int {
    -1
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Gives the length of the text, which loses its last newline.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_read_sysfs_file(
    directory: *const c_char,
    file: *const c_char,
    buffer: *mut u8,
    size: usize,
) -> c_int {
    value_or(-1, || {
        Errno::INVALID.unless(!directory.is_null() && !file.is_null() && !buffer.is_null())?;
        // SAFETY: the caller gives two strings and a buffer of `size` bytes; none is null.
        let (directory, file, buffer) =
            unsafe { (path(directory), path(file), slice::from_raw_parts_mut(buffer, size)) };
        let length = fs::File::open(directory.join(file))?.read(buffer)?;
        let length = length - usize::from(buffer[..length].ends_with(b"\n"));
        *buffer.get_mut(length).ok_or(Errno(libc::EOVERFLOW))? = 0;
        Ok(length.try_into()?)
    })
}

// No page is pinned, so `fork` needs no preparation.

#[unsafe(no_mangle)]
pub extern "C" fn ibv_is_fork_initialized() -> c_int {
    IBV_FORK_UNNEEDED
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_fork_init() -> c_int {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_dontfork_range(_: *mut c_void, _: usize) -> c_int {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_dofork_range(_: *mut c_void, _: usize) -> c_int {
    0
}
