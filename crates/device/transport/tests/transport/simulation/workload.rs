//! One direction's requests, and the model: what each does if they are carried out one by one.

use std::ops::Range;

use rand::rngs::StdRng;
use rand::{Rng, RngCore};
use softrdma_transport::*;
use softrdma_wire::{AtomicOperation, GRH_LENGTH, Immediate, Key, RemoteAddress, Trailer};

use super::scenario::{Mistake, pick};
use crate::support::{Arena, Node, Plan, READ_WRITE, extent, overlap};

const MAX_REQUESTS: usize = 48;
const MAX_MESSAGE: u32 = 20_000;

/// Never changes. Sends and writes take their data from here.
const SOURCE: Range<u64> = 0x100..0x8000;
/// The peer reads and writes here. It is small, so that requests overlap and their order shows.
pub const TARGET: Range<u64> = 0x8100..0xe000;
/// Receives, reads and atomics each get bytes of their own here.
const LANDING: Range<u64> = 0xe100..0x20_0000;

pub fn random_memory(random: &mut StdRng) -> Arena {
    let mut bytes = vec![0; LANDING.end as usize];
    random.fill_bytes(&mut bytes[..LANDING.start as usize]);
    Arena::new(bytes)
}

/// One end's keys, and how much of its landing area is given out.
pub struct Layout {
    source: Key,
    target: Key,
    landing: Key,
    /// For the target area, in another domain.
    foreign: Key,
    /// One for the end's own binds, and one that its peer invalidates.
    windows: [Key; 2],
    free: u64,
}

impl Layout {
    pub fn new(node: &mut Node) -> Self {
        let domain = node.resources.create_domain();
        let foreign = Region { domain, ..node.region(TARGET, READ_WRITE) };
        let mut window = || node.resources.create_window(node.domain, WindowKind::QueuePair);
        Self {
            windows: [window().unwrap(), window().unwrap()],
            source: node.register(SOURCE, Access::empty()),
            target: node.register(TARGET, READ_WRITE),
            landing: node.register(LANDING, Access::LOCAL_WRITE),
            foreign: node.resources.register(foreign).unwrap(),
            free: LANDING.start,
        }
    }

    fn gather_list(&self, length: u32, random: &mut StdRng) -> Vec<Sge> {
        let pieces = pieces(length, random).into_iter();
        let sge = |length| Sge { address: place(SOURCE, length, random), length, key: self.source };
        pieces.map(sge).collect()
    }

    fn scatter_list(&mut self, length: u32, random: &mut StdRng) -> Vec<Sge> {
        let sge = |length| {
            let address = self.free + 3;
            self.free = extent(address, length).end;
            Sge { address, length, key: self.landing }
        };
        pieces(length, random).into_iter().map(sge).collect()
    }
}

/// Up to four lengths that add up to `length`. Some may be zero.
fn pieces(length: u32, random: &mut StdRng) -> Vec<u32> {
    let count = random.random_range(u32::from(length > 0)..=4);
    let mut left = length;
    let piece = |index| {
        let piece = if index == count { left } else { random.random_range(0..=left) };
        left -= piece;
        piece
    };
    (1..=count).map(piece).collect()
}

fn place(area: Range<u64>, length: u32, random: &mut StdRng) -> u64 {
    let last = area.end - u64::from(length);
    let anywhere = random.random_range(area.start..=last);
    pick(random, &[area.start, last, anywhere, anywhere])
}

pub struct Request {
    pub operation: Operation,
    pub flags: SendFlags,
    pub list: Vec<Sge>,
    pub is_inline: bool,
    /// What it carries, or what it must bring back.
    pub bytes: Vec<u8>,
    /// The peer's receive, if it uses one.
    pub receive: Option<Vec<Sge>>,
    pub mistake: Option<Mistake>,
    /// How many of the model's changes have happened once it is done.
    pub changes: usize,
}

impl Request {
    pub fn fetches(&self) -> bool {
        matches!(self.operation, Operation::Read { .. } | Operation::Atomic { .. })
    }

    pub fn trailer(&self) -> Trailer {
        match self.operation {
            Operation::Send(trailer) => trailer,
            Operation::Write { immediate: Some(data), .. } => Trailer::Immediate(data),
            _ => Trailer::None,
        }
    }
}

pub struct Workload {
    pub requests: Vec<Request>,
    /// The peer's memory, as far as writes and atomics change it.
    pub model: Arena,
}

