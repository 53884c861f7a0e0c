//! Protection domains, regions and windows.

use softrdma_wire::{Feth, Key};

/// A protection domain, or an XRC domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DomainId(pub u32);

bitflags::bitflags! {
    /// The bits are those of `ibv_access_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 1 << 1;
        const REMOTE_READ = 1 << 2;
        const REMOTE_ATOMIC = 1 << 3;
        const BIND = 1 << 4;
        const ZERO_BASED = 1 << 5;
        /// The range need not be mapped: each access checks that it is.
        const ON_DEMAND = 1 << 6;
        const FLUSH_GLOBAL = 1 << 8;
        const FLUSH_PERSISTENT = 1 << 9;
        const RELAXED_ORDERING = 1 << 20;
    }
}

impl Access {
    /// What a flush needs of its queue pair and its region.
    pub fn for_flush(feth: Feth) -> Self {
        Self::from_bits_truncate(u32::from(feth.placement & 3) << 8)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub domain: DomainId,
    /// Where the memory is in this process.
    pub address: u64,
    pub length: u64,
    /// The address that work requests and peers use for the first byte.
    pub iova: u64,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    /// Type 1: any queue pair of the domain may use it, and it can be bound again at any time.
    Domain,
    /// Type 2B: only the queue pair that bound it may use it, until it is invalidated.
    QueuePair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowBinding {
    /// The window's index with its new tag.
    pub key: Key,
    /// Ignored when `length` is zero, which unbinds a type 1 window.
    pub region: Key,
    pub address: u64,
    pub length: u64,
    pub access: Access,
}
