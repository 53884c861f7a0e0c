//! An NBD client's stream, in pieces of any size, into the code that serves it. The client reads
//! its replies as slowly as it likes, and the disk answers in any order.

#![no_main]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::time::Instant;

use softrdma_fuzz::Dice;
use softrdma_nbd::fuzzing::{Client, Errno, Export, Header, Operation, PollFlags, Socket};

const REQUEST_MAGIC: [u8; 4] = [0x25, 0x60, 0x95, 0x13];
const REPLY_MAGIC: [u8; 4] = [0x67, 0x44, 0x66, 0x98];
/// FIXED_NEWSTYLE and NO_ZEROES, and the option EXPORT_NAME.
const PLAIN_HANDSHAKE: &[u8] = b"\0\0\0\x03IHAVEOPT\0\0\0\x01\0\0\0\0";
/// The greeting, and the answer to that.
const PLAIN_WELCOME: usize = 18 + 10;
const MAX_REQUESTS: usize = 256;
const MAX_BYTES: usize = 16 << 20;
const MAX_PAYLOAD: usize = 32 << 20;
/// Longer reads fail, and longer writes find no memory, which keeps a run quick.
const MAX_BUFFER: usize = 70_000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let dice = &mut Dice::new(input);
    let (size, block_size) = (dice.number(), dice.pick(&[512, 1, 520, 1 << 16]));
    let export = Export { size, block_size, is_read_only: dice.flag(), can_trim: dice.flag() };
    let handshake = if dice.flag() { options(dice) } else { PLAIN_HANDSHAKE.to_vec() };
    let stream = [handshake, requests(dice)].concat();
    let stream = dice.rarely_damage(stream);

    let mut run = Run::new(export, &stream);
    while !dice.is_spent() {
        run.step(dice);
    }
    run.drain();
    let pipe = run.pipe.0.borrow();
    if let Some(requests) = stream.strip_prefix(PLAIN_HANDSHAKE).filter(|_| !pipe.is_closed) {
        run.compare(requests, &pipe.replies[PLAIN_WELCOME..]);
    }
});

#[derive(Default)]
struct Queues {
    unread: VecDeque<u8>,
    /// How many of those have arrived.
    arrived: usize,
    replies: Vec<u8>,
    room: usize,
    /// The client reads no more.
    is_closed: bool,
}

#[derive(Clone)]
struct Pipe(Rc<RefCell<Queues>>);

impl Read for Pipe {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let pipe = &mut *self.0.borrow_mut();
        if pipe.arrived == 0 && !pipe.unread.is_empty() {
            return Err(ErrorKind::WouldBlock.into());
        }
        let length = (&mut pipe.unread).take(pipe.arrived as u64).read(bytes)?;
        pipe.arrived -= length;
        Ok(length)
    }
}

impl Socket for Pipe {
    fn send(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let pipe = &mut *self.0.borrow_mut();
        if pipe.is_closed || pipe.room == 0 {
            let kind = if pipe.is_closed { ErrorKind::BrokenPipe } else { ErrorKind::WouldBlock };
            return Err(kind.into());
        }
        let before = pipe.room;
        for slice in slices {
            let taken = &slice[..slice.len().min(pipe.room)];
            pipe.replies.extend(taken);
            pipe.room -= taken.len();
        }
        Ok(before - pipe.room)
    }
}

