//! Listing the devices, and the calls that need no context.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::{fs, ptr, slice};

use softrdma_device::{Config, ConfigError, MAX_NICS, Port};

use crate::entry::{Errno, NULL, Result, null_or, output, value_or};
use crate::sys::*;

/// # Safety
/// `text` is a C string that lasts for `'a`.
unsafe fn path<'a>(text: *const c_char) -> &'a Path {
    // SAFETY: `text` is a C string.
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
    name: String,
}

/// Bad options show when a device is opened.
static LISTED: LazyLock<Vec<ListedDevice>> = LazyLock::new(|| {
    let config = Config::from_env().unwrap_or_default();
    let list = |(index, name): (usize, &str)| ListedDevice {
        c: ibv_device {
            node_type: IBV_NODE_CA,
            transport_type: IBV_TRANSPORT_IB,
            name: c_text(name),
            dev_name: c_text(&format!("uverbs{index}")),
            dev_path: c_text(&format!("/sys/class/infiniband_verbs/uverbs{index}")),
            ibdev_path: c_text(&format!("/sys/class/infiniband/{name}")),
            ..Default::default()
        },
        driver: [0; 16],
        name: name.into(),
    };
    config.names().into_iter().enumerate().map(list).collect()
});

/// One of the listed devices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Nic(usize);

impl Nic {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..LISTED.len()).map(Self)
    }

    pub fn of(device: &softrdma_device::Device) -> Self {
        Self(device.config().index)
    }

    pub(super) fn from_c(device: *mut ibv_device) -> Result<Self> {
        Self::all()
            .find(|nic| nic.as_c() == device)
            .ok_or_else(|| Errno::INVALID.because("the device is not from ibv_get_device_list"))
    }

    pub(super) fn as_c(self) -> *mut ibv_device {
        ptr::from_ref(&LISTED[self.0]).cast_mut().cast()
    }

    pub fn index(self) -> usize {
        self.0
    }

    pub(super) fn name(self) -> &'static str {
        &LISTED[self.0].name
    }

    pub(super) fn config(self) -> std::result::Result<Config, ConfigError> {
        Ok(Config { index: self.0, ..Config::from_env()? })
    }
}

type DeviceList = [*mut ibv_device; MAX_NICS + 1];

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
    null_or(|| {
        // SAFETY: the count is null, or the caller's to be written.
        let _ = unsafe { output(count, LISTED.len().try_into()?) };
        let mut nics = Nic::all();
        let list: DeviceList =
            std::array::from_fn(|_| nics.next().map_or(ptr::null_mut(), Nic::as_c));
        Ok(Box::into_raw(Box::new(list)).cast())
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
    // SAFETY: `device` is null or from our list.
    unsafe { device.as_ref() }.map_or(ptr::null(), |device| device.name.as_ptr())
}

/// In network byte order, or 0 if the device could not be opened.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_guid(device: *mut ibv_device) -> u64 {
    value_or(0, || {
        let config = Nic::from_c(device)?
            .config()
            .map_err(|_| Errno::INVALID.because("a device option is not valid"))?;
        Ok(u64::from_ne_bytes(Port::discover(&config)?.guid()))
    })
}

/// As `rdma dev` shows it.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_index(device: *mut ibv_device) -> c_int {
    value_or(-1, || Ok(Nic::from_c(device)?.0.try_into()?))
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
        Errno::INVALID
            .unless(!directory.is_null() && !file.is_null() && !buffer.is_null(), NULL)?;
        // SAFETY: the caller gives two strings and a buffer of `size` bytes; none is null.
        let (directory, file, buffer) =
            unsafe { (path(directory), path(file), slice::from_raw_parts_mut(buffer, size)) };
        let length = fs::File::open(directory.join(file))?.read(buffer)?;
        let length = length - usize::from(buffer[..length].ends_with(b"\n"));
        *buffer.get_mut(length).ok_or_else(|| {
            Errno(libc::EOVERFLOW).because("the file is longer than the buffer")
        })? = 0;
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
