//! A ring of frames in shared memory, from one producer to one consumer.
//!
//! A frame starts on a cache line with a stamp, which is written last. The consumer polls the stamp
//! itself, so a small message costs one cache line. A stamp is the frame's position mixed with a
//! random salt, so neither an old frame nor an old payload can pass for one. A frame that reaches
//! the end of the ring runs on into spare room instead of wrapping.
//!
//! Each side treats what the other wrote as input: it copies, then checks.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use softrdma_os::sealed_file;

use super::atomic::{AtomicU64, Ordering, fence};
use super::direct::HazardPointer;
use super::mapping::{Mapping, WRITABLE};
use super::prefetch;
use super::stores::Stores;
use crate::SharedBytes;

const LINE: usize = 64;
const CAPACITY: usize = 512 << 10;
pub(super) const MAX_PAYLOAD: usize = 32 << 10;
const MAX_FRAME: usize = LINE + MAX_PAYLOAD;
/// Kept for acknowledgements, when the ring is full of data.
const RESERVE: usize = 512 * LINE;

/// How far ahead the producer asks for lines, so that they are its own when it comes to write them.
const LOOK_AHEAD: u64 = 2 * LINE as u64;

/// The stamp, then a word with the lengths of the frame header and of the payload.
const PREFIX: usize = 12;
/// The longest frame header, which says what the frame is. It shares the first line with the prefix.
const MAX_FRAME_HEADER: usize = LINE - PREFIX;

/// Those of a send or an ACK.
const USUAL_WORDS: usize = 5;

pub(super) struct FrameHeader {
    pub bytes: [u8; MAX_FRAME_HEADER],
    pub length: usize,
}

impl FrameHeader {
    #[inline]
    pub fn of_length(length: usize) -> Self {
        Self { bytes: [0; MAX_FRAME_HEADER], length }
    }
}

/// Where a frame may have a word that the producer can change until the consumer takes it.
const TALLY: usize = LINE - 8;

/// The longest frame header that leaves that word alone.
const SHORT_FRAME_HEADER: usize = TALLY - PREFIX;

/// Fewer bytes of used frames are not worth giving back.
const MIN_TRIM: u64 = 32 << 10;
/// A ring that carries more than this between two sweeps would soon need its pages again.
const BUSY: u64 = 64 << 10;

const CONTROL_LENGTH: usize = 4096;
const MAPPING_LENGTH: usize = CONTROL_LENGTH + CAPACITY + MAX_FRAME;

/// Keeps a value off its neighbours' cache lines, and off those that are fetched with them.
#[repr(align(128))]
struct Apart<T>(T);

#[repr(C)]
struct Control {
    consumed: Apart<AtomicU64>,
    /// Non-zero while that side wants its doorbell rung.
    consumer_sleeps: Apart<AtomicU64>,
    producer_sleeps: Apart<AtomicU64>,
    hazard_pointer: Apart<HazardPointer>,
}

struct Ring(Mapping);

impl Ring {
    fn new(file: impl AsFd) -> io::Result<Self> {
        Mapping::new(file, MAPPING_LENGTH, WRITABLE).map(Self)
    }

    #[inline]
    fn control(&self) -> &Control {
        // SAFETY: the first page is aligned and holds a `Control`, for which any bits are valid.
        unsafe { &*self.0.start().cast() }
    }

    /// The start of [`MAX_FRAME`] mapped bytes, on a cache line.
    #[inline]
    fn frame(&self, position: u64) -> *mut u8 {
        let offset = position as usize % CAPACITY / LINE * LINE;
        self.0.start().wrapping_add(CONTROL_LENGTH + offset)
    }

    #[inline]
    fn stamp(&self, position: u64) -> &AtomicU64 {
        // SAFETY: `frame` is mapped and aligned.
        unsafe { AtomicU64::from_ptr(self.frame(position).cast()) }
    }

