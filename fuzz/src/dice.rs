//! Turns a fuzzer's bytes into choices. Past their end every choice is the first, or zero.

use std::collections::VecDeque;
use std::time::Duration;

use rand::RngCore;

/// Where lengths and offsets overflow, or change their sign.
const EDGES: [u64; 8] = [1 << 8, 1 << 12, 1 << 16, 1 << 24, 1 << 31, 1 << 32, 1 << 63, 0];

pub struct Dice(VecDeque<u8>);

impl Dice {
    pub fn new(input: &[u8]) -> Self {
        Self(input.to_vec().into())
    }

    pub fn is_spent(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.pop_front().unwrap_or(0)
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.byte())
    }

    /// `end` is from 1 to 65,536.
    pub fn below(&mut self, end: usize) -> usize {
        let high = if end > 256 { self.byte() } else { 0 };
        usize::from(u16::from_be_bytes([high, self.byte()])) % end
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    /// True one time in sixteen.
    pub fn rarely(&mut self) -> bool {
        self.byte() % 16 == 13
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// One of the last few, which are the likeliest still to matter.
    pub fn recent<T: Clone>(&mut self, history: &[T]) -> Option<T> {
        (!history.is_empty())
            .then(|| history[history.len() - 1 - self.below(history.len().min(8))].clone())
    }

    /// Mostly small, and often beside a power of two. Cut it to the width that is wanted.
    pub fn number(&mut self) -> u64 {
        match self.byte() {
            small @ ..0xa0 => u64::from(small % 8),
            0xa0..0xc0 => self.byte().into(),
            near @ 0xc0..0xf0 => {
                self.pick(&EDGES).wrapping_add(u64::from(near % 4)).wrapping_sub(2)
            }
            0xf0..0xfc => u16::from_le_bytes(self.array()).into(),
            _ => u64::from_le_bytes(self.array()),
        }
    }

    /// As a rule `usual`.
    pub fn mostly(&mut self, usual: u32) -> u32 {
        if self.rarely() { usual ^ self.number() as u32 } else { usual }
    }

    pub fn bytes(&mut self, most: usize) -> Vec<u8> {
        let length = self.below(most + 1).min(self.0.len());
        self.0.drain(..length).collect()
    }

    /// Mostly zeroes, as in the reserved fields that parsers check first.
    pub fn sparse(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        for _ in 0..self.below(6).min(length) {
            bytes[self.below(length.min(64))] = self.byte();
        }
        bytes
    }

    pub fn wait(&mut self) -> Duration {
        Duration::from_millis(self.pick(&[1, 100, 600, 5000, 50_000, 200_000]))
    }

    /// Changes a few bytes, and perhaps the length.
    pub fn damage(&mut self, bytes: &mut Vec<u8>) {
        for _ in 0..=self.below(3) {
            let at = self.below((bytes.len() + 1).min(1 << 16));
            match (self.below(8), bytes.get_mut(at)) {
                (0..6, Some(byte)) => *byte = self.byte(),
                (6, _) => bytes.truncate(at),
                _ => drop(bytes.splice(at..at, self.bytes(32))),
            }
        }
    }

    pub fn rarely_damage(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.rarely() {
            self.damage(&mut bytes);
        }
        bytes
    }
}

/// Each draw takes one byte, so that changing one changes one choice.
impl RngCore for Dice {
    fn next_u32(&mut self) -> u32 {
        u32::from_ne_bytes([self.byte(); 4])
    }

    fn next_u64(&mut self) -> u64 {
        u64::from_ne_bytes([self.byte(); 8])
    }

    fn fill_bytes(&mut self, bytes: &mut [u8]) {
        bytes.fill_with(|| self.byte());
    }
}
