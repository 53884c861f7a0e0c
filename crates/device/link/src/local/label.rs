//! What a frame's label says. Its first byte is one of the kinds below, or else the sender's path
//! MTU, with a run's transport headers after it.

use softrdma_transport::{Brief, Says, Transmit};
use softrdma_wire::{Headers, Immediate, Msn, PathMtu, Psn, Qpn, Route};

use super::direct::Note;
use super::ring::{Corrupt, Frame, Label, Words};
use crate::Arrival;

/// A routing header follows, which holds for the frames after it.
const ROUTE: u8 = 0;
/// Starts [`Words`]: the kind, the queue pair, the first PSN and the direction. A tally has the rest.
const DIRECT_COPY: u8 = 0x80;
/// These start [`Words`]: the kind with the path MTU and flags, the queue pair, the PSN, and the
/// immediate data or the MSN.
const BRIEF_SEND: u8 = 0x81;
const BRIEF_ACK: u8 = 0x82;

/// What Linux would have put in the IP header, for a datagram's receiver to see.
const USUAL_HOP_LIMIT: u8 = 64;

pub enum Delivery<'a> {
    Run(&'a Arrival<'a>),
    /// A queue pair's peer has carried out requests by itself.
    DirectCopy(Note),
}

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
pub(super) fn of_note(note: &Note) -> Words {
    [DIRECT_COPY.into(), note.qpn.get(), note.psn.get(), note.is_read.into()]
}

#[inline]
pub(super) fn of_run(run: &Transmit<'_>) -> Label {
    let mut label = with(run.mtu.code(), &[]);
    let room = label.bytes[1..].first_chunk_mut().expect("a label has room for any headers");
    label.length += run.headers.encode(run.length as usize, room);
    label
}

#[inline(always)]
pub(super) fn of_brief(Brief { destination, psn, mtu, says }: Brief) -> Words {
    let (kind, [first, second], last) = match says {
        Says::Send { solicited, immediate } => {
            let data = u32::from_le_bytes(immediate.unwrap_or_default().0);
            (BRIEF_SEND, [solicited, immediate.is_some()], data)
        }
        Says::Ack(msn) => (BRIEF_ACK, [false; 2], msn.get()),
    };
    let head = u32::from_le_bytes([kind, mtu.code(), first.into(), second.into()]);
    [head, destination.get(), psn.get(), last]
}

#[inline(always)]
pub(super) fn read_brief([head, destination, psn, last]: Words) -> Option<Brief> {
    let [kind, mtu, solicited, has_immediate] = head.to_le_bytes();
    let says = match kind {
        BRIEF_SEND => Says::Send {
            solicited: solicited != 0,
            immediate: (has_immediate != 0).then_some(Immediate(last.to_le_bytes())),
        },
        BRIEF_ACK => Says::Ack(Msn::new(last)),
        _ => return None,
    };
    let (destination, psn) = (Qpn::new(destination), Psn::new(psn));
    Some(Brief { destination, psn, mtu: PathMtu::from_code(mtu)?, says })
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
        (&(BRIEF_SEND | BRIEF_ACK), _) => {
            let brief = read_brief(words()?).ok_or(Corrupt)?;
            deliver(Delivery::Run(&brief.incoming(route, payload, payload.len() as u32)));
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