    #[inline]
    fn tally(&self, position: u64) -> &AtomicU64 {
        // SAFETY: the word ends the frame's first line.
        unsafe { AtomicU64::from_ptr(self.frame(position).add(TALLY).cast()) }
    }
}

/// Where a frame's payload starts, and the frame's length. A long payload gets lines of its own.
#[inline]
fn layout(frame_header: usize, payload: usize) -> (usize, usize) {
    let start = if PREFIX + frame_header + payload <= LINE { PREFIX + frame_header } else { LINE };
    (start, (start + payload).next_multiple_of(LINE))
}

#[inline(always)]
fn lengths(frame_header: usize, payload: usize) -> u32 {
    (payload << 8 | frame_header) as u32
}

/// Sets a flag that asks for the doorbell. The caller must look once more before it sleeps.
fn ask_for_doorbell(flag: &AtomicU64) {
    flag.store(1, Ordering::Relaxed);
    fence(Ordering::SeqCst);
}

/// Whether the other side asked for the doorbell before it could see our last store.
#[inline]
fn owes_doorbell(flag: &AtomicU64) -> bool {
    fence(Ordering::SeqCst);
    flag.load(Ordering::Relaxed) != 0 && flag.swap(0, Ordering::Relaxed) != 0
}

pub(super) struct Producer {
    mapping: Ring,
    salt: u64,
    produced: u64,
    /// The consumer's position when last read. Its cache line is dear, so that is seldom.
    consumed: u64,
    /// Where the latest frame with a tally ends.
    tallied: u64,
    /// `produced` when the frames' pages were last given back, and at the last sweep.
    trimmed: u64,
    swept: u64,
    stores: Stores,
}

impl Producer {
    /// Also returns the file and the salt, for [`Consumer::new`].
    pub fn new() -> io::Result<(Self, OwnedFd, u64)> {
        let file = sealed_file("softrdma-ring", MAPPING_LENGTH)?;
        // Positions are even, so with an odd salt no stamp is the zero that a new ring holds.
        let salt = u64::from_ne_bytes(softrdma_os::random_bytes()?) | 1;
        Ok((
            Self {
                mapping: Ring::new(&file)?,
                salt,
                produced: 0,
                consumed: 0,
                tallied: u64::MAX,
                trimmed: 0,
                swept: 0,
                stores: Stores::default(),
            },
            file,
            salt,
        ))
    }

