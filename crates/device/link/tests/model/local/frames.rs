//! Frames arrive whole, once and in order, and neither end sleeps through the other's progress.

use std::sync::LazyLock;

use softrdma_transport::{Source, Transmit};
use softrdma_wire::{Body, Headers, PathMtu, Psn, Qpn, Route, Service, Trailer};

use super::ends::{Inbound, Outbound};
use super::frame_header::Delivery;
use super::ring::MAX_PAYLOAD;
use super::setup::{Doorbell, ring};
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
    ring: Outbound,
    sent: u32,
}

impl Writer {
    fn send(&mut self, length: usize) {
        let (route, mtu, psn) = (Route::default(), PathMtu::Bytes4096, Psn::new(self.sent));
        let headers = Headers::new(Service::Rc, Qpn::new(7), psn, Body::Send(Trailer::None));
        let bytes = payload(self.sent, length);
        let burst = Transmit {
            route: &route,
            headers,
            mtu,
            length: length as u32,
            source: Source::Inline(bytes),
        };
        self.ring.send(&burst, [bytes.into()].into_iter());
        self.sent += 1;
    }
}

struct Reader {
    ring: Inbound,
    is_stream: bool,
    /// Of the frames that have come.
    lengths: Vec<usize>,
}

impl Reader {
    /// There must be a frame.
    fn take_turn(&mut self) {
        let mut check = |psn: Psn, bytes: SharedBytes<'_>| {
            let number = self.lengths.len() as u32;
            // The ring has read the frame header, whose line holds the byte before the payload.
            let start = bytes.as_ptr().addr();
            memory::notice_read(start - 1..start);
            assert_eq!(psn, Psn::new(number));
            assert!(memory::read(bytes) == payload(number, bytes.len()), "frame {number} is torn");
            self.lengths.push(bytes.len());
        };
        let received = self.ring.receive(self.is_stream, &mut |delivery| match delivery {
            Delivery::Burst(burst) => check(burst.headers.psn, burst.payload),
            Delivery::DirectCopy(psn_update) => panic!("nobody sent {psn_update:?}"),
        });
        assert!(received.is_ok());
    }

    fn take_all(&mut self) {
        while self.ring.consumer.has_frame() {
            self.take_turn();
        }
    }
}

/// A ring that has carried `frames` of the longest.
fn used_ring(is_stream: bool, frames: u32) -> (Writer, Reader) {
    let (outbound, inbound) = ring(None);
    let mut writer = Writer { ring: outbound, sent: 0 };
    let mut reader = Reader { ring: inbound, is_stream, lengths: Vec::new() };
    for _ in 0..frames {
        assert!(writer.ring.has_room());
        writer.send(MAX_PAYLOAD);
        reader.take_all();
    }
    (writer, reader)
}

fn watch(ring: &Inbound) {
    memory::watch(std::ptr::from_ref(ring.consumer.hazard_pointer()).addr());
}

pub fn sleeper_gets_each_frame(is_stream: bool) {
    /// One that runs on past the end, and one at the start that shares a line with its frame header.
    const LENGTHS: [usize; 2] = [MAX_PAYLOAD, 8];
    explore_within(3, &["slept", "saw a frame in time"], move || {
        let (mut writer, mut reader) = used_ring(is_stream, FRAMES_IN_A_LAP - 1);
        let (doorbell, bed) = Doorbell::of(&reader.ring.socket);
        let before = reader.lengths.len();
        watch(&reader.ring);
        let writing = spawn(move || {
            for length in LENGTHS {
                writer.send(length);
                writer.ring.flush();
                doorbell.pass_on();
            }
            writer
        });
        while reader.lengths.len() < before + LENGTHS.len() {
            if reader.ring.prepare_to_sleep() {
                reach("slept");
                bed.recv().unwrap();
            } else {
                reach("saw a frame in time");
            }
            reader.ring.consumer.decline_doorbell();
            if reader.ring.consumer.has_frame() {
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
        let (mut writer, mut reader) = used_ring(is_stream, 1);
        while writer.ring.has_room() {
            writer.send(MAX_PAYLOAD);
        }
        let (doorbell, bed) = Doorbell::of(&writer.ring.socket);
        let to_take = reader.lengths.len() + (FRAMES - writer.sent) as usize;
        watch(&reader.ring);
        let reading = spawn(move || {
            while reader.lengths.len() < to_take {
                reader.take_turn();
                doorbell.pass_on();
            }
            reader
        });
        while writer.sent < FRAMES {
            writer.ring.producer.ask_for_doorbell();
            if writer.ring.has_room() {
                reach("saw room in time");
            } else {
                reach("slept");
                bed.recv().unwrap();
            }
            while writer.sent < FRAMES && writer.ring.has_room() {
                writer.send(MAX_PAYLOAD);
            }
        }
        let mut reader = reading.join().unwrap();
        memory::stop_watching();
        reader.take_all();
        assert_eq!(reader.lengths, [MAX_PAYLOAD; FRAMES as usize]);
    });
}
