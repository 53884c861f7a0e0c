//! What a frame's label says. Its first byte is one of the kinds below, or else the sender's path
//! MTU, with a run's transport headers after it.

use softrdma_transport::Transmit;
use softrdma_wire::{Headers, PathMtu, Psn, Qpn, Route};

use super::direct::Note;
use super::ring::{Corrupt, Frame, Label};
use crate::Arrival;

/// A routing header follows, which holds for the frames after it.
const ROUTE: u8 = 0;
/// Starts four words: the kind, the queue pair, the first PSN and the direction. A tally has the rest.
const DIRECT_COPY: u8 = 0x80;

/// What Linux would have put in the IP header, for a datagram's receiver to see.
const USUAL_HOP_LIMIT: u8 = 64;

pub enum Delivery<'a> {
    Run(&'a Arrival<'a>),
    /// A queue pair's peer has carried out requests by itself.
    DirectCopy(Note),
}

#[inline(always)]
fn with(kind: u8, rest: &[u8]) -> Label {
    let mut label = Label::of_length(1 + rest.len());
    label.bytes[0] = kind;
    label.bytes[1..=rest.len()].copy_from_slice(rest);
    label
}

pub(super) fn of_route(route: &Route) -> Label {
    let hop_limit = if route.hop_limit == 0 { USUAL_HOP_LIMIT } else { route.hop_limit };
    with(ROUTE, &Route { hop_limit, ..*route }.grh(0))
}

#[inline]
pub(super) fn of_note(note: &Note) -> Label {
    let words = [DIRECT_COPY.into(), note.qpn.get(), note.psn.get(), u32::from(note.is_read)];
    with(DIRECT_COPY, &words.map(u32::to_le_bytes).as_flattened()[1..])
}

#[inline]
pub(super) fn of_run(run: &Transmit<'_>) -> Label {
    let mut label = with(run.mtu.code(), &[]);
    let room = label.bytes[1..].first_chunk_mut().expect("a label has room for any headers");
    label.length += run.headers.encode(run.length as usize, room);
    label
}

#[inline]
pub(super) fn read(
    frame @ Frame { label, payload, .. }: Frame<'_>,
    route: &mut Route,
    deliver: &mut impl FnMut(Delivery<'_>),
) -> Result<(), Corrupt> {
    let words = || Ok(label.as_chunks().0.first_chunk().ok_or(Corrupt)?.map(u32::from_le_bytes));
    match label.split_first().ok_or(Corrupt)? {
        (&ROUTE, rest) => *route = rest.first_chunk().and_then(Route::from_grh).ok_or(Corrupt)?,
        (&DIRECT_COPY, _) => {
            let [_, qpn, psn, is_read] = words()?;
            let (qpn, psn, tally) = (Qpn::new(qpn), Psn::new(psn), frame.take_tally());
            deliver(Delivery::DirectCopy(Note::from_tally(qpn, psn, is_read != 0, tally)));
        }
        (&mtu, rest) => {
            let run_mtu = Some(PathMtu::from_code(mtu).ok_or(Corrupt)?);
            let headers = Headers::parse(rest).or(Err(Corrupt))?.headers;
            let length = payload.len() as u32;
            deliver(Delivery::Run(&Arrival { route, headers, payload, length, run_mtu }));
        }
    }
    Ok(())
}