    /// Whether the longest frame fits, after one with no payload, and leaves the reserve.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        self.has_free(LINE + MAX_FRAME + RESERVE)
    }

    /// Whether two frames with no payload fit.
    pub fn has_room_for_frame_headers(&mut self) -> bool {
        self.has_free(2 * LINE)
    }

    #[inline]
    fn has_free(&mut self, bytes: usize) -> bool {
        let fits = |consumed| self.produced.wrapping_sub(consumed) <= (CAPACITY - bytes) as u64;
        if !fits(self.consumed) {
            self.consumed = self.mapping.control().consumed.0.load(Ordering::Acquire);
        }
        fits(self.consumed)
    }

    /// Make sure of the room first. The payload is `pieces`, cut to `payload_length`.
    #[inline(always)]
    pub fn push<'a>(
        &mut self,
        header: &FrameHeader,
        payload_length: usize,
        pieces: impl Iterator<Item = SharedBytes<'a>>,
    ) {
        assert!(header.length <= MAX_FRAME_HEADER && payload_length <= MAX_PAYLOAD);
        let (start, length) = layout(header.length, payload_length);
        let frame = self.mapping.frame(self.produced);
        // The consumer polls the first line and takes it away with each look, so a payload on other
        // lines goes first, and the first line is written at once.
        let write_first_line = || {
            // Word by word, as it was written: a wider load would have to wait for those stores.
            let words = header.bytes.as_chunks::<4>().0;
            let copy = |index: usize| {
                // SAFETY: the prefix and a whole frame header make one line.
                unsafe {
                    frame
                        .add(PREFIX)
                        .cast::<u32>()
                        .add(index)
                        .write_volatile(u32::from_ne_bytes(words[index]))
                };
            };
            (0..USUAL_WORDS).for_each(copy);
            (USUAL_WORDS..header.length.div_ceil(4)).for_each(copy);
            // SAFETY: the word is part of the prefix.
            unsafe { frame.add(8).cast::<u32>().write(lengths(header.length, payload_length)) };
        };
        if start < LINE {
            write_first_line();
        }
        let mut done = 0;
        for piece in pieces {
            let (piece, _) = piece.split(payload_length - done);
            // SAFETY: the piece ends within the payload, which ends within `MAX_FRAME`.
            unsafe { self.stores.copy(piece, frame.add(start + done)) };
            done += piece.len();
        }
        if start == LINE {
            write_first_line();
        }
        self.publish(length);
    }

    /// As [`Self::push`], with no payload. The tally must not be zero.
    #[inline]
    pub fn push_with_tally(&mut self, frame_header: &FrameHeader, tally: u64) {
        assert!(frame_header.length <= SHORT_FRAME_HEADER);
        self.mapping.tally(self.produced).store(tally, Ordering::Relaxed);
        self.push(frame_header, 0, std::iter::empty());
        self.tallied = self.produced;
    }

    /// False unless the latest frame has that tally, and the consumer has yet to take it.
    #[inline]
    pub fn change_tally(&mut self, old: u64, new: u64) -> bool {
        let tally = self.mapping.tally(self.produced.wrapping_sub(LINE as u64));
        self.tallied == self.produced
            && tally.compare_exchange(old, new, Ordering::Release, Ordering::Relaxed).is_ok()
    }

    #[inline(always)]
    fn publish(&mut self, length: usize) {
        self.mapping.stamp(self.produced).store(self.salt ^ self.produced, Ordering::Release);
        self.produced += length as u64;
        prefetch::for_writing(self.mapping.frame(self.produced + LOOK_AHEAD));
    }

    /// Where the next frame will start.
    #[inline]
    pub fn position(&self) -> u64 {
        self.produced
    }

    pub fn has_unread_before(&self, position: u64) -> bool {
        self.mapping.control().consumed.0.load(Ordering::Relaxed) < position.min(self.produced)
    }

    #[inline]
    pub fn holds_memory(&self) -> bool {
        self.produced - self.trimmed >= MIN_TRIM
    }

    /// Gives the frames' pages back to the kernel if the ring is empty, and has been quiet since the
    /// last sweep. They then read as zeroes, which are no stamp.
    pub fn sweep(&mut self) {
        let is_quiet = self.produced - std::mem::replace(&mut self.swept, self.produced) < BUSY;
        if is_quiet && self.holds_memory() && self.has_free(CAPACITY) {
            self.mapping.0.discard(CONTROL_LENGTH..MAPPING_LENGTH);
            self.trimmed = self.produced;
        }
    }

    #[inline]
    pub fn owes_doorbell(&self) -> bool {
        owes_doorbell(&self.mapping.control().consumer_sleeps.0)
    }

    #[inline]
    pub fn consumer_sleeps(&self) -> bool {
        self.mapping.control().consumer_sleeps.0.load(Ordering::Relaxed) != 0
    }

    #[inline]
    pub fn hazard_pointer(&self) -> &HazardPointer {
        &self.mapping.control().hazard_pointer.0
    }

    pub fn ask_for_doorbell(&self) {
        ask_for_doorbell(&self.mapping.control().producer_sleeps.0);
    }
}

pub(super) struct Frame<'a> {
    /// A private copy.
    pub frame_header: &'a [u8],
    pub payload: SharedBytes<'a>,
    tally: &'a AtomicU64,
}

impl Frame<'_> {
    /// Only for a frame that has one.
    #[inline]
    pub fn take_tally(&self) -> u64 {
        self.tally.swap(0, Ordering::Acquire)
    }
}

/// The producer wrote something that is no frame.
pub(super) struct Corrupt;

