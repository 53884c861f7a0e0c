//! What a process publishes so that its peers can read and write its memory themselves: which
//! queue pairs are open to that, and what its keys allow. Peers map it read-only.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::Arc;

use rustix::fs::{SealFlags, fcntl_add_seals};
use rustix::mm::ProtFlags;
use softrdma_host::Slot;
use softrdma_os::{PrivateFd, sealed_file};
use softrdma_transport::{Access, DomainId, Offer, Region};
use softrdma_wire::{Key, PathMtu, Qpn};

use super::liveness_futex::LivenessFutex;
use crate::local::atomic::{AtomicU32, AtomicU64, Ordering, fence};
use crate::local::mapping::{Mapping, WRITABLE};

/// A key has one possible place. If another key has it, requests take the ring.
const KEY_PLACES: usize = 8192;
const KEY_WORDS: usize = 10;
/// A cache line for the pause and the liveness futex.
const HEADER_WORDS: usize = 8;
const FIRST_KEY_WORD: usize = HEADER_WORDS + Slot::QPS as usize;
const LENGTH: usize = (FIRST_KEY_WORD + KEY_PLACES * KEY_WORDS) * 8;

/// The sealed file behind some or all of a region. A peer maps it too, and then needs no system call to copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backing {
    /// In the region's process.
    pub descriptor: RawFd,
    pub inode: u64,
    /// Of the byte at `address`.
    pub offset: u64,
    /// The part of the region that is on the file.
    pub address: u64,
    pub length: u64,
}

impl Backing {
    /// The same for a part, if all of that is on the file.
    #[inline]
    pub(super) fn part(self, address: u64, length: u64) -> Option<Self> {
        let skipped = address.checked_sub(self.address)?;
        let offset = self.offset.checked_add(skipped)?;
        (length <= self.length.checked_sub(skipped)?).then_some(Self {
            offset,
            address,
            length,
            ..self
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::local) struct MrEntry {
    pub region: Region,
    pub backing: Option<Backing>,
}

pub(in crate::local) struct MrTable(Mapping);

impl MrTable {
    pub fn of_peer(file: impl AsFd) -> io::Result<Self> {
        Mapping::new(file, LENGTH, ProtFlags::READ).map(Self)
    }

    #[inline]
    pub fn liveness_futex(&self) -> &AtomicU32 {
        // SAFETY: the word is mapped and aligned, and is used at no other size.
        unsafe { AtomicU32::from_ptr(self.0.words()[1].as_ptr().cast()) }
    }

    /// Not zero during a pause.
    fn pause(&self) -> &AtomicU64 {
        &self.0.words()[0]
    }

    /// One word, so that it changes at once.
    fn qp(&self, qpn: Qpn) -> &AtomicU64 {
        &self.0.words()[HEADER_WORDS + usize::from(Slot::index_of(qpn))]
    }

    /// The first word is the key, or zero while the place is free. The others change only then.
    fn place(&self, key: Key) -> &[AtomicU64; KEY_WORDS] {
        let places = self.0.words()[FIRST_KEY_WORD..].as_chunks().0;
        &places[key.index() as usize % KEY_PLACES]
    }

    #[inline]
    pub fn offer(&self, qpn: Qpn) -> Option<Offer> {
        let word = self.qp(qpn).load(Ordering::Relaxed);
        Some(Offer {
            mtu: PathMtu::from_code((word & 0xf) as u8)?,
            access: Access::from_bits_truncate((word >> 4 & 0xf) as u32),
            peer: Qpn::new((word >> 8) as u32),
            domain: DomainId((word >> 32) as u32),
        })
    }

    /// A hint, which [`Self::mr_entry`] must confirm.
    #[inline]
    pub fn is_backed(&self, key: Key) -> bool {
        let [.., length] = self.place(key);
        length.load(Ordering::Relaxed) != 0
    }

    #[inline]
    pub fn mr_entry(&self, key: Key) -> Option<MrEntry> {
        let place = self.place(key);
        let is_listed = || place[0].load(Ordering::Relaxed) == u64::from(key.0);
        if key.0 == 0 || self.pause().load(Ordering::Relaxed) != 0 || !is_listed() {
            return None;
        }
        fence(Ordering::Acquire);
        let [
            _,
            rights,
            address,
            length,
            iova,
            descriptor,
            inode,
            offset,
            shared_address,
            shared_length,
        ] = place.each_ref().map(|word| word.load(Ordering::Relaxed));
        let (domain, access) =
            (DomainId((rights >> 32) as u32), Access::from_bits_truncate(rights as u32));
        // Another key may have taken the place meanwhile.
        fence(Ordering::Acquire);
        address.checked_add(length).filter(|_| is_listed())?;
        Some(MrEntry {
            region: Region { domain, address, length, iova, access },
            backing: (inode != 0).then_some(Backing {
                descriptor: descriptor as RawFd,
                inode,
                offset,
                address: shared_address,
                length: shared_length,
            }),
        })
    }
}

/// This process's own MR table.
pub struct Publisher {
    mr_table: Arc<MrTable>,
    file: PrivateFd,
}

impl Publisher {
    pub fn new() -> io::Result<Self> {
        let file = PrivateFd::from(sealed_file("softrdma-directory", LENGTH)?);
        let mr_table = Arc::new(MrTable(Mapping::new(&file, LENGTH, WRITABLE)?));
        fcntl_add_seals(&file, SealFlags::FUTURE_WRITE)?;
        Ok(Self { mr_table, file })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn liveness_futex(&self) -> LivenessFutex {
        LivenessFutex(Arc::clone(&self.mr_table))
    }

    pub fn pause(&self, is_paused: bool) {
        self.mr_table.pause().store(is_paused.into(), Ordering::Release);
    }

    pub fn set_offer(&self, qpn: Qpn, offer: Option<Offer>) {
        let word = offer.map_or(0, |Offer { mtu, access, peer, domain }| {
            u64::from(mtu.code())
                | u64::from(access.bits() & 0xf) << 4
                | u64::from(peer.get()) << 8
                | u64::from(domain.0) << 32
        });
        self.mr_table.qp(qpn).store(word, Ordering::Release);
    }

    pub(in crate::local) fn list(&self, key: Key, MrEntry { region, backing }: MrEntry) {
        let [first, rest @ ..] = self.mr_table.place(key);
        if first.load(Ordering::Relaxed) != 0 {
            return;
        }
        let Backing { descriptor, inode, offset, address, length } = backing.unwrap_or_default();
        let rights = u64::from(region.domain.0) << 32 | u64::from(region.access.bits());
        let values = [
            rights,
            region.address,
            region.length,
            region.iova,
            descriptor as u64,
            inode,
            offset,
            address,
            length,
        ];
        fence(Ordering::Release);
        rest.iter().zip(values).for_each(|(word, value)| word.store(value, Ordering::Relaxed));
        first.store(key.0.into(), Ordering::Release);
    }

    pub fn withdraw(&self, key: Key) {
        let first = &self.mr_table.place(key)[0];
        let _ = first.compare_exchange(key.0.into(), 0, Ordering::Release, Ordering::Relaxed);
    }
}