pub struct Generator<'a> {
    pub plan: Plan,
    pub memory: &'a Arena,
    pub own: &'a mut Layout,
    pub peer: &'a mut Layout,
    pub random: &'a mut StdRng,
}

impl Generator<'_> {
    pub fn generate(mut self, peer_memory: &Arena, mistake: Option<Mistake>) -> Workload {
        let mut model = Arena::new(peer_memory.read(0, TARGET.end as u32).to_vec());
        let count = self.random.random_range(1..=MAX_REQUESTS);
        let mistaken = self.random.random_range(0..count);
        let (mut requests, mut unfenced_reads) = (Vec::new(), Vec::new());
        let (mut unsignalled, mut is_bound) = (0, false);
        for index in 0..count {
            let mut request = match mistake.filter(|_| index == mistaken) {
                Some(mistake) => self.mistaken(mistake),
                None => self.valid(index, &model, &mut is_bound),
            };
            // A read's own list is judged when its answer comes, and later requests may have left by then.
            if index == mistaken + 1
                && mistake.is_some()
                && requests.last().is_some_and(Request::fetches)
            {
                request.flags |= SendFlags::FENCE;
            }
            if request.mistake.is_none() {
                carry_out(&mut request, &mut model, &mut unfenced_reads);
            }
            request.changes = model.journal.len();
            unsignalled += 1;
            if unsignalled == self.plan.capacities.send_requests || index + 1 == count {
                request.flags |= SendFlags::SIGNALLED;
            }
            if request.flags.contains(SendFlags::SIGNALLED) {
                unsignalled = 0;
            }
            requests.push(request);
        }
        Workload { requests, model }
    }

    fn longest(&self) -> u32 {
        if self.plan.kind == QpKind::Ud { self.plan.mtu.bytes() } else { MAX_MESSAGE }
    }

    fn length(&mut self) -> u32 {
        let edge = self.plan.mtu.bytes() * self.random.random_range(1..4);
        let [short, long] = [600, self.longest()].map(|most| self.random.random_range(1..=most));
        pick(self.random, &[0, short, short, long, edge - 1, edge, edge + 1]).min(self.longest())
    }

    fn remote(&mut self, length: u32) -> RemoteAddress {
        match length {
            0 => RemoteAddress::default(),
            _ => {
                RemoteAddress { address: place(TARGET, length, self.random), key: self.peer.target }
            }
        }
    }

    fn word(&mut self) -> RemoteAddress {
        let address = TARGET.start + 8 * self.random.random_range(0..3);
        RemoteAddress { address, key: self.peer.target }
    }

    fn valid(&mut self, index: usize, model: &Arena, is_bound: &mut bool) -> Request {
        let choices = match self.plan.kind {
            QpKind::Ud => 2,
            QpKind::Uc => 4,
            _ => 11,
        };
        let immediate = Immediate((index as u32).to_be_bytes());
        let (length, at, value) = (self.length(), self.word(), self.random.random());
        let remote = self.remote(length);
        let compare = pick(self.random, &[model.word(at.address), 0]);
        let atomic = |operation| (Operation::Atomic { at, operation }, 8);
        let (operation, length) = match self.random.random_range(0..choices) {
            0 => (Operation::Send(Trailer::None), length),
            1 => (Operation::Send(Trailer::Immediate(immediate)), length),
            2 => (Operation::Write { to: remote, immediate: None }, length),
            3 => (Operation::Write { to: remote, immediate: Some(immediate) }, length),
            4 | 5 => (Operation::Read { from: remote }, length),
            6 => atomic(AtomicOperation::FetchAdd { add: value }),
            7 => atomic(AtomicOperation::CompareSwap { compare, swap: value }),
            8 => (Operation::AtomicWrite { to: at }, 8),
            9 => (Operation::Send(Trailer::Invalidate(self.peer.windows[1])), length),
            _ => (self.bind_or_invalidate(is_bound), 0),
        };
        let mut request = self.request(operation, length);
        request.is_inline = !request.fetches()
            && length <= self.plan.capacities.inline_bytes
            && self.random.random();
        request
    }

    fn bind_or_invalidate(&self, is_bound: &mut bool) -> Operation {
        let (key, region, access) = (self.own.windows[0], self.own.target, Access::REMOTE_READ);
        *is_bound = !*is_bound;
        match is_bound {
            true => Operation::Bind(WindowBinding {
                key,
                region,
                address: TARGET.start,
                length: 8,
                access,
            }),
            false => Operation::Invalidate(key),
        }
    }

    fn request(&mut self, operation: Operation, length: u32) -> Request {
        let mut flags = SendFlags::from_bits_truncate(self.random.random());
        flags.set(SendFlags::FENCE, self.random.random_bool(0.05));
        let mut request = Request {
            operation,
            flags,
            list: Vec::new(),
            is_inline: false,
            bytes: Vec::new(),
            receive: None,
            mistake: None,
            changes: 0,
        };
        request.list = match request.fetches() {
            true => self.own.scatter_list(length, self.random),
            false => self.own.gather_list(length, self.random),
        };
        request.bytes = self.memory.gather(&request.list);
        let is_send = matches!(operation, Operation::Send(_));
        if is_send || request.trailer() != Trailer::None {
            let room = match self.plan.kind {
                QpKind::Rc if is_send => length + pick(self.random, &[0, 0, 1, 500]),
                QpKind::Rc => 0,
                // After a loss, any message can meet any receive.
                _ => self.longest() + GRH_LENGTH as u32,
            };
            request.receive = Some(self.peer.scatter_list(room, self.random));
        }
        request
    }

    fn mistaken(&mut self, mistake: Mistake) -> Request {
        let (mut length, mut remote) = (self.length().max(1), self.word());
        match mistake {
            Mistake::RemoteKey => remote.key.0 ^= 1,
            Mistake::RemoteDomain => remote.key = self.peer.foreign,
            Mistake::RemoteRange => remote.address = TARGET.end - u64::from(length) + 1,
            Mistake::RemoteAccess => {
                remote = RemoteAddress { address: SOURCE.start, key: self.peer.source };
            }
            Mistake::Misaligned => remote.address += 4,
            _ => {}
        }
        let write = Operation::Write { to: remote, immediate: None };
        let read = Operation::Read { from: remote };
        let operation = match mistake {
            Mistake::ShortReceive | Mistake::ReceiveKey => Operation::Send(Trailer::None),
            Mistake::LocalAccess => read,
            Mistake::AtomicLength | Mistake::Misaligned => {
                length = if mistake == Mistake::Misaligned { 8 } else { 12 };
                Operation::Atomic { at: remote, operation: AtomicOperation::FetchAdd { add: 1 } }
            }
            _ => pick(self.random, &[write, read]),
        };
        let mut request = Request { mistake: Some(mistake), ..self.request(operation, length) };
        let last = request.list.iter_mut().rfind(|sge| sge.length > 0).unwrap();
        match mistake {
            Mistake::LocalKey => last.key.0 ^= 1,
            Mistake::LocalRange => last.address = SOURCE.end - u64::from(last.length) + 1,
            Mistake::LocalAccess => (last.address, last.key) = (SOURCE.start, self.own.source),
            Mistake::ShortReceive => {
                request.receive = Some(self.peer.scatter_list(length - 1, self.random));
            }
            Mistake::ReceiveKey => {
                request.receive = Some(self.peer.gather_list(length, self.random))
            }
            _ => {}
        }
        request
    }
}

/// Applies a request to the model. Without a fence, a read may see what later requests store
/// (10.8.3.3), so one is set wherever that would show.
fn carry_out(request: &mut Request, model: &mut Arena, unfenced_reads: &mut Vec<Range<u64>>) {
    let (length, earlier) = (request.bytes.len() as u32, model.journal.len());
    match request.operation {
        Operation::Write { to, .. } | Operation::AtomicWrite { to } => {
            model.write(to.address, &request.bytes);
        }
        Operation::Atomic { at, operation } => {
            request.bytes = model.apply(at.address, operation).to_ne_bytes().to_vec();
        }
        Operation::Read { from } => request.bytes = model.read(from.address, length).to_vec(),
        _ => {}
    }
    if let Some(change) = model.journal.get(earlier)
        && unfenced_reads.iter().any(|read| overlap(read, &change.extent()))
    {
        request.flags |= SendFlags::FENCE;
    }
    if request.flags.contains(SendFlags::FENCE) {
        unfenced_reads.clear();
    }
    if let Operation::Read { from } = request.operation {
        unfenced_reads.push(extent(from.address, length));
    }
}