pub(super) struct Consumer {
    mapping: Ring,
    salt: u64,
    consumed: u64,
}

impl Consumer {
    pub fn new(file: impl AsFd, salt: u64) -> io::Result<Self> {
        Ok(Self { mapping: Ring::new(file)?, salt, consumed: 0 })
    }

    #[inline]
    pub fn has_frame(&self) -> bool {
        self.mapping.stamp(self.consumed).load(Ordering::Acquire) == self.salt ^ self.consumed
    }

    /// Hands the next frame to `read`, frees its room and returns its length. Call
    /// [`Self::has_frame`] first.
    #[inline]
    pub fn pop(
        &mut self,
        read: impl FnOnce(Frame<'_>) -> Result<(), Corrupt>,
    ) -> Result<usize, Corrupt> {
        let frame = self.mapping.frame(self.consumed);
        // SAFETY: `frame` starts a mapped, aligned line. The reads are volatile so that each value
        // is read once, and what is checked is what is used.
        let (lengths, frame_header) = unsafe {
            let line = frame.cast::<[u64; LINE / 8]>().read_volatile();
            let line: [u8; LINE] = std::mem::transmute(line);
            (line.as_ptr().add(8).cast::<u32>().read_unaligned() as usize, line)
        };
        let (payload_length, frame_header_length) = (lengths >> 8, lengths & 0xff);
        let frame_header = frame_header[PREFIX..]
            .get(..frame_header_length)
            .filter(|_| payload_length <= MAX_PAYLOAD);
        let frame_header = frame_header.ok_or(Corrupt)?;
        let (start, length) = layout(frame_header_length, payload_length);
        // SAFETY: with those lengths checked, the payload ends within `MAX_FRAME`.
        let payload = unsafe { SharedBytes::new(frame.add(start), payload_length) };
        read(Frame { frame_header, payload, tally: self.mapping.tally(self.consumed) })?;
        self.free(length);
        Ok(length)
    }

    #[inline(always)]
    fn free(&mut self, length: usize) {
        self.consumed += length as u64;
        self.mapping.control().consumed.0.store(self.consumed, Ordering::Release);
    }

    #[inline]
    pub fn owes_doorbell(&self) -> bool {
        owes_doorbell(&self.mapping.control().producer_sleeps.0)
    }

    pub fn ask_for_doorbell(&self) {
        ask_for_doorbell(&self.mapping.control().consumer_sleeps.0);
    }

    pub fn hazard_pointer(&self) -> &HazardPointer {
        &self.mapping.control().hazard_pointer.0
    }

    pub fn decline_doorbell(&self) {
        self.mapping.control().consumer_sleeps.0.store(0, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use rustix::fs::{self, MemfdFlags};

    use super::*;

    fn ring() -> (Producer, Consumer) {
        let (producer, file, salt) = Producer::new().unwrap();
        (producer, Consumer::new(file, salt).unwrap())
    }

    /// Frame `number`'s frame header and payload, with lengths around every boundary.
    fn contents(number: usize) -> (Vec<u8>, Vec<u8>) {
        let lengths = [0, 1, 8, 39, 40, 41, 52, 53, 64, 65, 4096, MAX_PAYLOAD - 1, MAX_PAYLOAD];
        let bytes = |length: usize| (0..length).map(|index| (index * 7 + number) as u8).collect();
        (bytes(number % (MAX_FRAME_HEADER + 1)), bytes(lengths[number % lengths.len()]))
    }

    #[test]
    fn frames_cross_between_threads_whole_and_in_order() {
        const FRAMES: usize = 3000;
        let (mut producer, mut consumer) = ring();
        let sender = std::thread::spawn(move || {
            for number in 0..FRAMES {
                let (bytes, payload) = contents(number);
                let mut frame_header = FrameHeader::of_length(bytes.len());
                frame_header.bytes[..bytes.len()].copy_from_slice(&bytes);
                while !producer.has_room() {
                    std::thread::yield_now();
                }
                let pieces = payload.chunks(1000).map(SharedBytes::from);
                producer.push(&frame_header, payload.len(), pieces);
            }
        });
        for number in 0..FRAMES {
            while !consumer.has_frame() {
                std::thread::yield_now();
            }
            let read = |frame: Frame<'_>| {
                let mut payload = vec![0; frame.payload.len()];
                frame.payload.copy_to(&mut payload);
                assert_eq!((frame.frame_header.to_vec(), payload), contents(number));
                Ok(())
            };
            assert!(consumer.pop(read).is_ok());
        }
        sender.join().unwrap();
        assert!(!consumer.has_frame());
    }

    #[test]
    fn a_tally_changes_only_while_its_frame_is_the_latest_and_untaken() {
        let (mut producer, mut consumer) = ring();
        let mut expect = |tally| {
            assert!(consumer.has_frame());
            let read =
                |frame: Frame<'_>| (frame.take_tally() == tally).then_some(()).ok_or(Corrupt);
            assert!(consumer.pop(read).is_ok());
        };
        producer.push_with_tally(&FrameHeader::of_length(16), 1);
        assert!(producer.change_tally(1, 2));
        expect(2);
        assert!(!producer.change_tally(2, 3));
        producer.push_with_tally(&FrameHeader::of_length(16), 4);
        producer.push(
            &FrameHeader { bytes: [5; MAX_FRAME_HEADER], length: MAX_FRAME_HEADER },
            0,
            std::iter::empty(),
        );
        assert!(!producer.change_tally(u64::from_ne_bytes([5; 8]), 6));
        expect(4);
    }

    #[test]
    fn a_sweep_frees_only_a_ring_that_is_empty_and_quiet() {
        let (mut producer, file, salt) = Producer::new().unwrap();
        let mut consumer = Consumer::new(&file, salt).unwrap();
        let is_small = || fs::fstat(&file).unwrap().st_blocks * 512 <= MAX_PAYLOAD as i64 * 2;
        let (payload, mut copy) = ([7; MAX_PAYLOAD], [0; MAX_PAYLOAD]);
        for _ in 0..3 {
            while producer.has_room() {
                producer.push(
                    &FrameHeader::of_length(1),
                    MAX_PAYLOAD,
                    [payload[..].into()].into_iter(),
                );
            }
            (0..2).for_each(|_| producer.sweep());
            assert!(!is_small() && consumer.has_frame());
            while consumer.has_frame() {
                let read = |frame: Frame<'_>| {
                    frame.payload.copy_to(&mut copy);
                    Ok(())
                };
                assert!(consumer.pop(read).is_ok() && copy == payload);
            }
            producer.sweep();
            assert!(is_small() && !producer.holds_memory() && !consumer.has_frame());
        }
    }

    #[test]
    fn impossible_lengths_are_refused() {
        for lengths in [MAX_FRAME_HEADER as u32 + 1, (MAX_PAYLOAD as u32 + 1) << 8, u32::MAX] {
            let (mut producer, mut consumer) = ring();
            producer.push(&FrameHeader::of_length(0), 0, std::iter::empty());
            // SAFETY: the word is in the first frame's line.
            unsafe { producer.mapping.frame(0).add(8).cast::<u32>().write(lengths) };
            assert!(consumer.has_frame());
            assert!(consumer.pop(|_| panic!("the frame was passed on")).is_err());
        }
    }

    #[test]
    fn a_file_that_can_shrink_is_refused() {
        let file = fs::memfd_create("unsealed", MemfdFlags::ALLOW_SEALING).unwrap();
        fs::ftruncate(&file, MAPPING_LENGTH as u64).unwrap();
        assert!(Consumer::new(file, 1).is_err());
    }

    #[test]
    fn one_doorbell_answers_each_request_for_one() {
        let (producer, consumer) = ring();
        assert!(!producer.owes_doorbell());
        consumer.ask_for_doorbell();
        assert_eq!([producer.owes_doorbell(), producer.owes_doorbell()], [true, false]);
    }
}
