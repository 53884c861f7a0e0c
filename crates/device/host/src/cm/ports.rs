//! Who holds which service at which address. The rules are those of Linux's connection manager.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use softrdma_wire::cm::ServiceId;

use super::{Claim, ClaimId, Conflict, Usage};
use crate::Slot;

const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

pub(super) type Holder = (Slot, ClaimId);

#[derive(Default)]
pub(super) struct Ports {
    claims: BTreeMap<Holder, Claim>,
    by_service: BTreeMap<ServiceId, Vec<Holder>>,
}

impl Claim {
    fn conflict_with(&self, other: &Self) -> Option<Conflict> {
        let both_shared = self.usage == Usage::Shared && other.usage == Usage::Shared;
        let same_family = self.address.is_ipv4() == other.address.is_ipv4();
        if both_shared || (self.one_family && other.one_family && !same_family) {
            None
        } else if self.address.is_unspecified() || other.address.is_unspecified() {
            Some(Conflict::Wildcard)
        } else {
            (self.address == other.address).then_some(Conflict::SameAddress)
        }
    }

    pub fn listens_at(&self, address: IpAddr) -> bool {
        let takes_family = !self.one_family || self.address.is_ipv4() == address.is_ipv4();
        self.usage == Usage::Listening
            && (self.address == address || (self.address.is_unspecified() && takes_family))
    }
}

impl Ports {
    /// The first claim of another holder that stands in the way.
    pub fn obstacle(&self, holder: Holder, claim: &Claim) -> Option<(Slot, Conflict)> {
        self.on(claim.service)
            .filter(|(other, _)| *other != holder)
            .find_map(|((slot, _), other)| Some((slot, claim.conflict_with(other)?)))
    }

    /// A service of the same port space that nobody holds. The port of `near` picks where to start.
    pub fn unused(&self, near: ServiceId) -> Option<ServiceId> {
        let start = usize::from(near.port()) % EPHEMERAL.len();
        let ports = EPHEMERAL.skip(start).chain(EPHEMERAL.take(start));
        ports
            .map(|port| near.with_port(port))
            .find(|service| !self.by_service.contains_key(service))
    }

    pub fn insert(&mut self, holder: Holder, claim: Claim) {
        self.remove(holder);
        self.claims.insert(holder, claim);
        self.by_service.entry(claim.service).or_default().push(holder);
    }

    pub fn remove(&mut self, holder: Holder) {
        let Some(claim) = self.claims.remove(&holder) else { return };
        let holders = self.by_service.entry(claim.service).or_default();
        holders.retain(|other| *other != holder);
        if holders.is_empty() {
            self.by_service.remove(&claim.service);
        }
    }

    pub fn remove_all(&mut self, slot: Slot) {
        let held = self.claims.range((slot, ClaimId(0))..=(slot, ClaimId(u64::MAX)));
        for holder in held.map(|(holder, _)| *holder).collect::<Vec<_>>() {
            self.remove(holder);
        }
    }

    pub fn listener(&self, service: ServiceId, address: IpAddr) -> Option<Holder> {
        self.on(service).find(|(_, claim)| claim.listens_at(address)).map(|(holder, _)| holder)
    }

    pub fn listening(&self) -> impl Iterator<Item = (Slot, Claim)> {
        let claims = self.claims.iter().map(|((slot, _), claim)| (*slot, *claim));
        claims.filter(|(_, claim)| claim.usage == Usage::Listening)
    }

    fn on(&self, service: ServiceId) -> impl Iterator<Item = (Holder, &Claim)> {
        let holders = self.by_service.get(&service).into_iter().flatten();
        holders.map(|holder| (*holder, &self.claims[holder]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVICE: ServiceId = ServiceId(0x0106_1000);
    const FIRST: Holder = (Slot(1), ClaimId(1));
    const SECOND: Holder = (Slot(2), ClaimId(1));

    fn claim(address: &str, one_family: bool, usage: Usage) -> Claim {
        Claim { service: SERVICE, address: address.parse().unwrap(), one_family, usage }
    }

    #[test]
    fn overlapping_claims_conflict_unless_both_are_shared() {
        use Usage::{Exclusive, Listening, Shared};
        for (held, wanted, expected) in [
            (
                ("127.0.0.1", true, Exclusive),
                ("127.0.0.1", true, Shared),
                Some(Conflict::SameAddress),
            ),
            (
                ("127.0.0.1", true, Shared),
                ("127.0.0.1", true, Listening),
                Some(Conflict::SameAddress),
            ),
            (("127.0.0.1", true, Shared), ("0.0.0.0", true, Shared), None),
            (("127.0.0.1", true, Listening), ("127.0.0.2", true, Listening), None),
            (
                ("0.0.0.0", true, Listening),
                ("127.0.0.1", true, Exclusive),
                Some(Conflict::Wildcard),
            ),
            (("::", false, Exclusive), ("127.0.0.1", true, Exclusive), Some(Conflict::Wildcard)),
            (("::", true, Listening), ("0.0.0.0", true, Listening), None),
        ] {
            let mut ports = Ports::default();
            ports.insert(FIRST, claim(held.0, held.1, held.2));
            let wanted = claim(wanted.0, wanted.1, wanted.2);
            assert_eq!(ports.obstacle(SECOND, &wanted).map(|found| found.1), expected, "{held:?}");
            assert_eq!(ports.obstacle(FIRST, &wanted), None);
        }
    }

    #[test]
    fn a_wildcard_listens_to_its_families() {
        for (address, one_family, expected) in [
            ("0.0.0.0", true, [true, false]),
            ("::", true, [false, true]),
            ("::", false, [true, true]),
        ] {
            let mut ports = Ports::default();
            ports.insert(FIRST, claim(address, one_family, Usage::Listening));
            let hears = |to: &str| ports.listener(SERVICE, to.parse().unwrap()).is_some();
            assert_eq!(["127.0.0.1", "::1"].map(hears), expected, "{address}");
        }
    }

    #[test]
    fn the_search_for_a_port_wraps_and_ends() {
        let mut ports = Ports::default();
        let any = claim("0.0.0.0", true, Usage::Shared);
        for port in EPHEMERAL.skip(1) {
            ports.insert(
                (FIRST.0, ClaimId(port.into())),
                Claim { service: SERVICE.with_port(port), ..any },
            );
        }
        let last = ports.unused(SERVICE).unwrap();
        assert_eq!(last, ServiceId(0x0106_8000));
        ports.insert(SECOND, Claim { service: last, ..any });
        assert_eq!(ports.unused(SERVICE), None);
        ports.remove_all(FIRST.0);
        assert_eq!((ports.claims.len(), ports.by_service.len()), (1, 1));
    }
}
