//! Reporting and changing a file's mode, owner, size and times.

use rustix::fs::{
    self, AtFlags, FileType, Gid, OFlags, StatxFlags, StatxTimestamp, Timespec, Timestamps, Uid,
};
use rustix::io::Errno;
use softrdma_ninep_protocol::{
    AttributeMask, Attributes, ChangeMask, Changes, Fid, FileSystem, NO_ID, Time,
};

use super::Files;
use super::open::OpenFile;
use super::tree::permissions;
use crate::Result;
use crate::export::Node;

const NANOSECONDS: u64 = 1_000_000_000;

impl Files {
    pub(super) fn attributes(&self, node: &Node) -> Result<Attributes> {
        let status = node.status()?;
        let (qid, generation) = self.export.qids.with_generation(node, &status);
        let time =
            |time: StatxTimestamp| Time { seconds: time.tv_sec, nanoseconds: time.tv_nsec.into() };
        let mut valid = AttributeMask::BASIC;
        valid.set(AttributeMask::BORN, status.stx_mask & StatxFlags::BTIME.bits() != 0);
        valid.set(AttributeMask::GENERATION, generation.is_some());
        Ok(Attributes {
            valid,
            qid,
            mode: status.stx_mode.into(),
            uid: status.stx_uid,
            gid: status.stx_gid,
            links: status.stx_nlink.into(),
            device: fs::makedev(status.stx_rdev_major, status.stx_rdev_minor),
            size: status.stx_size,
            block_size: status.stx_blksize.into(),
            blocks: status.stx_blocks,
            accessed: time(status.stx_atime),
            modified: time(status.stx_mtime),
            changed: time(status.stx_ctime),
            born: time(status.stx_btime),
            generation: generation.unwrap_or(0).into(),
            ..Attributes::default()
        })
    }

    pub(super) fn file_system(&self, fid: Fid) -> Result<FileSystem> {
        let handle = self.fids.get(fid)?;
        let figures = fs::fstatfs(&handle.node.value)?;
        Ok(FileSystem {
            kind: figures.f_type as u32,
            block_size: figures.f_frsize as u32,
            blocks: figures.f_blocks,
            free_blocks: figures.f_bfree,
            available_blocks: figures.f_bavail,
            files: figures.f_files,
            free_files: figures.f_ffree,
            id: handle.node.id.device,
            name_length: figures.f_namelen as u32,
        })
    }

    /// Whatever we would refuse is refused before anything changes.
    pub(super) fn change(
        &self,
        node: &Node,
        file: Option<&OpenFile>,
        changes: &Changes,
    ) -> Result<()> {
        let policy = &self.export.policy;
        let has = |mask| changes.valid.intersects(mask);
        let times = times(changes)?;
        let mode = has(ChangeMask::MODE).then(|| permissions(changes.mode));
        let id = |mask, id| Some(id).filter(|&id| has(mask) && id != NO_ID);
        let user = id(ChangeMask::UID, changes.uid).map(Uid::from_raw);
        let group = id(ChangeMask::GID, changes.gid).map(Gid::from_raw);
        // A `chown` that changes nothing is the way to touch the change time alone.
        let changes_owner =
            user.is_some() || group.is_some() || changes.valid == ChangeMask::CHANGED;
        match mode {
            Some(_) if node.kind == FileType::Symlink => return Err(Errno::OPNOTSUPP),
            Some(mode) => policy.check_mode(node.kind, mode)?,
            None if changes_owner => policy.check_access(node)?,
            None => {}
        }

        if has(ChangeMask::SIZE) {
            self.truncate(node, file, changes.size)?;
        }
        // This clears the set-id bits, so it comes before the mode.
        if changes_owner {
            fs::chownat(node, "", user, group, AtFlags::EMPTY_PATH)?;
        }
        if let Some(mode) = mode {
            fs::chmod(node.path(), mode)?;
        }
        times.map_or(Ok(()), |times| fs::utimensat(fs::CWD, node.path(), &times, AtFlags::empty()))
    }

    fn truncate(&self, node: &Node, file: Option<&OpenFile>, size: u64) -> Result<()> {
        match node.kind {
            FileType::RegularFile => self.export.policy.disarm(node)?,
            FileType::Directory => return Err(Errno::ISDIR),
            _ => return Err(Errno::INVAL),
        }
        // An open file may be changed whatever its mode says now.
        match file.filter(|file| file.is_writable()) {
            Some(file) => fs::ftruncate(file, size),
            None => fs::ftruncate(node.open(OFlags::WRONLY)?, size),
        }
    }
}

fn times(changes: &Changes) -> Result<Option<Timestamps>> {
    let mut valid = changes.valid;
    // Truncating sets this time anyway, and setting it alone is allowed only to the file's owner.
    if valid.contains(ChangeMask::SIZE) && !valid.contains(ChangeMask::MODIFIED_GIVEN) {
        valid -= ChangeMask::MODIFIED;
    }
    let choose = |wanted, given, Time { seconds, nanoseconds }| match () {
        () if !valid.contains(wanted) => Ok(Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT }),
        () if !valid.contains(given) => Ok(Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW }),
        () if nanoseconds >= NANOSECONDS => Err(Errno::INVAL),
        () => Ok(Timespec { tv_sec: seconds, tv_nsec: nanoseconds as _ }),
    };
    let times = Timestamps {
        last_access: choose(ChangeMask::ACCESSED, ChangeMask::ACCESSED_GIVEN, changes.accessed)?,
        last_modification: choose(
            ChangeMask::MODIFIED,
            ChangeMask::MODIFIED_GIVEN,
            changes.modified,
        )?,
    };
    Ok(valid.intersects(ChangeMask::ACCESSED | ChangeMask::MODIFIED).then_some(times))
}
