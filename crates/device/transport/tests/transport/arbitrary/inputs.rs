//! Random packets and requests. Most are nearly right, since wholly random ones stop at the first
//! check.

use rand::Rng;
use rand::seq::IndexedRandom;
use softrdma_transport::*;
use softrdma_wire::*;

use super::Subject;
use crate::support::{Frame, QKEY, to};

const LENGTHS: [u32; 12] = [0, 1, 8, 8, 8, 255, 256, 256, 257, 264, 512, 1000];

impl<R: Rng> Subject<R> {
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    pub fn rarely(&mut self) -> bool {
        self.random.random_ratio(1, 12)
    }

    pub fn key(&mut self) -> Key {
        *self.keys.choose(&mut self.random).unwrap()
    }

    fn length(&mut self) -> u32 {
        match self.rarely() {
            true => self.pick(&[0x1000, 0x1001, MAX_MESSAGE_LENGTH, u32::MAX]),
            false => self.pick(&LENGTHS),
        }
    }

    fn remote(&mut self) -> RemoteAddress {
        let any_area = self.random.random_range(0..7);
        let area = self.pick(&[0, 0, 0, 0, 1, any_area]);
        let (start, key) = (0x1000 + 0x2000 * area as u64, self.keys[area]);
        if !self.rarely() {
            return RemoteAddress { address: start + self.pick(&[0, 0, 8, 0x700, 0xf00]), key };
        }
        let other = self.key();
        RemoteAddress {
            address: self.pick(&[0, start, start - 1, start + 0xff9, u64::MAX - 7]),
            key: self.pick(&[key, other, Key(key.0 ^ 1)]),
        }
    }

    pub fn list(&mut self) -> Vec<Sge> {
        let sge = |subject: &mut Self| {
            let RemoteAddress { address, key } = subject.remote();
            Sge { address, length: subject.length(), key }
        };
        (0..self.pick(&[0, 1, 1, 1, 1, 2, 4, 5])).map(|_| sge(self)).collect()
    }

    fn trailer(&mut self) -> Trailer {
        let immediate = Trailer::Immediate(Immediate::default());
        let invalidate = Trailer::Invalidate(self.key());
        if self.rarely() { invalidate } else { self.pick(&[Trailer::None, immediate]) }
    }

    pub fn operation(&mut self) -> Operation {
        let (remote, operation) = (self.remote(), AtomicOperation::FetchAdd { add: u64::MAX });
        match self.random.random_range(0..14) {
            0..3 => Operation::Send(self.trailer()),
            3..5 => Operation::Write { to: remote, immediate: None },
            5..9 => Operation::Read { from: remote },
            9 => Operation::Atomic { at: remote, operation },
            10 => Operation::AtomicWrite { to: remote },
            11 => Operation::Invalidate(self.key()),
            _ => Operation::Bind(WindowBinding {
                key: self.pick(&[self.keys[7], self.keys[8], remote.key]),
                region: remote.key,
                address: remote.address,
                length: self.pick(&[0, 0x100, 0x1000, u64::MAX]),
                access: Access::from_bits_truncate(self.random.random()),
            }),
        }
    }

    pub fn changes(&mut self) -> QpChanges {
        use QpState::*;
        let [init, receiving, sending] = self.node.plan.steps();
        let state = self.pick(&[Reset, Init, ReadyToSend, SendQueueDrain, SendQueueError, Error]);
        let drain = QpChanges { notify_when_drained: Some(true), ..to(SendQueueDrain) };
        let tuning = QpChanges {
            initiator_depth: Some(self.random.random()),
            ack_timeout: Some(self.random.random_range(0..40)),
            ..to(SendQueueDrain)
        };
        let access = Some(Access::from_bits_truncate(self.random.random()));
        let rights = QpChanges { access, ..QpChanges::default() };
        self.pick(&[init, receiving, sending, to(state), drain, tuning, rights])
    }

    fn body(&mut self, length: u32) -> Body {
        let syndrome = match self.random.random_range(0..10) {
            0 => Syndrome::ReceiverNotReady(RnrTimer::default()),
            1 => Syndrome::Nak(self.pick(&[Nak::InvalidRequest, Nak::RemoteAccess])),
            2 | 3 => Syndrome::Nak(Nak::Sequence),
            _ => Syndrome::ACK,
        };
        let (aeth, other_length) = (Aeth { syndrome, msn: Msn::default() }, self.length());
        let target =
            Reth { start: self.remote(), length: self.pick(&[length, length, other_length]) };
        let immediate = self.pick(&[None, Some(Immediate::default())]);
        let operation = AtomicOperation::FetchAdd { add: u64::MAX };
        match self.random.random_range(0..16) {
            0..3 => Body::Send(self.trailer()),
            3..6 => Body::Write { target, immediate },
            6 | 7 => Body::ReadRequest(Reth { length: other_length, ..target }),
            8 => Body::Atomic { target: target.start, operation },
            9 => Body::AtomicWrite(Reth { length: self.pick(&[8, other_length]), ..target }),
            10..13 => Body::ReadResponse(aeth),
            13 => Body::AtomicAcknowledge { aeth, original: 1 },
            _ => Body::Acknowledge(aeth),
        }
    }

    fn psn(&mut self, body: &Body) -> Psn {
        let QpAttributes { send_psn, receive_psn, .. } = self.node.qp.attributes();
        let oldest = send_psn.advance(self.node.qp.in_flight().wrapping_neg());
        let due = if body.is_response() { oldest } else { receive_psn };
        let lead = match self.rarely() {
            true => self.pick(&[Psn::HALF - 1, Psn::HALF, 100]),
            false => self.pick(&[0, 0, 0, 0, 0, 1, 2, -1, -2, -4_i32]).cast_unsigned(),
        };
        due.advance(lead)
    }

    /// A packet or a burst, and the MTU of a burst.
    pub fn frame(&mut self) -> (Frame, Option<PathMtu>) {
        use Position::*;
        let mut length = self.pick(&LENGTHS);
        let body = self.body(length);
        if !self.rarely() {
            length = match body {
                Body::Send(_) | Body::Write { .. } | Body::ReadResponse(_) => length,
                Body::AtomicWrite(_) => 8,
                _ => 0,
            };
        }
        let (plan, psn) = (self.node.plan, self.psn(&body));
        let headers = Headers {
            position: self.pick(&[Only, Only, Only, Only, First, Middle, Last]),
            ack_request: self.random.random(),
            datagram: Deth { qkey: QKEY, source: plan.peer() },
            shared_queue: SrqNumber::new(if self.rarely() { self.pick(&[0, 2]) } else { 1 }),
            ..Headers::new(plan.kind.service(), plan.qpn(), psn, body)
        };
        let burst_mtu = if self.rarely() { self.pick(&PathMtu::ALL) } else { plan.mtu };
        let frame = Frame { headers, payload: vec![0xee; length as usize] };
        let damaged = self.rarely().then(|| self.damage(&frame)).flatten();
        (damaged.unwrap_or(frame), self.pick(&[None, Some(burst_mtu), Some(burst_mtu)]))
    }

    /// The frame with one byte of its encoding replaced, if that still parses.
    fn damage(&mut self, Frame { headers, payload }: &Frame) -> Option<Frame> {
        let mut bytes = Packet { headers: *headers, payload }.to_bytes();
        let index = self.random.random_range(0..bytes.len().min(MAX_HEADERS_LENGTH));
        bytes[self.pick(&[0, index])] = self.random.random();
        let Packet { headers, payload } = Packet::parse(&bytes).ok()?;
        Some(Frame { headers, payload: payload.to_vec() })
    }
}
