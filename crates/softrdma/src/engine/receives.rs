//! The receive side: what is posted, and what has arrived.

use std::collections::VecDeque;
use std::mem;
use std::net::IpAddr;

use softrdma_device::Sge;
use softrdma_device::wire::{GRH_LENGTH, Route, Trailer};

use super::places::{Places, Ready};
use crate::backend::{Details, Done, Queues, Quick, Shape};
use crate::memory::Supply;
use crate::{Arrival, Buffer, BufferList, Completion, DatagramAddress, Device, Message, Status};

/// Tells a receive's id from a send's.
pub const RECEIVE_FLAG: u64 = 1 << 63;

struct Receive {
    /// The program's own.
    id: u64,
    buffers: BufferList,
    is_posted: bool,
    outcome: Result<Details, Status>,
}

impl Default for Receive {
    fn default() -> Self {
        Self { id: 0, buffers: BufferList::new(), is_posted: false, outcome: Err(Status::Flushed) }
    }
}

pub struct Receives {
    /// A channel's messages.
    pub inbox: VecDeque<Message>,
    shape: Shape,
    /// A request's id is its index here.
    receives: Places<Receive>,
    posted: usize,
    sges: Vec<Sge>,
    supply: Supply,
}

impl Receives {
    pub fn new(shape: Shape) -> Self {
        let (inbox, receives, sges) = Default::default();
        Self { inbox, shape, receives, posted: 0, sges, supply: Supply::default() }
    }

    #[inline]
    pub fn posted(&self) -> usize {
        self.posted
    }

    /// Takes and posts checked buffers. Even if this fails, they stay until [`Self::abandon`].
    pub fn post(&mut self, queues: &mut dyn Queues, id: u64, buffers: &mut BufferList) -> Quick {
        self.sges.clear();
        self.sges.extend(buffers.sges());
        let id = self.keep(id, buffers);
        // SAFETY: the buffers are this device's, and stay here until the request completes or is
        // abandoned.
        unsafe { queues.post_receive(id, &self.sges) }
    }

    /// Gives the request's id.
    #[inline(always)]
    fn keep(&mut self, id: u64, buffers: &mut BufferList) -> u64 {
        let (index, receive) = self.receives.occupy();
        mem::swap(&mut receive.buffers, buffers);
        (receive.id, receive.is_posted) = (id, true);
        self.posted += 1;
        index as u64 | RECEIVE_FLAG
    }

    /// Brings a channel's receives back to their number, whatever used them up. Only messages that
    /// the program leaves unread can hold this back, so that a peer cannot fill the memory.
    #[inline(always)]
    pub fn refill(&mut self, queues: &mut dyn Queues, device: &Device) -> Quick {
        let wanted = self.shape.receive_depth;
        if self.shape.is_fed && self.posted < wanted {
            self.fill(wanted, queues, device)
        } else {
            Ok(())
        }
    }

    fn fill(&mut self, wanted: usize, queues: &mut dyn Queues, device: &Device) -> Quick {
        let excess = self.inbox.len().saturating_sub(self.shape.unread);
        while self.posted + excess < wanted {
            let length = self.shape.receive_length;
            let buffer = match self.supply.take(length) {
                Some(buffer) => buffer,
                None => self.supply.renew(device.allocate_dirty(length)?),
            };
            let sge = buffer.sge();
            let id = self.keep(0, &mut buffer.into());
            // SAFETY: the buffer is this device's, and stays here until the request completes or is
            // abandoned.
            unsafe { queues.post_receive(id, &[sge]) }?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn complete(&mut self, done: &Done, out: &mut VecDeque<Ready>) {
        let Some(index) = self.unpost(done.id) else { return };
        match done.outcome {
            outcome if !self.shape.is_fed => {
                self.receives[index].outcome = outcome;
                out.push_back(Ready::Receive(index as u32));
            }
            Ok(details) => {
                let message = self.message(index, details, self.shape.header_length());
                self.inbox.extend(message);
            }
            Err(_) => drop(self.receives.vacate(index).buffers.pop()),
        }
    }

    /// The completion of a queue pair's receive, after [`Self::complete`].
    #[inline]
    pub fn hand_over(&mut self, index: usize) -> Completion {
        self.completion(index, self.receives[index].outcome, self.shape.header_length())
    }

    /// Gives the receive's place, if it was posted.
    #[inline(always)]
    fn unpost(&mut self, id: u64) -> Option<usize> {
        let index = (id & !RECEIVE_FLAG) as usize;
        self.receives.get_mut(index).filter(|it| it.is_posted)?.is_posted = false;
        self.posted -= 1;
        Some(index)
    }

    #[inline(always)]
    fn completion(
        &mut self,
        index: usize,
        outcome: Result<Details, Status>,
        header: usize,
    ) -> Completion {
        let Receive { id, buffers, .. } = self.receives.vacate(index);
        let arrival = match outcome {
            Ok(details) => Some(arrival(details, buffers.first(), header)),
            Err(_) => None,
        };
        Completion { id: *id, status: outcome.map(drop), buffers: mem::take(buffers), arrival }
    }

    #[inline(always)]
    fn message(&mut self, index: usize, details: Details, header: usize) -> Option<Message> {
        let mut data = self.receives.vacate(index).buffers.pop()?;
        let arrival = arrival(details, Some(&data), header);
        if header > 0 {
            data = data.split_off(header);
        }
        data.truncate(arrival.length);
        Some(Message { data, arrival })
    }

    /// As [`Sends::abandon`](super::sends::Sends::abandon).
    pub fn abandon(&mut self, is_destroyed: bool, out: &mut VecDeque<Ready>) {
        for index in 0..self.receives.len() {
            let receive = &mut self.receives[index];
            if receive.is_posted && !is_destroyed {
                receive.buffers.leak();
            }
            self.complete(
                &Done { id: index as u64 | RECEIVE_FLAG, outcome: Err(Status::Flushed) },
                out,
            );
        }
    }
}

#[inline(always)]
fn arrival(details: Details, first: Option<&Buffer>, header: usize) -> Arrival {
    let length = (details.length as usize).saturating_sub(header);
    let (immediate, invalidated) = match details.trailer {
        Trailer::None => (None, None),
        Trailer::Immediate(immediate) => (Some(u32::from_be_bytes(immediate.0)), None),
        Trailer::Invalidate(key) => (None, Some(key.0)),
    };
    let route = first.filter(|_| header > 0).and_then(|first| first.first_chunk());
    let ends = route.map(ends_in);
    Arrival {
        length: if details.is_write { 0 } else { length },
        immediate,
        written: details.is_write.then_some(length),
        invalidated,
        source: ends.map(|[from, _]| DatagramAddress::new(from, details.source.get())),
        is_multicast: ends.is_some_and(|[_, to]| to.is_multicast()),
    }
}

/// The source and the destination. Between queue pairs of one host, Linux's rxe leaves the IPv4
/// header without its checksum.
#[inline(never)]
fn ends_in(header: &[u8; GRH_LENGTH]) -> [IpAddr; 2] {
    let [.., a, b, c, d, e, f, g, h] = *header;
    let checked = Route::from_grh(header).map(|route| [route.source.ip(), route.destination.ip()]);
    checked.unwrap_or([[a, b, c, d].into(), [e, f, g, h].into()])
}
