//! Memory regions, living and lately deregistered, and what was wrong with an access to one.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use softrdma_transport::{Access, KeyError, ReceiveTarget, Region, Sge};
use softrdma_wire::Key;

use crate::kind::Kind;
use crate::posts::Request;
use crate::report::Report;
use crate::site::Site;
use crate::words::{self, bytes};
use crate::{Checker, World};

/// An older key is only known to be invalid.
const MAX_DEREGISTERED: usize = 4096;

struct Registered {
    region: Region,
    site: Site,
    /// The latest call that gave any of its memory back.
    unmapped: Option<Site>,
    /// The queue pairs and shared queues that have had requests for it.
    users: FxHashSet<ReceiveTarget>,
}

#[derive(Default)]
pub(crate) struct Regions {
    live: FxHashMap<Key, Registered>,
    deregistered: VecDeque<(Key, Registered, Site)>,
}

/// An access that the key table refused.
pub(crate) struct Violation<'a> {
    /// Such as "SGE 0 of send wr_id 7 on QP 0x004001".
    pub who: String,
    pub range: Sge,
    pub needed: Access,
    pub error: KeyError,
    /// `None` for a peer's request.
    pub posted: Option<&'a Site>,
    /// For a peer's request, where the queue pair was created.
    pub created: Option<&'a Site>,
}

fn describe(noun: &str, key: Key, region: &Region) -> String {
    format!("{noun} with key {:#x} ({} at {:#x})", key.0, bytes(region.length), region.iova)
}

impl Regions {
    pub fn note_use(&mut self, request: &Request, user: ReceiveTarget) {
        for sge in &request.list {
            self.live.entry(sge.key).and_modify(|registered| _ = registered.users.insert(user));
        }
    }

    fn deregistration(&self, key: Key) -> Option<(&Registered, &Site)> {
        let found = self.deregistered.iter().rfind(|(old, ..)| *old == key);
        found.map(|(_, registered, site)| (registered, site))
    }

    fn find(&self, key: Key) -> Option<&Registered> {
        self.live.get(&key).or_else(|| Some(self.deregistration(key)?.0))
    }

    pub fn site(&self, key: Key) -> Option<&Site> {
        Some(&self.find(key)?.site)
    }

    pub fn unmapping(&self, key: Key) -> Option<&Site> {
        self.find(key)?.unmapped.as_ref()
    }

    pub fn name(&self, key: Key) -> String {
        match self.find(key) {
            Some(registered) => describe("region", key, &registered.region),
            None => format!("region with key {:#x}", key.0),
        }
    }

    /// The key that the program probably meant.
    fn suggest(&self, range: Sge, needed: Access) -> Option<Key> {
        let covers = |region: &Region| {
            let offset = range.address.checked_sub(region.iova);
            region.access.contains(needed)
                && offset.is_some_and(|offset| {
                    offset.saturating_add(range.length.into()) <= region.length
                })
        };
        let swapped = Key({ range.key }.0.swap_bytes());
        let covering = || self.live.iter().find(|(_, it)| covers(&it.region)).map(|(key, _)| *key);
        Some(swapped).filter(|key| self.live.contains_key(key)).or_else(covering)
    }

    pub fn report(&self, violation: Violation<'_>, world: &impl World) {
        let Violation { who, range, needed, error, posted, created } = violation;
        let Sge { address, length, key } = range;
        let access = format!("{who} names {} at {address:#x}", bytes(length));
        let view = world.resources().view(key).filter(|_| error != KeyError::Unknown);
        let (report, shown) = match (view, self.deregistration(key)) {
            (Some(Region { length: 0, .. }), _) if !self.live.contains_key(&key) => {
                let what = format!("{access} with key {:#x}, whose window is not bound.", key.0);
                let fix =
                    "use a window only after its bind has completed, and until it is invalidated.";
                (Report::finding(Kind::BadKey, what, fix), None)
            }
            (Some(view), _) => {
                let noun = if self.live.contains_key(&key) { "region" } else { "window" };
                let view = self.live.get(&key).map_or(view, |registered| registered.region);
                let region = describe(noun, key, &view);
                (explain(&access, (&region, &view), (range, needed), error), Some(key))
            }
            (None, Some((_, site))) => {
                let what =
                    format!("{access}, in the {}, which has been deregistered.", self.name(key));
                let fix = "keep a region registered until the requests that use it have completed, \
                           and until peers that have its rkey are done with it.";
                let report = Report::finding(Kind::RegionDeregistered, what, fix);
                (report.at("Deregistered", site), Some(key))
            }
            (None, None) => {
                let meant = self.suggest(range, needed);
                (self.unknown_key(&access, key, meant, posted.is_some()), meant)
            }
        };
        let registered = shown.and_then(|key| self.site(key));
        let unmapped = self.unmapping(key).filter(|_| error == KeyError::Unmapped);
        let report = report
            .at("Posted", posted)
            .at("Unmapped", unmapped)
            .at("Region registered", registered);
        report.at("QP created", created.filter(|_| registered.is_none())).file();
    }

