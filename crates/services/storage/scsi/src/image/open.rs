//! Opens and locks an image, and finds out what it can do.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};

use rustix::fs::{OFlags, fgetxattr, fstatfs, ioctl_blkpbszget, ioctl_blksszget, major, minor};
use rustix::io::Errno;
use uuid::Uuid;

use super::{
    Access, Format, FormatError, Image, Lock, LockError, RESERVATIONS, mark_raw, punch_hole,
};
use crate::{Properties, Storage};

const FILE_BLOCK_SIZE: u32 = 512;
const TMPFS_MAGIC: u32 = 0x0102_1994;
/// Serial numbers depend on this, so it never changes.
const IDENTITIES: Uuid = Uuid::from_u128(0x6f1d_52c7_08a3_4be9_9c41_d7e2_35b8_a60f);

#[derive(Debug, thiserror::Error)]
#[error("cannot serve {path:?}: {cause}")]
pub struct OpenError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
#[error("the device's own blocks have {0} bytes, and cannot be divided")]
pub struct BlockSizeError(u32);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("it is neither a file nor a block device")]
    WrongType,
    #[error("it is empty; give it a size, for example with `truncate -s 1G`")]
    Empty,
    #[error(transparent)]
    Locked(#[from] LockError),
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("it is mounted, or in use by another program")]
    Busy,
    #[error("it cannot be written ({0}); --read-only serves it as it is")]
    NotWritable(io::Error),
    #[error(transparent)]
    System(#[from] io::Error),
}

impl Image {
    /// Any number of read-only servers may share a file. One that writes must be alone.
    pub fn open(path: &Path, read_only: bool, format: Format) -> Result<Self, OpenError> {
        let open = || {
            // Opening a FIFO to look at it would hang.
            let image = match fs::metadata(path)?.file_type() {
                kind if kind.is_file() => Self::open_file(path, read_only, format)?,
                kind if kind.is_block_device() => Self::open_device(path, read_only)?,
                _ => return Err(Cause::WrongType),
            };
            if image.size()? == 0 {
                return Err(Cause::Empty);
            }
            if !read_only && !image.is_device {
                mark_raw(&image.file)?;
            }
            Ok(image)
        };
        open().map_err(|cause| OpenError { path: path.into(), cause })
    }

    /// `size` is a power of two. A device's blocks cannot be divided.
    pub fn with_block_size(mut self, size: u32) -> Result<Self, BlockSizeError> {
        let Properties { block_size, physical_block_size, .. } = &mut self.properties;
        if size < *block_size {
            return Err(BlockSizeError(*block_size));
        }
        (*block_size, *physical_block_size) = (size, size.max(*physical_block_size));
        Ok(self)
    }

    pub fn with_serial(mut self, serial: Option<String>) -> Self {
        self.properties.serial = serial;
        self
    }

    fn open_file(path: &Path, read_only: bool, format: Format) -> Result<Self, Cause> {
        let file = open(path, read_only, OFlags::empty())?;
        let lock = Lock::take(&file, if read_only { Access::Read } else { Access::Write })?;
        lock.check_name(path)?;
        format.check(&file, 0)?;
        let has_attributes =
            matches!(fgetxattr(&file, RESERVATIONS, &mut [0; 0]), Ok(_) | Err(Errno::NODATA));
        let attributes = (has_attributes && !read_only).then(|| File::open(path)).transpose()?;
        let size = file.metadata()?.len();
        let properties = Properties {
            name: format!("{path:?}"),
            identity: identity(&path.canonicalize()?),
            serial: None,
            rotational: is_rotational(file.metadata()?.dev()),
            block_size: FILE_BLOCK_SIZE,
            physical_block_size: FILE_BLOCK_SIZE,
            read_only,
            // A hole past the end changes no byte.
            thin: read_only || punch_hole(&file, size..size + 1).is_ok(),
            keeps_reservations: attributes.is_some(),
        };
        let in_memory = fstatfs(&file).is_ok_and(|system| system.f_type as u32 == TMPFS_MAGIC);
        Ok(Self { file, _lock: Some(lock), attributes, properties, is_device: false, in_memory })
    }

    fn open_device(path: &Path, read_only: bool) -> Result<Self, Cause> {
        // The kernel's own claim, which a mount also takes.
        let file = open(path, read_only, if read_only { OFlags::empty() } else { OFlags::EXCL })?;
        let _lock = (!read_only).then(|| Lock::take(&file, Access::Write)).transpose()?;
        let device = file.metadata()?.rdev();
        let is_set = |name| device_attribute(device, name).is_some_and(|value| value > 0);
        // Linux lets such a device be opened for writing, and fails each write.
        if !read_only && is_set("ro") {
            return Err(Cause::NotWritable(Errno::ROFS.into()));
        }
        let properties = Properties {
            name: format!("{path:?}"),
            // Links such as /dev/disk/by-id/* are stable, and what they lead to is not.
            identity: identity(&path::absolute(path)?),
            serial: None,
            rotational: is_rotational(device),
            block_size: ioctl_blksszget(&file).map_err(io::Error::from)?,
            physical_block_size: ioctl_blkpbszget(&file).map_err(io::Error::from)?,
            read_only,
            thin: is_set("queue/discard_max_bytes") && is_set("queue/write_zeroes_max_bytes"),
            keeps_reservations: false,
        };
        Ok(Self { file, _lock, attributes: None, properties, is_device: true, in_memory: false })
    }
}

fn open(path: &Path, read_only: bool, flags: OFlags) -> Result<File, Cause> {
    let opened = File::options()
        .read(true)
        .write(!read_only)
        .custom_flags(flags.bits().cast_signed())
        .open(path);
    opened.map_err(|error| match error.kind() {
        ErrorKind::ResourceBusy => Cause::Busy,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem if File::open(path).is_ok() => {
            Cause::NotWritable(error)
        }
        _ => error.into(),
    })
}

fn is_rotational(device: u64) -> bool {
    device_attribute(device, "queue/rotational") == Some(1)
}

/// A number from sysfs. A partition has the queue of its parent.
fn device_attribute(device: u64, name: &str) -> Option<u64> {
    let read = |place| {
        fs::read_to_string(format!(
            "/sys/dev/block/{}:{}/{place}/{name}",
            major(device),
            minor(device)
        ))
    };
    read(".").or_else(|_| read("..")).ok()?.trim().parse().ok()
}

/// Initiators take disks with one identity for paths to one disk, so the machine is part of it.
fn identity(path: &Path) -> u64 {
    let machine = ["/etc/machine-id", "/proc/sys/kernel/hostname"]
        .into_iter()
        .filter_map(|source| fs::read(source).ok())
        .find(|text| !text.trim_ascii().is_empty());
    identity_on(machine.unwrap_or_default().trim_ascii(), path)
}

fn identity_on(machine: &[u8], path: &Path) -> u64 {
    let name = [machine, path.as_os_str().as_bytes()].concat();
    let (high, low) = Uuid::new_v5(&IDENTITIES, &name).as_u64_pair();
    high ^ low
}

#[test]
fn identities_stay_the_same_in_every_version() {
    // Computed with Python's `uuid.uuid5`.
    assert_eq!(identity_on(b"machine", Path::new("/srv/disk.img")), 0x3b83_9fe3_2953_5b0b);
}
