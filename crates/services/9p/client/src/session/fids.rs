//! Which fids are taken, and when each is clunked.

use std::collections::VecDeque;

use slab::Slab;
use softrdma_ninep_protocol::{Fid, Request};

/// What a request does with fids.
#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    uses: [Option<Fid>; 2],
    makes: Option<Fid>,
    ends: Option<Fid>,
}

impl Claim {
    pub fn of(request: &Request) -> Self {
        use Request::*;
        let both = |first, second| Self { uses: [Some(first), Some(second)], ..Self::default() };
        let one = |fid| Self { uses: [Some(fid), None], ..Self::default() };
        match *request {
            Attach { fid, .. } => Self { makes: Some(fid), ..one(fid) },
            Walk { fid, new_fid, .. } | XattrWalk { fid, new_fid, .. } => {
                Self { makes: Some(new_fid), ..both(fid, new_fid) }
            }
            Clunk { fid } | Remove { fid } => Self { ends: Some(fid), ..one(fid) },
            Rename { fid, directory, .. }
            | Link { fid, directory, .. }
            | RenameAt { old_directory: fid, directory, .. } => both(fid, directory),
            _ => Self { uses: [request.fid(), None], ..Self::default() },
        }
    }
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    NeverSent,
    Flushed,
    Refused,
    Done,
}

struct Entry {
    users: usize,
    may_exist: bool,
}

/// A fid lives while a handle or an unsettled request uses it. So a cancelled write that the server
/// has yet to carry out cannot meet another file under the same number.
#[derive(Default)]
pub struct Fids {
    entries: Slab<Entry>,
    /// Nothing uses them, and the server may have them.
    pub to_clunk: VecDeque<Fid>,
}

impl Fids {
    /// A new number, with one user.
    pub fn take(&mut self) -> Fid {
        Fid(self.entries.insert(Entry { users: 1, may_exist: false }) as u32)
    }

    pub fn share(&mut self, fid: Fid) {
        self.entry(fid).users += 1;
    }

    pub fn release(&mut self, fid: Fid) {
        self.entry(fid).users -= 1;
        match self.entry(fid) {
            Entry { users: 0, may_exist: true } => self.to_clunk.push_back(fid),
            Entry { users: 0, .. } => drop(self.entries.remove(fid.0 as usize)),
            _ => {}
        }
    }

    pub fn begin(&mut self, claim: Claim) {
        claim.uses.into_iter().flatten().for_each(|fid| self.share(fid));
    }

    pub fn settle(&mut self, claim: Claim, outcome: Outcome) {
        // A needless clunk only draws an error, and diod keeps the fid of a walk that stops short.
        if let (Some(fid), Outcome::Done | Outcome::Flushed) = (claim.makes, outcome) {
            self.entry(fid).may_exist = true;
        }
        if let (Some(fid), Outcome::Done | Outcome::Refused) = (claim.ends, outcome) {
            self.entry(fid).may_exist = false;
        }
        claim.uses.into_iter().flatten().for_each(|fid| self.release(fid));
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    fn entry(&mut self, fid: Fid) -> &mut Entry {
        &mut self.entries[fid.0 as usize]
    }
}
