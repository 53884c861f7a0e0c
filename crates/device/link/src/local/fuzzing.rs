//! The readers of a peer's shared memory, with no socket, whose files a fuzzer writes.

use std::fs::File;
use std::io;

pub use softrdma_os::sealed_file;
use softrdma_transport::OneSided;
use softrdma_wire::Route;

use super::direct::{Reach, Surroundings};
use super::frame_header::{self, Delivery};
use super::ring::{Consumer, Producer};
use crate::SharedBytes;

pub struct BareRing {
    pub file: File,
    pub salt: u64,
    pub route: Route,
    ring: Consumer,
}

impl BareRing {
    pub fn new(route: Route) -> io::Result<Self> {
        let (_, file, salt) = Producer::new()?;
        Ok(Self { ring: Consumer::new(&file, salt)?, file: file.into(), salt, route })
    }

    /// Where the file is mapped. The hazard pointer is on its first page.
    pub fn address(&self) -> usize {
        std::ptr::from_ref(self.ring.hazard_pointer()).addr() & !0xfff
    }

    pub fn has_frame(&self) -> bool {
        self.ring.has_frame()
    }

    /// False if the frame is corrupt.
    pub fn receive(&mut self, mut deliver: impl FnMut(Delivery<'_>)) -> bool {
        self.ring.pop(|frame| frame_header::read(frame, &mut self.route, &mut deliver)).is_ok()
    }
}

/// An initiator on the direct path. It takes the responder to be awake, so it makes no copy through
/// the kernel, which a fuzzer could aim at any address.
pub struct BareInitiator {
    reach: Reach,
    ring: Producer,
}

impl BareInitiator {
    pub fn new(mr_table: &File, responder: libc::pid_t) -> io::Result<Self> {
        Ok(Self { reach: Reach::new(mr_table, responder)?, ring: Producer::new()?.0 })
    }

    pub fn is_mapped(&mut self, request: &OneSided) -> bool {
        self.reach.is_mapped(request)
    }

    /// False if the request would take the ring. `local` is used in pieces of `piece_length`.
    pub fn copy(&mut self, request: &OneSided, local: &mut [u8], piece_length: usize) -> bool {
        // SAFETY: each piece is part of `local`, which is borrowed for writing until we return.
        let share = |piece: &mut [u8]| unsafe { SharedBytes::new(piece.as_mut_ptr(), piece.len()) };
        let pieces: Vec<_> = local.chunks_mut(piece_length).map(share).collect();
        let ring =
            Surroundings { hazard_pointer: self.ring.hazard_pointer(), responder_sleeps: false };
        self.reach.is_worth_trying(request, ring.responder_sleeps)
            // SAFETY: each piece is part of `local`, which is borrowed for writing.
            && unsafe { self.reach.copy(request, pieces.into_iter(), ring) }
    }
}
