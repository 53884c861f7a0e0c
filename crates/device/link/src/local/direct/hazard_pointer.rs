//! How an initiator says that it is copying, and how the memory's owner sees that.
//!
//! The initiator sets its hazard pointer, then reads the MR table. The owner changes the MR table, then reads the
//! hazard pointer. With a full fence between the two steps on each side, at least one sees the other.
//!
//! An initiator that is stopped may hold the pointer for ever. So for a copy through the kernel, the
//! remote `iovec`s are here too. The owner zeroes their addresses, and a call that has yet to begin fails.

use softrdma_wire::{Key, Qpn};

use crate::local::atomic::{AtomicU64, Ordering, fence};

/// Lives in a ring's shared memory. The ring's consumer writes only zeroes, to `remote`.
#[repr(C)]
pub(in crate::local) struct HazardPointer {
    /// Odd during a copy.
    turn: AtomicU64,
    subject: AtomicU64,
    /// Two `iovec`s.
    remote: [AtomicU64; 4],
}

/// In `subject`.
const THROUGH_KERNEL: u64 = 1 << 63;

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
        self.hold_subject(subject(qpn, key), copy)
    }

    /// `copy` gets two `iovec`s with these addresses and lengths, and must use no others.
    pub fn hold_for_kernel<T>(
        &self,
        qpn: Qpn,
        key: Key,
        remote: [(u64, usize); 2],
        copy: impl FnOnce(*const libc::iovec) -> T,
    ) -> T {
        let words = remote.map(|(address, length)| [address, length as u64]);
        self.remote
            .iter()
            .zip(words.as_flattened())
            .for_each(|(word, value)| word.store(*value, Ordering::Relaxed));
        self.hold_subject(subject(qpn, key) | THROUGH_KERNEL, || copy(self.remote.as_ptr().cast()))
    }

    /// Spoils a copy through the kernel that has not begun, and gives its turn. Follows [`Self::concerns`].
    pub fn cancel(&self) -> Option<u64> {
        let turn = self.turn.load(Ordering::Acquire);
        (self.subject.load(Ordering::Acquire) & THROUGH_KERNEL != 0).then(|| {
            self.remote.iter().step_by(2).for_each(|address| address.store(0, Ordering::SeqCst));
            turn
        })
    }

    #[inline]
    fn hold_subject<T>(&self, subject: u64, copy: impl FnOnce() -> T) -> T {
        let turn = self.turn.load(Ordering::Relaxed) | 1;
        self.subject.store(subject, Ordering::Release);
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
                Revoked::Qp(qpn) => (subject & !THROUGH_KERNEL) >> 32 == u64::from(qpn.get()),
                Revoked::Key(key) => subject as u32 == key.0,
                Revoked::Everything => true,
            }
    }
}

#[inline]
fn subject(qpn: Qpn, key: Key) -> u64 {
    u64::from(qpn.get()) << 32 | u64::from(key.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hazard_pointer_concerns_only_what_it_names_and_only_while_it_is_held() {
        let hazard_pointer = HazardPointer {
            turn: AtomicU64::new(0),
            subject: AtomicU64::new(0),
            remote: Default::default(),
        };
        let concerns = |revoked| hazard_pointer.concerns(revoked);
        let (qpn, key) = (Qpn::new(7), Key(9));
        hazard_pointer.hold(qpn, key, || {
            assert_eq!([Revoked::Qp(qpn), Revoked::Key(key)].map(concerns), [true; 2]);
            assert_eq!([Revoked::Qp(Qpn::new(9)), Revoked::Key(Key(7))].map(concerns), [false; 2]);
        });
        assert!(!concerns(Revoked::Key(key)));
    }
}
