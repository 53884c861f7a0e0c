//! The targets that are being served.

use std::collections::BTreeMap;
use std::sync::Arc;

use softrdma_iscsi::Name;
use softrdma_scsi::Target;

use crate::counters::DiskCounters;
use crate::{Access, TargetConfig};

/// A reload makes a new one.
pub type Catalog = BTreeMap<Name, Entry>;

pub struct Entry {
    pub access: Access,
    pub served: Arc<Served>,
}

/// What lasts for as long as a target's name is served.
pub struct Served {
    pub name: Name,
    pub disks: Target,
    pub counters: DiskCounters,
}

/// The targets that `old` has too keep their disks as they are, and the others have none yet.
pub fn succeed(old: &Catalog, targets: &[TargetConfig]) -> Catalog {
    let entry = |TargetConfig { name, access, .. }: &TargetConfig| {
        let new = || {
            let disks = Target::empty(name.as_str());
            Arc::new(Served { name: name.clone(), disks, counters: DiskCounters::new() })
        };
        let served = old.get(name).map_or_else(new, |entry| entry.served.clone());
        (name.clone(), Entry { access: access.clone(), served })
    };
    targets.iter().map(entry).collect()
}
