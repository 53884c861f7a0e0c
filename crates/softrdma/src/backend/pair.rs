//! The queues of either back end. The calls that each message makes go to it by a `match`, so that
//! they can be inlined, and all others through [`Queues`].

use std::hint::cold_path;
use std::ops::{Deref, DerefMut};

use softrdma_device::wire::Trailer;
use softrdma_device::{Operation, SendFlags, Sge, Skim};

use super::{Details, Done, Objects, POLL_BATCH, Queues, Quick, Request, built_in, system};

pub enum Pair {
    BuiltIn(built_in::Pair),
    System(Box<system::Pair>),
}

impl Pair {
    /// Appends up to `most` completions, and never more than [`POLL_BATCH`]. Says whether
    /// [`Queues::next_event`] is worth a call.
    #[inline(always)]
    pub fn poll(&mut self, most: usize, into: &mut Vec<Done>) -> Quick<bool> {
        let most = most.min(POLL_BATCH);
        match self {
            Self::BuiltIn(pair) => pair.poll(most, into),
            Self::System(pair) => pair.poll(most, into),
        }
    }

    /// Offers `take` the id and details of a success or two. The device is locked, so it must not
    /// end a window, nor drop the last piece of a buffer, which may end a registration.
    #[inline(always)]
    pub fn skim(&mut self, take: impl FnMut(u64, Details) -> bool) -> Skim {
        match self {
            Self::BuiltIn(pair) => pair.skim(take),
            Self::System(_) => {
                cold_path();
                Skim::NOT_TRIED
            }
        }
    }

    /// A signalled send on a connection, with the constants folded.
    ///
    /// # Safety
    /// As for [`Queues::post_sends`].
    #[inline(never)]
    pub unsafe fn post_plain(&mut self, id: u64, sge: Sge) -> Quick {
        let (operation, flags) = (Operation::Send(Trailer::None), SendFlags::SIGNALLED);
        let request = || Request { id, operation, flags, sges: 0..1, objects: Objects::None };
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::BuiltIn(pair) => pair.post_sends(&[request()], &[sge]),
                Self::System(pair) => pair.post_sends(&[request()], &[sge]),
            }
        }
    }

    /// A receive of one buffer, as for [`Self::post_plain`].
    ///
    /// # Safety
    /// As for [`Queues::post_sends`].
    #[inline(never)]
    pub unsafe fn post_plain_receive(&mut self, id: u64, sge: Sge) -> Quick {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::BuiltIn(pair) => pair.post_receive(id, &[sge]),
                Self::System(pair) => pair.post_receive(id, &[sge]),
            }
        }
    }

    /// As [`Self::post_plain_receive`], for a queue that has room, and other receives to be flushed
    /// if it has failed.
    ///
    /// # Safety
    /// As for [`Queues::post_sends`].
    #[inline(always)]
    pub unsafe fn post_further_receive(&mut self, id: u64, sge: Sge) -> Quick {
        // SAFETY: the caller's promise.
        unsafe {
            if let Self::BuiltIn(pair) = self
                && pair.put_in_tray(id, sge)
            {
                return Ok(());
            }
            cold_path();
            self.post_plain_receive(id, sge)
        }
    }
}

impl Deref for Pair {
    type Target = dyn Queues;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::BuiltIn(pair) => pair,
            Self::System(pair) => &**pair,
        }
    }
}

impl DerefMut for Pair {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::BuiltIn(pair) => pair,
            Self::System(pair) => &mut **pair,
        }
    }
}
