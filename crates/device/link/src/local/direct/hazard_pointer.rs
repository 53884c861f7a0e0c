//! How an initiator says that it is copying, and how the memory's owner sees that.
//!
//! The initiator sets its hazard pointer, then reads the MR table. The owner changes the MR table, then reads the
//! hazard pointer. With a full fence between the two steps on each side, at least one sees the other.

use softrdma_wire::{Key, Qpn};

use crate::local::atomic::{AtomicU64, Ordering, fence};

/// Lives in a ring's shared memory. Only the ring's producer writes it.
#[repr(C)]
pub(in crate::local) struct HazardPointer {
    /// Odd during a copy.
    turn: AtomicU64,
    subject: AtomicU64,
}

/// What an owner is taking back.
#[derive(Clone, Copy)]
pub enum Revoked {
    Qp(Qpn),
    Key(Key),
    Everything,
}

impl HazardPointer {
    #[inline]
    pub fn hold<T>(&self, qpn: Qpn, key: Key, copy: impl FnOnce() -> T) -> T {
        let turn = self.turn.load(Ordering::Relaxed) | 1;
        self.subject.store(u64::from(qpn.get()) << 32 | u64::from(key.0), Ordering::Release);
        self.turn.store(turn, Ordering::Release);
        fence(Ordering::SeqCst);
        let result = copy();
        self.turn.store(turn.wrapping_add(1), Ordering::Release);
        result
    }

    /// Whether a copy that may use `revoked` is under way. Once this is false, none that began
    /// before the revocation is.
    pub fn concerns(&self, revoked: Revoked) -> bool {
        fence(Ordering::SeqCst);
        let (turn, subject) =
            (self.turn.load(Ordering::Acquire), self.subject.load(Ordering::Acquire));
        turn % 2 == 1
            && match revoked {
                Revoked::Qp(qpn) => subject >> 32 == u64::from(qpn.get()),
                Revoked::Key(key) => subject as u32 == key.0,
                Revoked::Everything => true,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hazard_pointer_concerns_only_what_it_names_and_only_while_it_is_held() {
        let hazard_pointer = HazardPointer { turn: AtomicU64::new(0), subject: AtomicU64::new(0) };
        let concerns = |revoked| hazard_pointer.concerns(revoked);
        let (qpn, key) = (Qpn::new(7), Key(9));
        hazard_pointer.hold(qpn, key, || {
            assert_eq!([Revoked::Qp(qpn), Revoked::Key(key)].map(concerns), [true; 2]);
            assert_eq!([Revoked::Qp(Qpn::new(9)), Revoked::Key(Key(7))].map(concerns), [false; 2]);
        });
        assert!(!concerns(Revoked::Key(key)));
    }
}
