//! What a frame's header says. Its first word is one of the kinds below, or else the sender's path MTU,
//! with a burst's transport headers after it.

use softrdma_transport::Transmit;
use softrdma_wire::{Headers, PathMtu, Psn, Qpn, Route};

use super::direct::PsnUpdate;
use super::ring::{Corrupt, Frame, FrameHeader};
use crate::Arrival;

const KIND: usize = 4;
/// A routing header follows, which holds for the frames after it.
const ROUTE: u8 = 0;
/// Starts four words: the kind, the queue pair, the first PSN and the direction. A tally has the rest.
const DIRECT_COPY: u8 = 0x80;

pub enum Delivery<'a> {
    Burst(&'a Arrival<'a>),
    /// A queue pair's peer has carried out requests by itself.
    DirectCopy(PsnUpdate),
}

#[inline(always)]
fn with(kind: u8, rest: &[u8]) -> FrameHeader {
    let mut frame_header = FrameHeader::of_length(KIND + rest.len());
    frame_header.bytes[..KIND].copy_from_slice(&u32::from(kind).to_le_bytes());
    frame_header.bytes[KIND..][..rest.len()].copy_from_slice(rest);
    frame_header
}

pub(super) fn of_route(route: &Route) -> FrameHeader {
    let hop_limit = route.sent_hop_limit();
    with(ROUTE, &Route { hop_limit, ..*route }.grh(0))
}

#[inline]
pub(super) fn of_psn_update(psn_update: &PsnUpdate) -> FrameHeader {
    let words = [
        DIRECT_COPY.into(),
        psn_update.qpn.get(),
        psn_update.psn.get(),
        u32::from(psn_update.is_read),
    ];
    with(DIRECT_COPY, &words.map(u32::to_le_bytes).as_flattened()[KIND..])
}

#[inline(always)]
pub(super) fn of_burst(burst: &Transmit<'_>) -> FrameHeader {
    let mut frame_header = with(burst.mtu.code(), &[]);
    let room =
        frame_header.bytes[KIND..].first_chunk_mut().expect("a frame has room for any headers");
    frame_header.length += burst.headers.encode(burst.length as usize, room);
    frame_header
}

#[inline(always)]
pub(super) fn read(
    frame @ Frame { frame_header, payload, .. }: Frame<'_>,
    route: &mut Route,
    deliver: &mut impl FnMut(Delivery<'_>),
) -> Result<(), Corrupt> {
    let words =
        || Ok(frame_header.as_chunks().0.first_chunk().ok_or(Corrupt)?.map(u32::from_le_bytes));
    let ([kind, ..], rest) = frame_header.split_first_chunk::<KIND>().ok_or(Corrupt)?;
    match (kind, rest) {
        (&ROUTE, rest) => *route = rest.first_chunk().and_then(Route::from_grh).ok_or(Corrupt)?,
        (&DIRECT_COPY, _) => {
            let [_, qpn, psn, is_read] = words()?;
            let (qpn, psn, tally) = (Qpn::new(qpn), Psn::new(psn), frame.take_tally());
            deliver(Delivery::DirectCopy(PsnUpdate::from_tally(qpn, psn, is_read != 0, tally)));
        }
        (&mtu, rest) => {
            let burst_mtu = Some(PathMtu::from_code(mtu).ok_or(Corrupt)?);
            let headers = Headers::parse(rest).or(Err(Corrupt))?.headers;
            let length = payload.len() as u32;
            deliver(Delivery::Burst(&Arrival { route, headers, payload, length, burst_mtu }));
        }
    }
    Ok(())
}
