//! The direct path: an initiator and the memory's owner never touch the same bytes at once.

use loom::thread::JoinHandle;
use softrdma_transport::{Access, DomainId, Offer, OneSided, Region};
use softrdma_wire::{Key, PathMtu, Psn, Qpn, RemoteAddress};

use super::atomic::without_idle_stores;
use super::direct::{Backing, MrEntry, Publisher, Revoked};
use super::ends::{Inbound, Outbound};
use super::frame_header::Delivery;
use super::setup::ring;
use crate::SharedBytes;
use crate::execution::{explore, reach, spawn};
use crate::memory::{self, LINE};

const INITIATOR: Qpn = Qpn::new(0x4001);
const RESPONDER: Qpn = Qpn::new(0x8001);
const MTU: PathMtu = PathMtu::Bytes1024;
const DOMAIN: DomainId = DomainId(1);
/// Each opens the area of its index. The last has the first's place in the MR table.
const KEYS: [Key; 3] = [Key(0x100), Key(0x200), Key(0x20_0100)];
const COPIED: [u8; 8] = *b"copied!!";

struct Owner {
    publisher: Publisher,
    ring: Inbound,
    areas: *mut u8,
}

impl Owner {
    fn area(&self, index: usize) -> *mut u8 {
        self.areas.wrapping_add(index * LINE)
    }

    fn list(&self, index: usize) {
        let at = |index| self.area(index).expose_provenance() as u64;
        let (address, access) = (at(index), Access::REMOTE_WRITE);
        let region = Region { domain: DOMAIN, address, length: LINE as u64, iova: 0, access };
        let length = (KEYS.len() * LINE) as u64;
        let backing = Some(Backing { inode: 1, address: at(0), length, ..Backing::default() });
        self.publisher.list(KEYS[index], MrEntry { region, backing });
    }

    fn has_copy(&self, index: usize) -> bool {
        // SAFETY: an area is longer than that, and lasts as long as the run.
        memory::read(unsafe { SharedBytes::new(self.area(index), COPIED.len()) }) == COPIED
    }

    /// As a program does that has its memory back.
    fn reuse(&self, index: usize) {
        // SAFETY: an area is longer than that, and lasts as long as the run.
        unsafe { self.area(index).write_bytes(0xee, COPIED.len()) };
        memory::notice_writes();
    }

    /// Says whether it did.
    fn reuse_unless_claimed(&self, revoked: Revoked) -> bool {
        let is_free = !self.ring.is_copying(revoked);
        reach(if is_free { "free" } else { "claimed" });
        if is_free {
            self.reuse(0);
        }
        is_free
    }
}

/// Runs `work` as the owner, who has listed the first two keys.
fn as_owner(work: impl FnOnce(&mut Owner, Outbound)) {
    let publisher = Publisher::new().unwrap();
    let (outbound, inbound) = ring(Some(publisher.file()));
    let areas = memory::file(0, KEYS.len() * LINE);
    let mut owner = Owner { publisher, ring: inbound, areas };
    let offer = Offer { peer: INITIATOR, mtu: MTU, domain: DOMAIN, access: Access::REMOTE_WRITE };
    owner.publisher.set_offer(RESPONDER, Some(offer));
    (0..2).for_each(|index| owner.list(index));
    memory::watch(areas.addr());
    owner.publisher.liveness_futex().during(|| work(&mut owner, outbound));
}

/// Starts an initiator that writes to each of `areas`, and says which writes it made.
fn write_to<const N: usize>(mut ring: Outbound, areas: [usize; N]) -> JoinHandle<[bool; N]> {
    spawn(move || {
        std::array::from_fn(|number| {
            let request = OneSided {
                initiator: INITIATOR,
                responder: RESPONDER,
                mtu: MTU,
                psn: Psn::new(number as u32),
                access: Access::REMOTE_WRITE,
                remote: RemoteAddress { address: 0, key: KEYS[areas[number]] },
                length: COPIED.len() as u32,
            };
            let pieces = std::iter::once(COPIED[..].into());
            // SAFETY: a write only reads its pieces.
            let is_copied = unsafe { ring.copy(&request, pieces) };
            reach(if is_copied { "copied" } else { "refused" });
            is_copied
        })
    })
}

