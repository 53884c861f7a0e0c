//! The receiving end of a lane with no socket, whose file a fuzzer writes.

use std::fs::File;
use std::io;

use softrdma_transport::Brief;
use softrdma_wire::Route;

use super::label::{self, Delivery};
use super::ring::{Consumer, Producer};
use crate::SharedBytes;

pub struct BareLane {
    pub file: File,
    pub salt: u64,
    pub route: Route,
    ring: Consumer,
}

impl BareLane {
    pub fn new(route: Route) -> io::Result<Self> {
        let (_, file, salt) = Producer::new()?;
        Ok(Self { ring: Consumer::new(&file, salt)?, file: file.into(), salt, route })
    }

    /// Where the file is mapped. The claim is on its first page.
    pub fn address(&self) -> usize {
        std::ptr::from_ref(self.ring.claim()).addr() & !0xfff
    }

    pub fn has_frame(&self) -> bool {
        self.ring.has_frame()
    }

    /// False if the frame is corrupt.
    pub fn receive(&mut self, mut deliver: impl FnMut(Delivery<'_>)) -> bool {
        self.ring.pop(|frame| label::read(frame, &mut self.route, &mut deliver)).is_ok()
    }

    /// False if the frame is left for [`Self::receive`].
    pub fn receive_brief(
        &mut self,
        take: impl FnOnce(&Route, Brief, SharedBytes<'_>) -> bool,
    ) -> bool {
        self.ring.pop_words(|words, payload| {
            label::read_brief(words).is_some_and(|brief| take(&self.route, brief, payload))
        })
    }
}
