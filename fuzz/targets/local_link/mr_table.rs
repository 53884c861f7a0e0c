//! The direct path's MR table, as a peer that writes anything leaves it, under an initiator's reads
//! and writes. A copy must be one that the MR table allows, lie within a sealed file, and move
//! exactly its own bytes.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{LazyLock, mpsc};
use std::thread;

use softrdma_fuzz::Dice;
use softrdma_link::fuzzing::{BareInitiator, sealed_file};
use softrdma_transport::{Access, OneSided};
use softrdma_wire::{Key, PathMtu, Psn, Qpn, RemoteAddress};

// The layout is stated again here, in words, as a peer would have it.
const PAUSE: u64 = 0;
const LIVENESS_FUTEX: u64 = 1;
const FIRST_QP: u64 = 8;
const QPS: u64 = 1 << 14;
const KEY_PLACES: u64 = 8192;
const KEY_WORDS: u64 = 10;
const WORDS: u64 = FIRST_QP + QPS + KEY_PLACES * KEY_WORDS;

const VIEW_STEP: u64 = 64 << 20;
const INITIATOR: Qpn = Qpn::new(0x4005);
const RESPONDERS: [Qpn; 2] = [Qpn::new(0x8000), Qpn::new(0xbfff)];
/// The first two share a place, the third has the last, and the fourth marks a free one.
const KEYS: [Key; 4] = [Key(0x101), Key(0x20_0102), Key(0x1f_ffff), Key(0)];
const MTU: PathMtu = PathMtu::Bytes1024;
const RIGHTS: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);
/// Bytes on each side of a copy that are checked too.
const GUARD: usize = 16;

/// A thread's id leads to our own descriptors in /proc, but is not taken for our own process, whose
/// MR table is trusted.
static RESPONDER: LazyLock<i32> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        sender.send(fs::read_link("/proc/thread-self").unwrap()).unwrap();
        loop {
            thread::park();
        }
    });
    receiver.recv().unwrap().file_name().unwrap().to_str().unwrap().parse().unwrap()
});

struct Peer {
    mr_table: File,
    sealed: [File; 3],
    unsealed: File,
}

pub fn run(mut dice: Dice) {
    let sealed = |length: u64| File::from(sealed_file("fuzz", length as usize).unwrap());
    let peer = Peer {
        mr_table: sealed(8 * WORDS - if dice.rarely() { 4096 } else { 0 }),
        sealed: [5000, VIEW_STEP + 5000, 0].map(sealed),
        unsealed: tempfile::tempfile().unwrap(),
    };
    peer.unsealed.set_len(5000).unwrap();
    let Ok(mut initiator) = BareInitiator::new(&peer.mr_table, *RESPONDER) else {
        return assert!(length_of(&peer.mr_table) < 8 * WORDS);
    };
    peer.set(LIVENESS_FUTEX, u64::MAX);
    while !dice.is_spent() {
        match dice.below(8) {
            0..4 => peer.try_request(&mut initiator, &mut dice),
            4 => peer.offer(&mut dice),
            5..7 => peer.list(&mut dice),
            _ => peer.set(dice.pick(&[PAUSE, LIVENESS_FUTEX]), dice.number()),
        }
    }
}

impl Peer {
    fn set(&self, word: u64, value: u64) {
        self.mr_table.write_all_at(&value.to_ne_bytes(), 8 * word).unwrap();
    }

    fn get(&self, word: u64) -> u64 {
        u64::from_ne_bytes(bytes_at(&self.mr_table, 8 * word, 8).try_into().unwrap())
    }

    fn offer(&self, dice: &mut Dice) {
        let usual = u32::from(MTU.code()) | RIGHTS.bits() << 4 | INITIATOR.get() << 8;
        let word = u64::from(dice.mostly(usual)) | u64::from(dice.mostly(0)) << 32;
        self.set(offer_word(dice.pick(&RESPONDERS)), word);
    }

    /// Descriptors are the peer's own or closed, so that no other file is ever opened.
    fn list(&self, dice: &mut Dice) {
        let files = [&self.sealed[0], &self.sealed[1], &self.sealed[2], &self.unsealed];
        let (key, file) = (dice.pick(&KEYS), dice.pick(&files));
        let descriptor = match dice.rarely() {
            true => dice.pick(&[-1, i32::MAX, self.sealed[0].as_raw_fd()]),
            false => file.as_raw_fd(),
        };
        let (address, iova) = (dice.number(), dice.number());
        let offset = dice.pick(&[0, 4090, VIEW_STEP - 300, VIEW_STEP + 4090, u64::MAX - 300]);
        let length = dice.pick(&[5000, 300, VIEW_STEP, u64::MAX - address]);
        let (rights, inode) = (RIGHTS.bits().into(), file.metadata().unwrap().ino());
        let mut words =
            [key.0.into(), rights, address, length, iova, 0, inode, offset, address, length];
        for _ in 0..dice.below(3) {
            let word = &mut words[dice.below(KEY_WORDS as usize)];
            *word = dice.pick(&[0, *word]).wrapping_add(dice.number());
        }
        words[5] = descriptor as u64;
        (first_word(key)..).zip(words).for_each(|(word, value)| self.set(word, value));
    }

