//! The same things as FUSE has them and as 9P does.

use std::io;

use fuser::{Errno, FileAttr, FileType, INodeNo, TimeOrNow};
use softrdma_ninep::session::{bad_reply, from_system_time, to_system_time};
use softrdma_ninep_protocol::{
    Attributes, ChangeMask, Changes, Entry, LockKind, OpenFlags, QidKind, Time,
};

/// Programs size their reads and writes by it.
const BLOCK_SIZE: u32 = 256 << 10;
/// A `d_type` is the type in a mode, shifted down by this.
const TYPE_SHIFT: u32 = 12;

pub fn errno(error: &io::Error) -> Errno {
    match error.raw_os_error() {
        // The kernel would never send such a request again.
        Some(libc::ENOSYS) => Errno::EOPNOTSUPP,
        number => number.map_or(Errno::EIO, Errno::from_i32),
    }
}

pub fn file_type(mode: u32) -> Option<FileType> {
    Some(match mode & libc::S_IFMT {
        libc::S_IFREG => FileType::RegularFile,
        libc::S_IFDIR => FileType::Directory,
        libc::S_IFLNK => FileType::Symlink,
        libc::S_IFIFO => FileType::NamedPipe,
        libc::S_IFSOCK => FileType::Socket,
        libc::S_IFCHR => FileType::CharDevice,
        libc::S_IFBLK => FileType::BlockDevice,
        _ => return None,
    })
}

pub fn entry_type(entry: &Entry) -> FileType {
    file_type(u32::from(entry.kind) << TYPE_SHIFT).unwrap_or(match entry.qid.kind {
        kind if kind.contains(QidKind::DIRECTORY) => FileType::Directory,
        kind if kind.contains(QidKind::SYMLINK) => FileType::Symlink,
        _ => FileType::RegularFile,
    })
}

pub fn attributes(inode: INodeNo, attributes: &Attributes) -> io::Result<FileAttr> {
    Ok(FileAttr {
        ino: inode,
        size: attributes.size,
        blocks: attributes.blocks,
        atime: to_system_time(attributes.accessed),
        mtime: to_system_time(attributes.modified),
        ctime: to_system_time(attributes.changed),
        crtime: to_system_time(attributes.born),
        kind: file_type(attributes.mode).ok_or_else(|| bad_reply("a file has no known type"))?,
        perm: (attributes.mode & !libc::S_IFMT) as u16,
        nlink: attributes.links.try_into().unwrap_or(u32::MAX),
        uid: attributes.uid,
        gid: attributes.gid,
        // Both encodings agree for every device that Linux can have.
        rdev: attributes.device as u32,
        blksize: BLOCK_SIZE,
        flags: 0,
    })
}

pub fn changes(
    [mode, uid, gid]: [Option<u32>; 3],
    size: Option<u64>,
    [accessed, modified]: [Option<TimeOrNow>; 2],
) -> Changes {
    let given = |time: Option<TimeOrNow>| match time? {
        TimeOrNow::SpecificTime(time) => Some(from_system_time(time)),
        TimeOrNow::Now => None::<Time>,
    };
    let present = [
        (ChangeMask::MODE, mode.is_some()),
        (ChangeMask::UID, uid.is_some()),
        (ChangeMask::GID, gid.is_some()),
        (ChangeMask::SIZE, size.is_some()),
        (ChangeMask::ACCESSED, accessed.is_some()),
        (ChangeMask::MODIFIED, modified.is_some()),
        (ChangeMask::ACCESSED_GIVEN, given(accessed).is_some()),
        (ChangeMask::MODIFIED_GIVEN, given(modified).is_some()),
    ];
    Changes {
        valid: present.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).collect(),
        mode: mode.unwrap_or(0) & !libc::S_IFMT,
        uid: uid.unwrap_or(0),
        gid: gid.unwrap_or(0),
        size: size.unwrap_or(0),
        accessed: given(accessed).unwrap_or_default(),
        modified: given(modified).unwrap_or_default(),
    }
}

/// `O_DIRECT` is about this machine's cache, and stays here.
pub fn open_flags(flags: i32) -> OpenFlags {
    let passed = [
        (libc::O_WRONLY, OpenFlags::WRITE_ONLY),
        (libc::O_RDWR, OpenFlags::READ_WRITE),
        (libc::O_EXCL, OpenFlags::EXCLUSIVE),
        (libc::O_TRUNC, OpenFlags::TRUNCATE),
        (libc::O_APPEND, OpenFlags::APPEND),
        (libc::O_DSYNC, OpenFlags::DATA_SYNC),
        (libc::O_SYNC, OpenFlags::SYNC),
    ];
    passed.into_iter().filter(|(ours, _)| flags & ours == *ours).map(|(_, flag)| flag).collect()
}

pub fn lock_kind(kind: i32) -> LockKind {
    match kind {
        libc::F_RDLCK => LockKind::Read,
        libc::F_WRLCK => LockKind::Write,
        _ => LockKind::Unlock,
    }
}

pub fn lock_type(kind: LockKind) -> i32 {
    match kind {
        LockKind::Read => libc::F_RDLCK,
        LockKind::Write => libc::F_WRLCK,
        LockKind::Unlock => libc::F_UNLCK,
    }
}
