//! The invariant CRC (A17.3.3).
//!
//! It covers the IPv4 identification, which a UDP socket neither sets nor shows. A sender must
//! predict the field. A receiver can solve for it, because a CRC is linear: the difference between
//! two CRCs is the difference between their inputs, times a power of x.

use crate::address::{IPV4_HEADER_LENGTH, UDP_HEADER_LENGTH};
use crate::{GRH_LENGTH, Gid, MAX_PACKET_LENGTH, ROCE_PORT, Route};

pub const ICRC_LENGTH: usize = 4;

/// The base transport header's congestion bits, which switches may change.
const VARIANT_BYTE: usize = 4;
/// From the start of the identification to the end of the UDP header, in 32-bit words.
const WORDS_FROM_IDENTIFICATION: usize = 6;

/// The parts of the IP and UDP headers that differ between senders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    pub source: Gid,
    pub destination: Gid,
    pub source_port: u16,
}

/// The CRC for packets of one flow and one length.
#[derive(Clone)]
pub struct Icrc {
    /// The CRC of everything before the UDP payload, with identification 0.
    prefix: u32,
    ipv4: bool,
}

impl Icrc {
    /// `length` is that of the UDP payload, the CRC included.
    pub fn new(flow: &Flow, length: u16) -> Self {
        let (source, destination) = (flow.source, flow.destination);
        let mut ip =
            Route { source, destination, hop_limit: 0xff, traffic_class: 0xff }.ip_header(length);
        let ipv4 = source.is_ipv4();
        let ip = if ipv4 {
            let header = &mut ip[GRH_LENGTH - IPV4_HEADER_LENGTH..];
            header[10..12].fill(0xff);
            header
        } else {
            ip[1..4].fill(0xff);
            &mut ip
        };
        let udp = [flow.source_port, ROCE_PORT, length.wrapping_add(UDP_HEADER_LENGTH), 0xffff];
        // Eight bytes of ones stand for InfiniBand's local routing header.
        let mut masked = [0xff; 8 + GRH_LENGTH + 8];
        let end = 8 + ip.len() + 8;
        masked[8..end - 8].copy_from_slice(ip);
        masked[end - 8..end].copy_from_slice(udp.map(u16::to_be_bytes).as_flattened());
        Self { prefix: crc32fast::hash(&masked[..end]), ipv4 }
    }

    /// Fills the last four bytes of `packet`, which will travel with this IPv4 identification.
    #[inline]
    pub fn write_icrc(&self, packet: &mut [u8], identification: u16) {
        if let Some((covered, crc)) = packet.split_last_chunk_mut() {
            *crc = self.compute(covered, identification).to_le_bytes();
        }
    }

    /// The IPv4 identification for which `packet` is intact, if there is one. A right `guess`
    /// saves solving for it. IPv6 has no such field, so an intact packet gives 0.
    ///
    /// `packet` is unchanged afterwards.
    #[inline]
    pub fn identify(&self, packet: &mut [u8], guess: u16) -> Option<u16> {
        let (covered, crc) = packet.split_last_chunk_mut()?;
        let difference = self.compute(covered, guess) ^ u32::from_le_bytes(*crc);
        if difference == 0 {
            return Some(if self.ipv4 { guess } else { 0 });
        }
        if !self.ipv4 || !covered.len().is_multiple_of(4) {
            return None;
        }
        let rewind = REWIND_BY_WORDS.get(WORDS_FROM_IDENTIFICATION + covered.len() / 4)?;
        let flipped = u16::try_from(multiply(difference, *rewind)).ok()?;
        Some(guess ^ flipped.swap_bytes())
    }

    #[inline]
    fn compute(&self, covered: &mut [u8], identification: u16) -> u32 {
        let [high, low] = if self.ipv4 { identification.to_be_bytes() } else { [0, 0] };
        let effect = IDENTIFICATION[0][usize::from(high)] ^ IDENTIFICATION[1][usize::from(low)];
        let mut crc = crc32fast::Hasher::new_with_initial(self.prefix ^ effect);
        // Masking in place keeps the packet one piece, which is what makes the CRC fast.
        let variant = covered.get_mut(VARIANT_BYTE).map(|byte| std::mem::replace(byte, 0xff));
        crc.update(covered);
        if let Some(variant) = variant {
            covered[VARIANT_BYTE] = variant;
        }
        crc.finalize()
    }
}

// Polynomials over GF(2) modulo CRC-32's, in its reflected order: bit 31 is the constant term.
const POLYNOMIAL: u32 = 0xedb8_8320;
const ONE: u32 = 1 << 31;

const fn times_x(value: u32) -> u32 {
    value >> 1 ^ (POLYNOMIAL * (value & 1))
}

const fn over_x(value: u32) -> u32 {
    if value & ONE == 0 { value << 1 } else { (value ^ POLYNOMIAL) << 1 | 1 }
}

fn multiply(left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    for bit in (0..32).rev() {
        product ^= right * (left >> bit & 1);
        right = times_x(right);
    }
    product
}

/// What each value of the identification's two bytes does to the prefix.
static IDENTIFICATION: [[u32; 256]; 2] = {
    let mut table = [[0; 256]; 2];
    let mut entry = 0;
    while entry < 512 {
        let (byte, value) = (entry / 256, entry % 256);
        let mut effect = (value as u32) << (8 * byte);
        let mut bits = 0;
        while bits < 32 * WORDS_FROM_IDENTIFICATION {
            effect = times_x(effect);
            bits += 1;
        }
        table[byte][value] = effect;
        entry += 1;
    }
    table
};

const REWIND_LENGTH: usize = WORDS_FROM_IDENTIFICATION + MAX_PACKET_LENGTH / 4;

/// The factor that undoes so many words of input.
static REWIND_BY_WORDS: [u32; REWIND_LENGTH] = {
    let mut table = [ONE; REWIND_LENGTH];
    let (mut factor, mut bits) = (ONE, 1);
    while bits <= 32 * (REWIND_LENGTH - 1) {
        factor = over_x(factor);
        if bits % 32 == 0 {
            table[bits / 32] = factor;
        }
        bits += 1;
    }
    table
};