    fn try_request(&self, initiator: &mut BareInitiator, dice: &mut Dice) {
        let (key, length) = (dice.pick(&KEYS), dice.pick(&[1, 7, 8, 299, 300, 301, 910, 5000]));
        let address = self.get(first_word(key) + 4).wrapping_add(dice.number());
        let request = OneSided {
            initiator: INITIATOR,
            responder: dice.pick(&RESPONDERS),
            mtu: MTU,
            psn: Psn::new(0),
            access: dice.pick(&[Access::REMOTE_WRITE, Access::REMOTE_READ]),
            remote: RemoteAddress { address, key },
            length: length as u32,
        };
        let (is_mapped, piece_length) = (initiator.is_mapped(&request), dice.pick(&[5000, 200]));
        let mut local = vec![0x11; GUARD + length + GUARD];
        let Some((file, offset)) = self.target_of(&request) else {
            assert!(!is_mapped, "{request:x?}");
            assert!(!initiator.copy(&request, &mut local, piece_length), "{request:x?}");
            return assert!(local.iter().all(|byte| *byte == 0x11));
        };

        let pattern = |first: u8| (first..first + 101).cycle().take(length).collect::<Vec<_>>();
        local[GUARD..][..length].copy_from_slice(&pattern(1));
        file.write_all_at(&pattern(128), offset).unwrap();
        let lead = GUARD.min(offset as usize);
        let remote = || bytes_at(file, offset - lead as u64, lead + length + GUARD);
        let (mut expected_local, mut expected_remote) = (local.clone(), remote());
        // Memory beyond the request's length is offered too, and must be left alone.
        if initiator.copy(&request, &mut local[GUARD..], piece_length) {
            let liveness_futex =
                bytes_at(&self.mr_table, 8 * LIVENESS_FUTEX, 4).try_into().unwrap();
            assert!(u32::from_ne_bytes(liveness_futex) << 2 != 0, "a copy to the dead");
            if request.access == Access::REMOTE_READ {
                expected_local[GUARD..][..length].copy_from_slice(&pattern(128));
            } else {
                expected_remote[lead..][..length].copy_from_slice(&pattern(1));
            }
        }
        assert!(local == expected_local && remote() == expected_remote, "{request:x?}");
    }

    /// The file and offset that the MR table gives `request`, worked out in numbers that cannot wrap.
    fn target_of(&self, request: &OneSided) -> Option<(&File, u64)> {
        let words = std::array::from_fn(|at| self.get(first_word(request.remote.key) + at as u64));
        let [key, rights, address, length, iova, _, inode, offset, shared_address, shared_length] =
            words.map(i128::from);
        let offer = i128::from(self.get(offer_word(request.responder)));
        let is_allowed = self.get(PAUSE) == 0
            && key != 0
            && key == request.remote.key.0.into()
            && offer & 0xf == MTU.code().into()
            && offer >> 8 & 0xff_ffff == INITIATOR.get().into()
            && offer >> 32 == rights >> 32
            && offer >> 4 & rights & i128::from(request.access.bits()) != 0;

        let file = self.sealed.iter().find(|it| inode == it.metadata().unwrap().ino().into())?;
        let fits = |start, room| (0..=room - i128::from(request.length)).contains(&start);
        let in_region = i128::from(request.remote.address) - iova;
        let in_shared = address + in_region - shared_address;
        let is_inside = fits(in_region, length)
            && fits(in_shared, shared_length)
            && fits(offset + in_shared, length_of(file).into());
        (is_allowed && is_inside).then_some((file, (offset + in_shared) as u64))
    }
}

fn offer_word(qpn: Qpn) -> u64 {
    FIRST_QP + u64::from(qpn.get()) % QPS
}

fn first_word(key: Key) -> u64 {
    FIRST_QP + QPS + u64::from(key.index()) % KEY_PLACES * KEY_WORDS
}

fn length_of(file: &File) -> u64 {
    file.metadata().unwrap().len()
}

/// Fewer at the file's end.
fn bytes_at(file: &File, offset: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let read = file.read_at(&mut bytes, offset).unwrap();
    bytes.truncate(read);
    bytes
}
