//! Reaches another process's memory by mapping the file behind it.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::ptr;

use libc::pid_t;
use rustix::fs::{self, Mode, OFlags};

use super::copy::Direction;
use super::mr_table::Backing;
use crate::SharedBytes;
use crate::local::mapping::{Mapping, WRITABLE};

/// Mapping a file keeps its pages in being, so only the most recent views stay.
const MAX_VIEWS: usize = 64;
/// A file may be longer than the address space. Views of it start and end at multiples of this.
const VIEW_STEP: u64 = 64 << 20;
/// Making a view costs far more than a request on the ring. So when requests visit more places
/// than there are views, only one in this many misses gets one.
const MISSES_PER_VIEW: usize = 64;

struct View {
    inode: u64,
    offsets: Range<u64>,
    /// `None` remembers a file that could not be mapped. It may end before `offsets` does.
    mapping: Option<Mapping>,
}

/// Views of a peer's files, the latest first.
pub(super) struct Files {
    /// This process needs no view of its own file, and must have none: whoever gives the file's
    /// pages back would take it for a mapping of the program's, and make it private.
    are_own: bool,
    views: VecDeque<View>,
    /// Grows with each new view, and shrinks with each request.
    debt: usize,
}

impl Files {
    pub fn new(process: pid_t) -> Self {
        Self {
            are_own: process.cast_unsigned() == std::process::id(),
            views: VecDeque::new(),
            debt: 0,
        }
    }

    /// Copies to or from all of `backing`. False if that cannot be reached.
    ///
    /// # Safety
    /// For [`Direction::FromPeer`], `pieces` must be valid for writing.
    #[inline]
    pub unsafe fn copy<'a>(
        &mut self,
        (process, backing): (pid_t, Backing),
        direction: Direction,
        pieces: impl Iterator<Item = SharedBytes<'a>>,
    ) -> bool {
        let Some(start) = self.locate(process, backing) else { return false };
        let mut done = 0;
        for piece in pieces {
            let (piece, _) = piece.split(backing.length as usize - done);
            // SAFETY: the range was just found in a mapping or in a region of this process, and
            // the piece cut to fit it.
            unsafe {
                let there = start.add(done);
                match direction {
                    Direction::ToPeer => piece.copy_tail_last(there),
                    Direction::FromPeer => SharedBytes::new(there, piece.len())
                        .copy_to_pointer(piece.as_ptr().cast_mut()),
                }
            }
            done += piece.len();
        }
        true
    }

    #[inline]
    pub fn locate(&mut self, process: pid_t, backing: Backing) -> Option<*mut u8> {
        let wanted = backing.offset..backing.offset.checked_add(backing.length)?;
        let shows = |View { inode, offsets, .. }: &View| {
            *inode == backing.inode && offsets.start <= wanted.start && wanted.end <= offsets.end
        };
        self.debt = self.debt.saturating_sub(1);
        let view = match self.views.iter().position(shows) {
            Some(index) => &self.views[index],
            None if self.are_own => {
                return Some(ptr::with_exposed_provenance_mut(backing.address as usize));
            }
            None => self.add_view(process, backing, &wanted)?,
        };
        let mapping = view.mapping.as_ref()?;
        (wanted.end - view.offsets.start <= mapping.len() as u64)
            .then(|| mapping.start().wrapping_add((wanted.start - view.offsets.start) as usize))
    }

    #[cold]
    fn add_view(&mut self, process: pid_t, backing: Backing, wanted: &Range<u64>) -> Option<&View> {
        if self.debt >= MAX_VIEWS * MISSES_PER_VIEW {
            return None;
        }
        self.debt += MISSES_PER_VIEW;
        let offsets =
            wanted.start / VIEW_STEP * VIEW_STEP..wanted.end.checked_next_multiple_of(VIEW_STEP)?;
        let mapping = map(process, backing, &offsets).ok();
        self.views.truncate(MAX_VIEWS - 1);
        self.views.push_front(View { inode: backing.inode, offsets, mapping });
        self.views.front()
    }
}

/// Unlike tracing, Yama allows this between the processes of one user.
fn map(process: pid_t, backing: Backing, offsets: &Range<u64>) -> io::Result<Mapping> {
    let path = format!("/proc/{process}/fd/{}", backing.descriptor);
    // Look before opening: the number may name anything by now.
    let is_it = |status: &fs::Stat| status.st_ino == backing.inode;
    if is_it(&fs::stat(&path)?) {
        let file = fs::open(
            &path,
            OFlags::RDWR | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY,
            Mode::empty(),
        )?;
        let status = fs::fstat(&file)?;
        if is_it(&status) {
            let length =
                offsets.end.min(status.st_size.cast_unsigned()).saturating_sub(offsets.start);
            return Mapping::of_part(file, offsets.start, length as usize, WRITABLE);
        }
    }
    Err(io::ErrorKind::NotFound.into())
}
