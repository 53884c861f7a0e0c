//! Connection management messages between two hosts.

use std::net::IpAddr;
use std::sync::LazyLock;

use softrdma_transport::cm::RoutedMad;
use softrdma_wire::cm::{CommId, IpHeader, Mad, Message};
use softrdma_wire::{Gid, Route};

use crate::{Dice, captures};

const KIND_AT: usize = 17;
const FIRST_KIND: u8 = 0x10;
const KINDS: usize = 9;
/// Most messages start with the sender's id and the recipient's.
const IDS_AT: [usize; 2] = [24, 28];

static CAPTURED: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    captures::sends("cm-").into_iter().filter(|bytes| Mad::parse(bytes).is_ok()).collect()
});

pub fn address(host: usize) -> IpAddr {
    [198, 51, 100, 1 + host as u8].into()
}

pub fn route_from(host: usize) -> Route {
    Route::new(Gid::from(address(host)), Gid::from(address(1 - host)))
}

/// One of Linux's messages or of those `seen`, perhaps of another kind and with some of `ids`.
pub fn forge(dice: &mut Dice, seen: &[RoutedMad], ids: &[CommId]) -> Option<RoutedMad> {
    let (route, mut bytes) = match dice.recent(seen).filter(|_| dice.flag()) {
        Some(RoutedMad { route, mad }) => (route, mad.to_bytes().to_vec()),
        None => (route_from(dice.below(2)), dice.pick(&CAPTURED)),
    };
    if dice.flag() {
        bytes[KIND_AT] = FIRST_KIND + dice.below(KINDS) as u8;
    }
    for at in IDS_AT {
        if dice.flag() {
            let id = dice.recent(ids).filter(|_| !dice.rarely()).unwrap_or(CommId::UNKNOWN);
            bytes[at..][..4].copy_from_slice(&id.0.to_be_bytes());
        }
    }
    if dice.flag() {
        dice.damage(&mut bytes);
    }
    let mad = Mad::parse(&bytes).ok()?;
    assert_eq!(Mad::parse(&mad.to_bytes()), Ok(mad));
    if let Message::Request(request) = &mad.message
        && let Some((header, _)) = IpHeader::parse(&request.data.0)
    {
        assert_eq!(IpHeader::parse(&header.to_bytes()), Some((header, &[][..])));
    }
    Some(RoutedMad { route: if dice.rarely() { route.reversed() } else { route }, mad })
}
