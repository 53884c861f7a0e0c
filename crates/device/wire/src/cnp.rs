//! The congestion notification packet (A17.9.3): a base header, 16 reserved bytes and the CRC.

use crate::{Headers, PartitionKey, Qpn, packet_length};

const OPCODE: u8 = 0x81;
const BECN: u8 = 0x40;

/// It goes to the queue pair whose packet has arrived with ECN's mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cnp(pub Qpn);

impl Cnp {
    pub const LENGTH: usize = packet_length(Headers::BASE_LENGTH, 16);

    #[inline]
    pub fn parse(packet: &[u8]) -> Option<Self> {
        match *packet {
            [OPCODE, _, _, _, _, high, middle, low, ..] if packet.len() == Self::LENGTH => {
                Some(Self(Qpn::new(u32::from_be_bytes([0, high, middle, low]))))
            }
            _ => None,
        }
    }

    /// With room for the CRC.
    pub fn to_bytes(self) -> [u8; Self::LENGTH] {
        let ([first, second], [_, high, middle, low]) =
            (PartitionKey::DEFAULT.0.to_be_bytes(), self.0.get().to_be_bytes());
        let mut packet = [0; Self::LENGTH];
        packet[..8].copy_from_slice(&[OPCODE, 0, first, second, BECN, high, middle, low]);
        packet
    }
}
