//! The faults of the whole link, beside those of the peers that rules have named.

use std::sync::Arc;
use std::time::Instant;

use softrdma_transport::Countdown;
use softrdma_wire::Gid;

use super::{Fate, Faults, Injector, PacketKind, Survivor};

/// Whose packets a rule strikes.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Peers {
    #[default]
    All,
    Only(Arc<[Gid]>),
}

impl Peers {
    pub fn include(&self, address: Gid) -> bool {
        match self {
            Self::All => true,
            Self::Only(addresses) => addresses.contains(&address),
        }
    }
}

pub(crate) struct Injectors<D> {
    pub drops: Countdown<(PacketKind, Peers)>,
    general: Injector<D>,
    named: Vec<(Gid, Injector<D>)>,
}

impl<D: Clone> Injectors<D> {
    pub fn new(faults: Faults) -> Self {
        Self { drops: Countdown::default(), general: Injector::new(faults), named: Vec::new() }
    }

    pub fn general_faults(&self) -> Faults {
        self.general.faults()
    }

    pub fn are_on(&self) -> bool {
        !self.drops.is_empty() || self.all().any(|injector| injector.faults().are_on())
    }

    pub fn rules(&self) -> usize {
        self.drops.len() + self.named.len()
    }

    /// A peer that is named for the first time starts with the general faults.
    pub fn change(&mut self, peers: &Peers, change: impl Fn(Faults) -> Faults) {
        let apply = |injector: &mut Injector<D>| injector.change(change(injector.faults()));
        match peers {
            Peers::All => self.all_mut().for_each(apply),
            Peers::Only(addresses) => {
                addresses.iter().for_each(|address| apply(self.own(*address)))
            }
        }
    }

    /// From now on, both count their packets together, and share the rate limits.
    pub fn follow(&mut self, first: &Self) {
        self.drops = first.drops.clone();
        self.general.follow(&first.general);
        first.named.iter().for_each(|(address, theirs)| self.own(*address).follow(theirs));
    }

    #[inline]
    pub fn towards(&self, address: Gid) -> &Injector<D> {
        self.named.iter().find(|(named, _)| *named == address).map_or(&self.general, |(_, it)| it)
    }

    pub fn submit(&mut self, now: Instant, address: Gid, destination: &D, bytes: &[u8]) -> Fate {
        let applies =
            |(kind, peers): &(PacketKind, Peers)| kind.includes(bytes) && peers.include(address);
        let is_struck = !self.drops.is_empty() && !self.drops.count(applies).is_empty();
        let named = self.named.iter_mut().find(|(named, _)| *named == address);
        named.map_or(&mut self.general, |(_, it)| it).submit(now, destination, bytes, is_struck)
    }

    /// The next packet that is due. With `hurry`, all are.
    pub fn poll(&mut self, now: Instant, hurry: bool) -> Option<Survivor<D>> {
        self.all_mut().find_map(|injector| injector.poll(now, hurry))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.all().filter_map(Injector::deadline).min()
    }

    fn own(&mut self, address: Gid) -> &mut Injector<D> {
        let place =
            self.named.iter().position(|(named, _)| *named == address).unwrap_or_else(|| {
                self.named.push((address, Injector::new(self.general.faults())));
                self.named.len() - 1
            });
        &mut self.named[place].1
    }

    fn all(&self) -> impl Iterator<Item = &Injector<D>> {
        [&self.general].into_iter().chain(self.named.iter().map(|(_, it)| it))
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut Injector<D>> {
        [&mut self.general].into_iter().chain(self.named.iter_mut().map(|(_, it)| it))
    }
}
