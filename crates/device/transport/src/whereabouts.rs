//! Asking what has become of a peer that gives no answer. Only the checker asks.
//!
//! The question and the answer are MADs of a vendor's class, sent as datagrams to the two queue pairs themselves.
//! Other stacks drop a datagram for a connected queue pair.

use std::time::Duration;

use softrdma_wire::{Gid, Headers, Qpn, VendorMethod};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    NeverExisted,
    /// It has been destroyed, or its process has ended.
    Gone,
    NeverReady,
    /// It has been ready, and is no more.
    Stopped,
    Connected {
        peer: Qpn,
        source: Gid,
        destination: Gid,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub whereabouts: Whereabouts,
    /// For how long the one who answers has known.
    pub age: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inquiry {
    pub asker: Qpn,
    pub subject: Qpn,
    pub answer: Option<Standing>,
}

impl Inquiry {
    pub fn headers(&self) -> Headers {
        let (destination, source) = if self.answer.is_some() {
            (self.asker, self.subject)
        } else {
            (self.subject, self.asker)
        };
        let mut headers = Headers { destination, ..Headers::management() };
        headers.datagram.source = source;
        headers
    }

    pub fn to_bytes(&self) -> [u8; 256] {
        let (mut peer, mut gids) = (Qpn::default(), [[0; 16]; 2]);
        let code = match self.answer.map(|standing| standing.whereabouts) {
            None => 0,
            Some(Whereabouts::NeverExisted) => 1,
            Some(Whereabouts::Gone) => 2,
            Some(Whereabouts::NeverReady) => 3,
            Some(Whereabouts::Stopped) => 4,
            Some(Whereabouts::Connected { peer: its_peer, source, destination }) => {
                (peer, gids) = (its_peer, [source.0, destination.0]);
                5
            }
        };
        let numbers =
            [code, self.asker.get(), self.subject.get(), peer.get()].map(u32::to_be_bytes);
        let age = self.answer.map_or(0, |standing| standing.age.as_micros() as u64).to_be_bytes();
        VendorMethod::Get.wrap(&[numbers.as_flattened(), &age, gids.as_flattened()].concat())
    }

    pub fn parse(mad: &[u8]) -> Option<Self> {
        let data = VendorMethod::Get.data_of(mad)?;
        let [code, asker, subject, peer] =
            data.as_chunks().0.first_chunk()?.map(u32::from_be_bytes);
        let (age, gids) = data.get(16..)?.split_first_chunk()?;
        let [source, destination] = gids.as_chunks().0.first_chunk()?.map(Gid);
        let whereabouts = match code {
            0 => None,
            1 => Some(Whereabouts::NeverExisted),
            2 => Some(Whereabouts::Gone),
            3 => Some(Whereabouts::NeverReady),
            4 => Some(Whereabouts::Stopped),
            5 => Some(Whereabouts::Connected { peer: Qpn::new(peer), source, destination }),
            _ => return None,
        };
        let age = Duration::from_micros(u64::from_be_bytes(*age));
        let answer = whereabouts.map(|whereabouts| Standing { whereabouts, age });
        Some(Self { asker: Qpn::new(asker), subject: Qpn::new(subject), answer })
    }
}
