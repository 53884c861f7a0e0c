//! Which addresses lead to this user's processes on this host, and so may take the local link.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use softrdma_wire::Gid;

/// How long an address's owner is remembered, so that a datagram need not ask.
const MEMORY: Duration = Duration::from_millis(100);

pub(crate) struct Neighbours {
    /// All of the host's, which with `--address` are more than the port's.
    addresses: Vec<Gid>,
    is_another_users: FxHashMap<Gid, bool>,
    forget_at: Option<Instant>,
}

impl Neighbours {
    pub fn new(addresses: Vec<Gid>) -> Self {
        Self { addresses, is_another_users: FxHashMap::default(), forget_at: None }
    }

    pub(super) fn contains(&mut self, address: Gid, now: Instant) -> bool {
        if !self.addresses.contains(&address) && !address.ip().is_loopback() {
            return false;
        }
        if self.forget_at.is_none_or(|at| at <= now) {
            self.forget();
            self.forget_at = Some(now + MEMORY);
        }
        let ask = || softrdma_host::is_another_users(address.ip());
        !*self.is_another_users.entry(address).or_insert_with(ask)
    }

    pub(super) fn forget(&mut self) {
        self.is_another_users.clear();
    }
}
