//! Frames arrive whole, once and in order, and neither end sleeps through the other's progress.

use std::sync::LazyLock;

use softrdma_transport::{Source, Transmit};
use softrdma_wire::{Body, Headers, PathMtu, Psn, Qpn, Route, Service, Trailer};

use super::ends::{Doorbell, lane};
use super::label::Delivery;
use super::lane::{Inbound, Outbound};
use super::ring::MAX_PAYLOAD;
use crate::execution::{explore_within, reach, spawn};
use crate::{SharedBytes, memory};

/// The longest frames that start before the ring's end. The last runs on past it.
const FRAMES_IN_A_LAP: u32 = 16;

fn payload(number: u32, length: usize) -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> =
        LazyLock::new(|| (1..=251).cycle().take(2 * MAX_PAYLOAD).collect());
    &BYTES[number as usize..][..length]
}

struct Writer {
    lane: Outbound,
    sent: u32,
}

impl Writer {
    fn send(&mut self, length: usize) {
        let (route, mtu, psn) = (Route::default(), PathMtu::Bytes4096, Psn::new(self.sent));
        let headers = Headers::new(Service::Rc, Qpn::new(7), psn, Body::Send(Trailer::None));
        let bytes = payload(self.sent, length);
        let run =
            Transmit { route, headers, mtu, length: length as u32, source: Source::Inline(bytes) };
        self.lane.send(&run, [bytes.into()].into_iter());
        self.sent += 1;
    }
}

struct Reader {
    lane: Inbound,
    is_stream: bool,
    /// Of the frames that have come.
    lengths: Vec<usize>,
}

impl Reader {
    /// There must be a frame.
    fn take_turn(&mut self) {
        let mut check = |psn: Psn, bytes: SharedBytes<'_>| {
            let number = self.lengths.len() as u32;
            // The ring has read the label, whose line holds the byte before the payload.
            let start = bytes.as_ptr().addr();
            memory::notice_read(start - 1..start);
            assert_eq!(psn, Psn::new(number));
            assert!(memory::read(bytes) == payload(number, bytes.len()), "frame {number} is torn");
            self.lengths.push(bytes.len());
        };
        let received = self.lane.receive(self.is_stream, &mut |delivery| match delivery {
            Delivery::Run(run) => check(run.headers.psn, run.payload),
            Delivery::DirectCopy(note) => panic!("nobody sent {note:?}"),
        });
        assert!(received.is_ok());
    }

    fn take_all(&mut self) {
        while self.lane.ring.has_frame() {
            self.take_turn();
        }
    }
}

/// A lane that has carried `frames` of the longest.
fn used_lane(is_stream: bool, frames: u32) -> (Writer, Reader) {
    let (outbound, inbound) = lane(None);
    let mut writer = Writer { lane: outbound, sent: 0 };
    let mut reader = Reader { lane: inbound, is_stream, lengths: Vec::new() };
    for _ in 0..frames {
        assert!(writer.lane.has_room());
        writer.send(MAX_PAYLOAD);
        reader.take_all();
    }
    (writer, reader)
}

fn watch(lane: &Inbound) {
    memory::watch(std::ptr::from_ref(lane.ring.claim()).addr());
}

pub fn sleeper_gets_each_frame(is_stream: bool) {
    /// One that runs on past the end, and one at the start that shares a line with its label.
    const LENGTHS: [usize; 2] = [MAX_PAYLOAD, 8];
    explore_within(3, &["slept", "saw a frame in time"], move || {
        let (mut writer, mut reader) = used_lane(is_stream, FRAMES_IN_A_LAP - 1);
        let (doorbell, bed) = Doorbell::of(&reader.lane.socket);
        let before = reader.lengths.len();
        watch(&reader.lane);
        let writing = spawn(move || {
            for length in LENGTHS {
                writer.send(length);
                writer.lane.flush();
                doorbell.pass_on();
            }
            writer
        });
        while reader.lengths.len() < before + LENGTHS.len() {
            if reader.lane.prepare_to_sleep() {
                reach("slept");
                bed.recv().unwrap();
            } else {
                reach("saw a frame in time");
            }
            reader.lane.ring.decline_doorbell();
            if reader.lane.ring.has_frame() {
                reader.take_turn();
            }
        }
        writing.join().unwrap();
        reader.take_all();
        assert_eq!(reader.lengths[before..], LENGTHS);
    });
}

/// The last frame that the writer sends lies over the first that the reader takes.
pub fn writer_waits_for_room(is_stream: bool) {
    const FRAMES: u32 = FRAMES_IN_A_LAP + 2;
    explore_within(2, &["slept", "saw room in time"], move || {
        let (mut writer, mut reader) = used_lane(is_stream, 1);
        while writer.lane.has_room() {
            writer.send(MAX_PAYLOAD);
        }
        let (doorbell, bed) = Doorbell::of(&writer.lane.socket);
        let to_take = reader.lengths.len() + (FRAMES - writer.sent) as usize;
        watch(&reader.lane);
        let reading = spawn(move || {
            while reader.lengths.len() < to_take {
                reader.take_turn();
                doorbell.pass_on();
            }
            reader
        });
        while writer.sent < FRAMES {
            writer.lane.ring.ask_for_doorbell();
            if writer.lane.has_room() {
                reach("saw room in time");
            } else {
                reach("slept");
                bed.recv().unwrap();
            }
            while writer.sent < FRAMES && writer.lane.has_room() {
                writer.send(MAX_PAYLOAD);
            }
        }
        let mut reader = reading.join().unwrap();
        memory::stop_watching();
        reader.take_all();
        assert_eq!(reader.lengths, [MAX_PAYLOAD; FRAMES as usize]);
    });
}
