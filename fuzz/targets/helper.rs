//! The helper's messages, and what it does with claims, wills and the network's MADs.

#![no_main]

use std::fs::File;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;
use std::time::Instant;

use softrdma_fuzz::Dice;
use softrdma_fuzz::mads::{address, forge};
use softrdma_host::cm::{Claim, ClaimId, CmRouter, ForwardedMad, Request, Usage};
use softrdma_host::{Connection, Slot, fuzzing as protocol};
use softrdma_transport::cm::RoutedMad;
use softrdma_wire::cm::{CommId, ServiceId};

const PROCESSES: usize = 3;
/// Far more than the repeats of any one will.
const MAX_TIMEOUTS_FOR_A_MAD: usize = 100;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (dice, mut now) = (&mut Dice::new(input), Instant::now());
    let (mut cm_router, mut mads) = (CmRouter::default(), Vec::new());
    let slots: Vec<_> = Slot::all().take(PROCESSES).collect();
    let ids: Vec<_> =
        slots.iter().flat_map(|slot| [1, 2].map(|n| CommId::new(slot.get(), n))).collect();
    slots.iter().for_each(|slot| attach(&mut cm_router, *slot));
    while !dice.is_spent() {
        let slot = dice.pick(&slots);
        match dice.below(8) {
            0..3 => {
                let request = protocol::Request::Cm(request(dice, &mads, &ids));
                let bytes = dice.rarely_damage(postcard::to_stdvec(&request).unwrap());
                _ = postcard::from_bytes::<protocol::Reply>(&bytes);
                if let Ok(protocol::Request::Cm(request)) = postcard::from_bytes(&bytes) {
                    cm_router.handle_request(slot, request);
                }
            }
            3..6 => {
                let routed = forge(dice, &mads, &ids);
                let answer = routed.and_then(|routed| cm_router.handle_mad(now, &routed));
                mads.extend(answer.into_iter().chain(routed));
            }
            6 => {
                cm_router.detach(now, slot);
                attach(&mut cm_router, slot);
            }
            _ if dice.rarely() => cm_router.expect_returns(now),
            _ => {
                now += dice.wait();
                mads.extend(cm_router.poll_transmit(now));
                let overdue = cm_router.overdue_requests(now);
                mads.extend(overdue.iter().filter_map(|request| cm_router.refusal(now, request)));
            }
        }
    }

    // The helper can end only when nothing is left to send.
    slots.iter().for_each(|slot| cm_router.detach(now, *slot));
    for _ in 0..MAX_TIMEOUTS_FOR_A_MAD * input.len() {
        let Some(due) = cm_router.poll_timeout() else { break };
        cm_router.poll_transmit(due);
        cm_router.overdue_requests(due);
    }
    assert_eq!(cm_router.poll_timeout(), None);
});

/// The process counts as alive, and what is delivered to it is lost.
fn attach(cm_router: &mut CmRouter, slot: Slot) {
    let nowhere = OwnedFd::from(File::open("/dev/null").unwrap());
    cm_router.attach(slot, slot.get().into(), Connection(nowhere.into()));
}

fn request(dice: &mut Dice, mads: &[RoutedMad], ids: &[CommId]) -> Request {
    let wanted = dice.recent(mads).and_then(|routed| routed.mad.message.wanted_service());
    let wildcards = (Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into());
    let claim = Claim {
        service: wanted.unwrap_or_else(|| ServiceId(dice.number())),
        address: dice.pick(&[address(0), address(1), wildcards.0, wildcards.1]),
        one_family: dice.flag(),
        usage: dice.pick(&[Usage::Listening, Usage::Exclusive, Usage::Shared]),
    };
    let id = ClaimId(dice.number());
    match dice.below(4) {
        0 => Request::Claim { id, claim, any_port: dice.flag() },
        1 => Request::Restore(id, claim),
        2 => Request::Release(id),
        _ => {
            Request::Will(dice.pick(ids).0, forge(dice, mads, ids).as_ref().map(ForwardedMad::new))
        }
    }
}
