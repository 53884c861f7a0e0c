//! Reads ahead in a target's disk, but not in its holes.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use softrdma_iser::{Completion, Disk, Request};

use super::{Piece, Source, chunk_length, hole};
use crate::iser::copy::DEPTH;

/// The id of the request for extents. A read's is its offset.
const EXTENTS: u64 = u64::MAX;

pub struct Reader {
    disk: Disk,
    unasked: Range<u64>,
    /// The end of each extent ahead, and whether it is a hole.
    extents: VecDeque<(u64, bool)>,
    is_asking: bool,
    /// The pieces that have been asked for and not taken, by offset, with those that have come.
    window: VecDeque<(u64, Option<Piece>)>,
}

impl Reader {
    pub fn new(disk: Disk) -> Self {
        let (unasked, extents, window) = (0..disk.info().size(), VecDeque::new(), VecDeque::new());
        Self { disk, unasked, extents, is_asking: false, window }
    }

    fn ask(&mut self) {
        while !self.unasked.is_empty() && !self.is_asking && self.window.len() < DEPTH {
            let Range { start, end } = self.unasked;
            while self.extents.pop_front_if(|(end, _)| *end <= start).is_some() {}
            let Some(&(extent_end, is_hole)) = self.extents.front() else {
                self.is_asking = true;
                return self.disk.submit(EXTENTS, Request::extents(start, end - start));
            };
            if let Some(length) = hole(&self.unasked, extent_end).filter(|_| is_hole) {
                self.window.push_back((start, Some(Piece::Hole(length))));
                self.unasked.start += length;
            } else {
                let length = chunk_length(&self.unasked);
                self.disk.submit(start, Request::read(start, length));
                self.window.push_back((start, None));
                self.unasked.start += length as u64;
            }
        }
    }

    fn collect(&mut self, mut timeout: Duration) -> Result<()> {
        self.ask();
        if let Some((_, Some(_))) = self.window.front() {
            timeout = Duration::ZERO;
        }
        while let Some(Completion { id, result, extents, .. }) =
            self.disk.complete(std::mem::take(&mut timeout))
        {
            let data = result?;
            if id == EXTENTS {
                let mut end = self.unasked.start;
                for extent in extents {
                    end += extent.length;
                    self.extents.push_back((end, extent.is_hole));
                }
                self.is_asking = false;
            } else if let Some((_, piece)) =
                self.window.iter_mut().find(|(offset, _)| *offset == id)
            {
                *piece = data.map(Piece::Data);
            }
        }
        Ok(())
    }
}

impl Source for Reader {
    fn size(&self) -> Option<u64> {
        Some(self.unasked.end)
    }

    fn has_ended(&self) -> bool {
        self.unasked.is_empty() && self.window.is_empty()
    }

    fn next(&mut self, timeout: Duration) -> Result<Option<Piece>> {
        self.collect(timeout)?;
        Ok(self.window.pop_front_if(|(_, piece)| piece.is_some()).and_then(|(_, piece)| piece))
    }

    fn idle(&mut self) -> Result<()> {
        self.collect(Duration::ZERO)
    }

    fn close(self: Box<Self>) {
        let _ = self.disk.close();
    }
}