/// The share in a count shows how many buffers are alive.
struct Buffer(Vec<u8>, #[expect(dead_code)] Rc<()>);

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

struct Run {
    client: Client<Pipe, Buffer>,
    pipe: Pipe,
    export: Export,
    start: Instant,
    buffers: Rc<()>,
    at_disk: Vec<(Header, Operation<Buffer>)>,
    /// The cookie and payload of each request that reached the disk.
    served: Vec<(u64, Vec<u8>)>,
    /// The disk's answers, as the client must get them.
    answers: Vec<u8>,
}

impl Run {
    fn new(export: Export, stream: &[u8]) -> Self {
        let queues = Queues { unread: stream.to_vec().into(), ..Queues::default() };
        let (pipe, start) = (Pipe(Rc::new(queues.into())), Instant::now());
        let (buffers, at_disk, served, answers) = Default::default();
        let client = Client::new(pipe.clone(), start);
        Self { client, pipe, export, start, buffers, at_disk, served, answers }
    }

    fn step(&mut self, dice: &mut Dice) {
        let amount = |dice: &mut Dice| dice.number() as usize % (1 << 17);
        match dice.below(8) {
            0..3 => self.pipe.0.borrow_mut().arrived += amount(dice),
            3..5 => self.pipe.0.borrow_mut().room += amount(dice),
            5 if dice.rarely() => self.pipe.0.borrow_mut().is_closed = true,
            _ if self.at_disk.is_empty() => {}
            _ => self.answer(dice.below(self.at_disk.len()), dice.rarely()),
        }
        self.turn();
    }

    /// As the server's loop does it: the client hears only of what it waits for.
    fn turn(&mut self) {
        let pipe = self.pipe.0.borrow();
        let mut ready = PollFlags::empty();
        ready.set(PollFlags::IN, pipe.arrived > 0 || pipe.unread.is_empty());
        ready.set(PollFlags::OUT, pipe.room > 0 || pipe.is_closed);
        drop(pipe);
        self.client.notice(ready & self.client.interest());

        let allocate = |length| {
            assert!(length <= MAX_PAYLOAD);
            (length <= MAX_BUFFER).then(|| Buffer(vec![0xee; length], self.buffers.clone()))
        };
        while let Some((header, operation)) = self.client.next_request(&self.export, allocate) {
            let payload = if let Operation::Write(data) = &operation { &data[..] } else { &[] };
            self.served.push((header.cookie, payload.to_vec()));
            self.at_disk.push((header, operation));
        }
        self.client.send();

        let cost = |(header, operation): &(Header, _)| match operation {
            Operation::Read | Operation::Write(_) => header.length as usize,
            _ => 0,
        };
        let costs: Vec<_> = self.at_disk.iter().map(cost).filter(|&cost| cost > 0).collect();
        let most = if costs.len() == 1 { MAX_PAYLOAD } else { MAX_BYTES };
        assert!(costs.iter().sum::<usize>() <= most);
        assert!(self.at_disk.len().max(Rc::strong_count(&self.buffers) - 1) <= MAX_REQUESTS);
    }

    fn answer(&mut self, index: usize, fails: bool) {
        let (header, operation) = self.at_disk.swap_remove(index);
        let length = header.length as usize;
        let result = match operation {
            _ if fails => Err(Errno::Io),
            Operation::Read if length > MAX_BUFFER => Err(Errno::Io),
            Operation::Read => Ok(Some(Buffer(vec![length as u8; length], self.buffers.clone()))),
            _ => Ok(None),
        };
        self.answers.extend(REPLY_MAGIC);
        self.answers.extend([0, 0, 0, if result.is_ok() { 0 } else { 5 }]);
        self.answers.extend(header.cookie.to_be_bytes());
        result.iter().flatten().for_each(|data| self.answers.extend(&data[..]));
        self.client.finish(&header, result);
    }

    /// With nothing left to wait for, every stream must come to its end.
    fn drain(&mut self) {
        let mut pipe = self.pipe.0.borrow_mut();
        (pipe.arrived, pipe.room) = (usize::MAX, usize::MAX);
        drop(pipe);
        for _ in 0..10_000 {
            self.turn();
            while !self.at_disk.is_empty() {
                self.answer(0, false);
            }
            if self.client.is_done(self.start) {
                return assert_eq!(Rc::strong_count(&self.buffers), 1);
            }
        }
        panic!("the client is stuck");
    }

    /// Reads the requests afresh and in one piece. Each must have been served, or else refused.
    fn compare(&self, mut requests: &[u8], mut replies: &[u8]) {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |high, &low| high << 8 | u64::from(low));
        let (mut served, mut refusals) = (Vec::new(), Vec::new());
        while let Some(header) = requests.split_off(..28).filter(|it| it[..4] == REQUEST_MAGIC) {
            let [flags, kind, length] = [4..6, 6..8, 24..28].map(|at| number(&header[at]) as usize);
            let refusal = |errno| [&REPLY_MAGIC, &[0, 0, 0, errno], &header[8..16]].concat();
            let payload = if kind == 1 { length } else { 0 };
            if (MAX_BUFFER + 1..=MAX_PAYLOAD).contains(&payload) {
                refusals.push(refusal(12));
                break;
            }
            let Some(payload) = requests.split_off(..payload) else { break };
            match (kind, flags) {
                (2, _) => break,
                (0, _) if length > MAX_PAYLOAD => refusals.push(refusal(22)),
                (0 | 1 | 3 | 4, ..2) | (6, ..4) => {
                    served.push((number(&header[8..16]), payload.to_vec()))
                }
                _ => refusals.push(refusal(22)),
            }
        }
        assert!(self.served == served, "the disk got other requests than were sent");

        // Refusals come between the disk's answers, whose data is one byte over and over.
        let (mut answers, mut refusals) = (&self.answers[..], refusals.iter().peekable());
        while !replies.is_empty() {
            if let Some(refusal) = refusals.next_if(|refusal| replies.starts_with(refusal)) {
                replies = &replies[refusal.len()..];
                continue;
            }
            let data = answers[16..].windows(4).position(|it| it == REPLY_MAGIC);
            let answer = answers.split_off(..data.map_or(answers.len(), |it| 16 + it)).unwrap();
            replies = replies.strip_prefix(answer).expect("a reply is wrong");
        }
        assert!(answers.is_empty() && refusals.next().is_none(), "a reply is missing");
    }
}

fn options(dice: &mut Dice) -> Vec<u8> {
    let mut stream = dice.mostly(3).to_be_bytes().to_vec();
    for _ in 0..=dice.below(4) {
        let (option, length) = (dice.number() as u32, dice.below(16));
        let data = dice.sparse(length);
        stream.extend(b"IHAVEOPT");
        stream.extend([option, dice.mostly(length as u32)].map(u32::to_be_bytes).as_flattened());
        stream.extend(data);
    }
    stream
}

fn requests(dice: &mut Dice) -> Vec<u8> {
    let mut stream = Vec::new();
    for _ in 0..dice.below(12) {
        let flags = if dice.rarely() { dice.number() as u16 } else { dice.flag().into() };
        let kind = if dice.flag() { dice.number() as u16 } else { dice.flag().into() };
        let (offset, length) = (dice.number(), dice.number() as u32);
        let payload = if kind == 1 && length as usize <= MAX_BUFFER { length } else { 0 };
        // Enough of one kind to meet the limit on their number.
        for _ in 0..if length < 256 && dice.rarely() { MAX_REQUESTS + 8 } else { 1 } {
            let cookie = stream.len() as u64;
            stream.extend(REQUEST_MAGIC);
            stream.extend([flags, kind].map(u16::to_be_bytes).as_flattened());
            stream.extend([cookie, offset].map(u64::to_be_bytes).as_flattened());
            stream.extend(length.to_be_bytes());
            stream.extend((0..payload).map(|at| (at % 251) as u8));
        }
    }
    stream
}
