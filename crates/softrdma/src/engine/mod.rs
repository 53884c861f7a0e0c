//! The state of an endpoint, behind one lock. Queue pairs and channels differ only in who posts
//! receives and in how finished work is handed over.
//!
//! No thread belongs to it: whoever calls polls for everybody, and wakes those whose turn has come.

mod admission;
mod connection;
mod permits;
mod places;
mod polling;
mod receives;
mod sends;
mod split;
mod state;
mod waiting;

use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::epoll;
use softrdma_os::lock;

#[cfg(feature = "tokio")]
pub use self::permits::Turn;
pub use self::sends::Owner;
pub use self::state::State;
pub use self::waiting::{Guard, Interest, Signal, WaiterId};
use crate::backend::{Driver, Shape};
use crate::{Device, Error, QueueOptions, Result};

pub struct Engine {
    pub device: Device,
    pub shape: Shape,
    pub number: u32,
    #[cfg(feature = "tokio")]
    pub reactor: crate::asynchronous::Reactor,
    /// Those of the queues in `state`, for sleeping without the lock.
    descriptors: [RawFd; 2],
    driver: Option<Driver>,
    state: Mutex<State>,
}

impl Engine {
    pub fn driver(&self) -> Option<&Driver> {
        self.driver.as_ref()
    }

    /// `local` is the address of a datagram endpoint, and a channel `is_fed`.
    pub fn new(
        device: &Device,
        options: &QueueOptions,
        local: Option<IpAddr>,
        is_fed: bool,
    ) -> Result<Self> {
        let shape = options.shape(device, local, is_fed)?;
        let queues = Arc::clone(device.adapter()).create_queues(&shape)?;
        Ok(Self {
            device: device.clone(),
            shape,
            number: queues.number().get(),
            #[cfg(feature = "tokio")]
            reactor: Default::default(),
            descriptors: queues.descriptors().map(|descriptor| descriptor.as_raw_fd()),
            driver: queues.driver(),
            state: Mutex::new(State::new(device.clone(), shape, queues)),
        })
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_> {
        Guard::new(lock(&self.state))
    }

    /// Polls once if need be. Returns locked if `interest` is met.
    #[inline]
    pub fn check(&self, interest: Interest) -> Option<Guard<'_>> {
        let mut state = self.lock();
        state.try_meet(interest).then_some(state)
    }

    /// As [`Self::check`], for a call that the program may repeat instead of waiting.
    #[inline]
    pub fn poll(&self, interest: Interest) -> Option<Guard<'_>> {
        if let Some(Driver { device, cq, .. }) = &self.driver {
            device.offer_core(*cq);
        }
        self.check(interest)
    }

    /// Returns, locked, when `interest` is met.
    #[inline]
    pub fn until(&self, interest: Interest, timeout: Option<Duration>) -> Result<Guard<'_>> {
        let (state, is_met) = self.wait(self.lock(), interest, timeout);
        if is_met { Ok(state) } else { Err(Error::TIMED_OUT) }
    }

    /// Returns, locked, with a permit taken.
    #[inline(always)]
    pub fn admit(&self, timeout: Option<Duration>) -> Result<Guard<'_>> {
        let mut state = self.lock();
        if !state.sends.permits.is_free() {
            std::hint::cold_path();
            let turn = state.sends.permits.join_line();
            let is_met;
            (state, is_met) = self.wait(state, Interest::Permit(turn), timeout);
            state.leave_line(turn);
            if !is_met {
                return Err(Error::TIMED_OUT);
            }
        }
        state.take_permit()?;
        Ok(state)
    }

    pub fn is_finished(&self, descriptor: usize) -> bool {
        self.check(Interest::Finished(descriptor)).is_some()
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        // SAFETY: the queues keep them open, and `self` keeps the queues.
        self.descriptors.map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) })
    }

    /// One descriptor that is readable when one of the queues' is, or `also`.
    pub fn combined_descriptor(&self, also: Option<BorrowedFd<'_>>) -> Result<OwnedFd> {
        let failed = Error::failed_to("make a descriptor to wait on");
        let set = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(&failed)?;
        for member in self.descriptors().into_iter().chain(also) {
            let data = epoll::EventData::new_u64(0);
            epoll::add(&set, member, data, epoll::EventFlags::IN).map_err(&failed)?;
        }
        Ok(set)
    }
}
