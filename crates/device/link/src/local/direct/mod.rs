//! The direct path: an initiator carries out a plain read or write by itself, with one copy.
//!
//! A responder that sleeps must be woken for the ring's second copy, and one that spins on its
//! memory has no core for it. So it publishes what it would allow, and the initiator applies the
//! same rules. Whatever is not plainly allowed takes the ring, and the responder's verdict.

mod cancellation;
mod copy;
mod files;
mod hazard_pointer;
mod liveness_futex;
mod mr_table;
mod psn_update;

use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use libc::pid_t;
use softrdma_transport::{Access, OneSided};

pub(super) use self::cancellation::Cancellation;
use self::copy::{Direction, remote_parts, through_kernel};
use self::files::Files;
pub(super) use self::hazard_pointer::HazardPointer;
pub use self::hazard_pointer::Revoked;
pub use self::liveness_futex::LivenessFutex;
pub use self::mr_table::Backing;
pub(super) use self::mr_table::MrEntry;
use self::mr_table::MrTable;
pub use self::mr_table::Publisher;
pub use self::psn_update::PsnUpdate;
use crate::SharedBytes;

/// A longer copy would hold the device's lock for too long.
const MAX_COPY: u32 = 4 << 20;
/// So many kernel copies with no pause between them are a stream. The ring is then faster, since
/// it keeps two cores busy, and worth waking the responder for.
const COPIES_IN_A_STREAM: u32 = 4;

/// The initiator's means of reaching one process.
pub(super) struct Reach {
    mr_table: MrTable,
    process: pid_t,
    files: Files,
    is_kernel_willing: bool,
    /// A kernel copy that starts before this follows the last without a pause.
    stream_until: Option<Instant>,
    stream: u32,
}

/// What [`Reach::copy`] needs of its ring.
pub(super) struct Surroundings<'a> {
    pub hazard_pointer: &'a HazardPointer,
    pub responder_sleeps: bool,
}

impl Reach {
    pub fn new(mr_table: impl AsFd, process: pid_t) -> io::Result<Self> {
        Ok(Self {
            mr_table: MrTable::of_peer(mr_table)?,
            process,
            files: Files::new(process),
            is_kernel_willing: true,
            stream_until: None,
            stream: 0,
        })
    }

    /// A quick look, which saves finding the local memory of a request that will take the ring.
    #[inline]
    pub fn is_worth_trying(&mut self, request: &OneSided, responder_sleeps: bool) -> bool {
        let Some(mr_entry) = self.mr_table.mr_entry(request.remote.key) else { return false };
        request.length <= MAX_COPY
            && (mr_entry.backing.is_some() || self.wants_kernel_copy(responder_sleeps))
    }

    /// Whether `request` would be one `memcpy` just now.
    #[inline]
    pub fn is_mapped(&mut self, request: &OneSided) -> bool {
        let Some((_, Some(backing))) = self.admit(request) else { return false };
        request.length <= MAX_COPY && self.files.locate(self.process, backing).is_some()
    }

    #[inline]
    fn wants_kernel_copy(&mut self, responder_sleeps: bool) -> bool {
        let is_stream = self.stream >= COPIES_IN_A_STREAM;
        if is_stream {
            self.stream = 0;
        }
        self.is_kernel_willing && responder_sleeps && !is_stream
    }

    /// False if the request must take the ring. Part of it may have been copied by then, which is
    /// harmless: a retry repeats packets too.
    ///
    /// # Safety
    /// For a read, `pieces` must be valid for writing.
    #[inline]
    pub unsafe fn copy<'a>(
        &mut self,
        request: &OneSided,
        pieces: impl Iterator<Item = SharedBytes<'a>> + Clone,
        ring: Surroundings<'_>,
    ) -> bool {
        if !liveness_futex::beats(self.mr_table.liveness_futex()) {
            return false;
        }
        let direction = if request.access == Access::REMOTE_READ {
            Direction::FromPeer
        } else {
            Direction::ToPeer
        };
        let (qpn, key, length) = (request.responder, request.remote.key, request.length as usize);
        let is_backed = self.mr_table.is_backed(key);
        let through_mapping = || {
            let Some((_, Some(backing))) = self.admit(request) else { return false };
            // SAFETY: for a read, `pieces` are valid for writing.
            unsafe { self.files.copy((self.process, backing), direction, pieces.clone()) }
        };
        if is_backed && ring.hazard_pointer.hold(qpn, key, through_mapping) {
            return true;
        }
        let admitted = self.wants_kernel_copy(ring.responder_sleeps).then(|| self.admit(request));
        let Some((address, _)) = admitted.flatten() else { return false };
        ring.hazard_pointer.hold_for_kernel(
            qpn,
            key,
            remote_parts(address, length, direction),
            |remote| {
                self.admit(request).is_some_and(|(again, _)| again == address) && {
                    let start = Instant::now();
                    // SAFETY: for a read, `pieces` are valid for writing.
                    self.note_kernel_copy(start, unsafe {
                        through_kernel((self.process, remote, length), direction, pieces)
                    })
                }
            },
        )
    }

    /// Where the request's first byte is, if the responder would carry it out.
    #[inline]
    fn admit(&self, request: &OneSided) -> Option<(u64, Option<Backing>)> {
        let MrEntry { region, backing } = self.mr_table.mr_entry(request.remote.key)?;
        let address = self.mr_table.offer(request.responder)?.admit(request, &region)?;
        Some((address, backing.and_then(|backing| backing.part(address, request.length.into()))))
    }

    fn note_kernel_copy(&mut self, start: Instant, outcome: io::Result<()>) -> bool {
        let end = Instant::now();
        let follows =
            self.stream_until.replace(end + (end - start) / 2).is_some_and(|until| start < until);
        self.stream = if follows { self.stream + 1 } else { 0 };
        // Yama and seccomp refuse for good. Other errors concern one range.
        if let Err(error) = &outcome {
            self.is_kernel_willing =
                !matches!(error.raw_os_error(), Some(libc::EPERM | libc::EACCES | libc::ENOSYS));
        }
        outcome.is_ok()
    }
}
