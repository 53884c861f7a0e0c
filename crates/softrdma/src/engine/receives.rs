//! The receive side: what is posted, and what has arrived.

use std::mem;
use std::net::IpAddr;

use softrdma_device::Sge;
use softrdma_device::wire::{GRH_LENGTH, Route, Trailer};

use super::line::Line;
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

/// What makes a message, and is quicker to move.
pub struct Unread {
    data: Buffer,
    details: Details,
}

impl Unread {
    #[inline(always)]
    pub fn into_message(self, shape: &Shape) -> Message {
        let (Self { mut data, details }, header) = (self, shape.header_length());
        let arrival = arrival(details, Some(&data), header);
        if header > 0 {
            data = data.split_off(header);
        }
        data.truncate(arrival.length);
        Message { data, arrival }
    }
}

pub struct Receives {
    /// A channel's messages.
    pub inbox: Line<Unread>,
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

    /// Posts checked buffers. Even if this fails, they stay until [`Self::abandon`].
    #[inline(always)]
    pub fn post(&mut self, queues: &mut dyn Queues, id: u64, buffers: BufferList) -> Quick {
        let (index, receive) = self.receives.occupy();
        receive.buffers.fill_empty(buffers);
        (receive.id, receive.is_posted) = (id, true);
        self.posted += 1;
        let id = index as u64 | RECEIVE_FLAG;
        // SAFETY: the buffers are this device's, and stay here until the request completes or is
        // abandoned.
        unsafe {
            if let [only] = &receive.buffers[..]
                && only.size() > 0
            {
                // A channel's spare is already out of the way of its replies.
                return match self.posted > 1 && !self.shape.is_fed {
                    true => queues.post_further_receive(id, &only.sge()),
                    false => queues.post_plain_receive(id, &only.sge()),
                };
            }
            self.sges.clear();
            self.sges.extend(receive.buffers.sges());
            queues.post_receive(id, &self.sges)
        }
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

    /// The spare is the next message's replacement, posted before that comes.
    #[inline(always)]
    pub fn lacks_spare(&self) -> bool {
        self.shape.is_fed && self.posted < self.shape.receive_slots && self.inbox.is_empty()
    }

    pub fn post_spare(&mut self, queues: &mut dyn Queues, device: &Device) -> Quick {
        self.fill(self.shape.receive_slots, queues, device)
    }

    fn fill(&mut self, wanted: usize, queues: &mut dyn Queues, device: &Device) -> Quick {
        let excess = self.inbox.len().saturating_sub(self.shape.unread);
        while self.posted + excess < wanted {
            let length = self.shape.receive_length;
            let buffer = match self.supply.take(length) {
                Some(buffer) => buffer,
                None => self.supply.renew(device.allocate_dirty(length)?),
            };
            self.post(queues, 0, buffer.into())?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn complete(&mut self, done: &Done, out: &mut Line<Ready>) {
        let index = (done.id & !RECEIVE_FLAG) as usize;
        let Some(receive) = self.receives.get_mut(index).filter(|it| it.is_posted) else { return };
        receive.is_posted = false;
        self.posted -= 1;
        if !self.shape.is_fed {
            receive.outcome = done.outcome;
            return out.push_back(Ready::Receive(index as u32));
        }
        if let (Some(data), Ok(details)) = (self.receives.vacate(index).buffers.pop(), done.outcome)
        {
            self.inbox.push_back(Unread { data, details });
        }
    }

    /// The completion of a queue pair's receive.
    #[inline(always)]
    pub fn hand_over(&mut self, index: usize) -> Completion {
        let header = self.shape.header_length();
        let Receive { id, buffers, outcome, .. } = self.receives.vacate(index);
        let arrival = outcome.ok().map(|details| arrival(details, buffers.first(), header));
        Completion { id: *id, status: outcome.map(drop), buffers: mem::take(buffers), arrival }
    }

    /// As [`Sends::abandon`](super::sends::Sends::abandon).
    pub fn abandon(&mut self, is_destroyed: bool, out: &mut Line<Ready>) {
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
