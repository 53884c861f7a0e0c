//! Listing the device, and the calls that need no context.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::{fs, ptr, slice};

use softrdma_device::{Config, DEVICE_NAME, Port};

use crate::entry::{Errno, null_or, output, value_or};
use crate::sys::*;

const CHARACTER_DEVICE: &str = "uverbs0";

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
