//! A channel that is polled while it has traffic, and slept on when it has none.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use softrdma::{Buffer, Channel, Device, Message, Notifier, Result, Work};

use crate::node::{Frame, Pool};

/// Arming and sleeping cost more than polling for this long.
const WARMTH: Duration = Duration::from_micros(100);
/// What one channel may send, or receive, before the others get a turn.
const FRAMES_PER_TURN: usize = 128;
const BYTES_PER_TURN: usize = 256 << 10;

impl Pool for Device {
    type Buffer = Buffer;

    fn allocate(&self, length: usize) -> Option<Buffer> {
        self.allocate_dirty(length).ok()
    }

    fn split(buffer: &mut Buffer, length: usize) -> Buffer {
        buffer.split_to(length)
    }
}

/// `has_more` lets the device send a batch in one system call.
pub fn work(frame: Frame<Buffer>, has_more: bool) -> Work {
    let work = match frame.head {
        Some(head) => Work::send([head, frame.body]),
        None => Work::send(frame.body),
    };
    if has_more { work.more() } else { work }
}

/// What is left of a turn.
#[derive(Default)]
pub struct Turn {
    frames: usize,
    bytes: usize,
}

impl Turn {
    pub fn has_begun(&self) -> bool {
        self.frames > 0
    }

    pub fn goes_on(&self) -> bool {
        self.frames < FRAMES_PER_TURN && self.bytes < BYTES_PER_TURN
    }

    pub fn spend(&mut self, bytes: usize) {
        (self.frames, self.bytes) = (self.frames + 1, self.bytes + bytes);
    }
}

pub struct Line {
    pub channel: Channel,
    notifier: Notifier,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Asleep,
    Ringing,
    Used(Instant),
    /// Its time is up, but that may have passed while the thread had no core. It gets one more look.
    Cooling,
}

impl Line {
    pub fn new(now: Instant, channel: Channel) -> Result<Self> {
        Ok(Self { notifier: channel.notifier()?, channel, state: State::Used(now) })
    }

    /// What to sleep on, unless the line wants to be polled.
    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        (self.state == State::Asleep).then(|| self.notifier.as_fd())
    }

    pub fn wake(&mut self, now: Instant) {
        self.state = State::Used(now);
    }

    pub fn ring(&mut self) {
        self.state = State::Ringing;
    }

    /// Says whether the line is to be looked at. Whatever that look does not find sets off the alarm.
    pub fn begin_turn(&mut self, now: Instant) -> bool {
        match self.state {
            State::Asleep => return false,
            State::Ringing => self.wake(now),
            State::Used(used) if now < used + WARMTH => {}
            State::Used(_) => self.state = State::Cooling,
            State::Cooling => {
                self.notifier.reset();
                self.state = State::Asleep;
            }
        }
        true
    }

    /// Says whether anything came.
    pub fn receive(&mut self, now: Instant, mut each: impl FnMut(Message)) -> Result<bool> {
        let mut turn = Turn::default();
        while turn.goes_on()
            && let Some(message) = self.channel.try_receive()?
        {
            turn.spend(message.data.len());
            each(message);
            self.wake(now);
        }
        Ok(turn.has_begun())
    }
}
