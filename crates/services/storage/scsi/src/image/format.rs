//! Tells a raw disk from an image in another format, and from a compressed file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};

/// Marks a file as raw whatever it begins with, since initiators choose those bytes. It holds the
/// file's size, which they cannot change: a file that has shrunk has been made anew.
const MARK: &str = "user.softrdma.format";
const RAW: &str = "raw ";
const HEADER_LENGTH: usize = 512;

/// How to take the bytes of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// As raw, unless they look like something else.
    Probe,
    Raw,
}

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error(
        "it is in the {name} format, and not a raw disk. Convert it with `{converter}`, \
         or give --format raw to take its bytes as they are"
    )]
    Foreign { name: &'static str, converter: String },
    #[error(transparent)]
    System(#[from] io::Error),
}

enum Converter {
    /// With QEMU's name for the format.
    Qemu(&'static str),
    /// The program has the format's name.
    Decompressor,
}

/// A format's name, its converter, and an offset with the bytes that it has there.
const SIGNATURES: [(&str, Converter, usize, &[u8]); 16] = {
    use Converter::*;
    [
        ("qcow", Qemu("qcow"), 0, b"QFI\xfb\0\0\0\x01"),
        ("qcow2", Qemu("qcow2"), 0, b"QFI\xfb"),
        ("QED", Qemu("qed"), 0, b"QED\0"),
        ("VMDK", Qemu("vmdk"), 0, b"KDMV"),
        ("VMDK", Qemu("vmdk"), 0, b"COWD"),
        ("VMDK", Qemu("vmdk"), 0, b"# Disk DescriptorFile"),
        ("VHDX", Qemu("vhdx"), 0, b"vhdxfile"),
        ("VHD", Qemu("vpc"), 0, b"conectix"),
        ("VDI", Qemu("vdi"), 64, b"\x7f\x10\xda\xbe"),
        ("Parallels", Qemu("parallels"), 0, b"WithoutFreeSpace"),
        ("Parallels", Qemu("parallels"), 0, b"WithouFreSpacExt"),
        ("xz", Decompressor, 0, b"\xfd7zXZ\0"),
        ("gzip", Decompressor, 0, b"\x1f\x8b\x08"),
        ("zstd", Decompressor, 0, b"\x28\xb5\x2f\xfd"),
        // pzstd begins with a skippable frame.
        ("zstd", Decompressor, 0, b"\x50\x2a\x4d\x18"),
        ("bzip2", Decompressor, 4, b"1AY&SY"),
    ]
};

impl Format {
    /// Refuses a file whose bytes from `start` are in another format. A block device is always raw.
    pub fn check(self, file: &File, start: u64) -> Result<(), FormatError> {
        let metadata = file.metadata()?;
        let is_marked = marked_size(file).is_some_and(|size| size <= metadata.len());
        if self == Self::Raw || !metadata.is_file() || is_marked {
            return Ok(());
        }
        let mut header = [0; HEADER_LENGTH];
        let length = metadata.len().saturating_sub(start).min(HEADER_LENGTH as u64);
        let header = &mut header[..length as usize];
        file.read_exact_at(header, start)?;
        self.check_start(header)
    }

    /// The same for a stream that begins with `header`.
    pub fn check_start(self, header: &[u8]) -> Result<(), FormatError> {
        let found = SIGNATURES.iter().find(|(.., offset, signature)| {
            header.get(*offset..).is_some_and(|rest| rest.starts_with(signature))
        });
        let Some((name, converter, ..)) = found.filter(|_| self == Self::Probe) else {
            return Ok(());
        };
        let converter = match converter {
            Converter::Qemu(format) => format!("qemu-img convert -f {format} -O raw FILE raw.img"),
            Converter::Decompressor => format!("{name} -dc FILE > raw.img"),
        };
        Err(FormatError::Foreign { name, converter })
    }
}

fn marked_size(file: &File) -> Option<u64> {
    let mut value = [0; 32];
    let length = fgetxattr(file, MARK, &mut value).ok()?;
    str::from_utf8(&value[..length]).ok()?.strip_prefix(RAW)?.parse().ok()
}

/// Marks the file on stable storage, if its file system allows.
pub fn mark_raw(file: &File) -> io::Result<()> {
    let size = file.metadata()?.len();
    let mark = || fsetxattr(file, MARK, format!("{RAW}{size}").as_bytes(), XattrFlags::empty());
    if marked_size(file) != Some(size) && mark().is_ok() { file.sync_all() } else { Ok(()) }
}