/// The second copy may join the first's PSN update, just as the responder takes it.
pub fn notes_tell_of_each_copy_once() {
    explore(&["copied", "joined", "apart"], || {
        as_owner(|owner, outbound| {
            assert!(owner.ring.prepare_to_sleep());
            let initiator = write_to(outbound, [0, 1]);
            let mut told = 0;
            let mut look = |owner: &mut Owner| {
                let deliver = &mut |delivery: Delivery<'_>| match delivery {
                    Delivery::DirectCopy(psn_update) => {
                        assert_eq!(
                            (psn_update.psn, psn_update.packets),
                            (Psn::new(told), psn_update.requests)
                        );
                        reach(if psn_update.requests == 2 { "joined" } else { "apart" });
                        for area in told..told + psn_update.requests {
                            let start = owner.areas.wrapping_add(area as usize * LINE);
                            // SAFETY: an area is longer than that, and lasts as long as the run.
                            let bytes = unsafe { SharedBytes::new(start, COPIED.len()) };
                            assert_eq!(memory::read(bytes), COPIED);
                        }
                        told += psn_update.requests;
                    }
                    Delivery::Burst(_) => panic!("nobody sent a burst"),
                };
                assert!(
                    !owner.ring.consumer.has_frame() || owner.ring.receive(true, deliver).is_ok()
                );
            };
            look(owner);
            initiator.join().unwrap();
            look(owner);
            assert_eq!(told, 2);
        });
    });
}

const ALL_OUTCOMES: &[&str] = &["copied", "refused", "free", "claimed"];

/// A copy with another key comes before or after, and takes over the hazard pointer.
pub fn no_copy_outlasts_its_key() {
    for areas in [[0, 1], [1, 0]] {
        explore(ALL_OUTCOMES, move || {
            as_owner(|owner, outbound| {
                let initiator = write_to(outbound, areas);
                owner.publisher.withdraw(KEYS[0]);
                let is_reused = owner.reuse_unless_claimed(Revoked::Key(KEYS[0]));
                initiator.join().unwrap();
                assert!(!(is_reused && owner.has_copy(0)) && owner.has_copy(1));
            });
        });
    }
}

pub fn no_copy_outlasts_its_queue_pair() {
    explore(ALL_OUTCOMES, || {
        as_owner(|owner, outbound| {
            let initiator = write_to(outbound, [0]);
            owner.publisher.set_offer(RESPONDER, None);
            let is_reused = owner.reuse_unless_claimed(Revoked::Qp(RESPONDER));
            initiator.join().unwrap();
            assert!(!(is_reused && owner.has_copy(0)));
        });
    });
}

/// As when pages move. The check is loom's, for a race between the copy and the reuse.
pub fn no_copy_runs_during_a_pause() {
    explore(ALL_OUTCOMES, || {
        as_owner(|owner, outbound| {
            let initiator = write_to(outbound, [0]);
            owner.publisher.pause(true);
            owner.reuse_unless_claimed(Revoked::Everything);
            owner.publisher.pause(false);
            initiator.join().unwrap();
        });
    });
}

/// One key takes another's place while either is in use.
pub fn listings_are_never_mixed() {
    for area in [0, 2] {
        explore(&["copied", "refused"], move || {
            as_owner(|owner, outbound| {
                let initiator = write_to(outbound, [area]);
                owner.publisher.withdraw(KEYS[0]);
                owner.reuse(2);
                without_idle_stores(|| owner.list(2));
                let [is_copied] = initiator.join().unwrap();
                assert_eq!([owner.has_copy(area), owner.has_copy(2 - area)], [is_copied, false]);
            });
        });
    }
}