    fn unknown_key(&self, access: &str, key: Key, meant: Option<Key>, is_local: bool) -> Report {
        let field = if is_local { "lkey" } else { "rkey" };
        let what = format!("{access} with {field} {:#x}, which no memory region has.", key.0);
        let fix = match meant {
            Some(meant) if meant.0 == key.0.swap_bytes() => {
                format!(
                    "the {} has it in the other byte order; convert it once at each end.",
                    self.name(meant)
                )
            }
            Some(meant) => {
                format!("use the {field} of the {}, which holds those bytes.", self.name(meant))
            }
            None => format!("register those bytes with ibv_reg_mr, and use that region's {field}."),
        };
        Report::finding(Kind::BadKey, what, fix)
    }
}

fn explain(
    access: &str,
    (region, view): (&str, &Region),
    (range, needed): (Sge, Access),
    error: KeyError,
) -> Report {
    match error {
        KeyError::OutOfBounds => {
            let end = |start: u64, length: u64| u128::from(start) + u128::from(length);
            let excess = match view.iova.checked_sub(range.address) {
                Some(early @ 1..) => format!("starts {} before", bytes(early)),
                _ => {
                    let late = end(range.address, range.length.into())
                        .saturating_sub(end(view.iova, view.length));
                    format!("ends {} past the end of", bytes(late))
                }
            };
            Report::finding(
                Kind::OutOfBounds,
                format!("{access}, a range that {excess} the {region}."),
                "correct the address or the length, or register the whole buffer. Requests give \
                 addresses, not offsets into the region.",
            )
        }
        KeyError::Forbidden => Report::finding(
            Kind::AccessDenied,
            format!(
                "{access} and needs {}, but the {region} has {}.",
                words::access(needed),
                words::access(view.access)
            ),
            format!("add {} to its access flags.", words::access(needed)),
        ),
        KeyError::Unmapped => Report::finding(
            Kind::RegionUnmapped,
            format!(
                "{access}, in the {region}. That memory has been unmapped or protected since it \
                 was registered, so the request fails. An adapter would use the old pages, unseen by the \
                 program, even if the address has been mapped again."
            ),
            "wait for the requests that use the memory, then call ibv_dereg_mr, and only then free \
             it. If the address is mapped anew, register it anew.",
        ),
        KeyError::WrongOwner | KeyError::Unknown => Report::finding(
            Kind::BadKey,
            format!(
                "{access}, but the {region} is in another protection domain, or bound to another QP."
            ),
            "register the memory in the protection domain of the queue that uses it.",
        ),
    }
}

impl Checker {
    /// Also for a region that is registered again under its key.
    pub fn registered(&mut self, key: Key, region: Region) {
        let users = self.regions.live.remove(&key).map(|old| old.users).unwrap_or_default();
        let registered =
            Registered { region: region.rebased(), site: Site::here(), unmapped: None, users };
        self.regions.live.insert(key, registered);
    }

    /// The program is giving some of the region's memory back, or protecting it.
    pub fn unmapping(&mut self, key: Key) {
        self.regions
            .live
            .entry(key)
            .and_modify(|registered| registered.unmapped = Some(Site::here()));
    }

    /// Whether the program itself asked for paging on demand.
    pub fn is_on_demand(&self, key: Key) -> bool {
        self.regions.live.get(&key).is_some_and(|it| it.region.access.contains(Access::ON_DEMAND))
    }

    pub fn deregistered(&mut self, key: Key, world: &impl World) {
        let name = self.regions.name(key);
        let Some(mut registered) = self.regions.live.remove(&key) else { return };
        let site = Site::here();
        for user in std::mem::take(&mut registered.users) {
            self.note_stranded_receives(user, (key, &name), (&site, world));
            if let ReceiveTarget::Qp(qpn) = user
                && let (Some(shadow), Some(qp)) = (self.qps.get_mut(&qpn), world.qp(qpn))
            {
                shadow.sends.lose_region(qp, (key, &name), &site);
            }
        }
        let deregistered = &mut self.regions.deregistered;
        if deregistered.len() == MAX_DEREGISTERED {
            deregistered.pop_front();
        }
        deregistered.push_back((key, registered, site));
    }
}
