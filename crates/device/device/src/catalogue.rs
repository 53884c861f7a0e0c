//! The objects that belong to no one shard. None of the device's own threads locks this, so a forked child
//! finds it whole, and can build a device of its own around it.

use std::sync::Weak;

use rustc_hash::FxHashMap;
use softrdma_transport::{CqId, Resources};

use crate::engine::CqObserver;
use crate::placement::Numbers;
use crate::{AsyncEvent, EventQueue};

pub(crate) struct Catalogue {
    /// Only for its domains and keys.
    pub resources: Resources,
    pub numbers: Numbers,
    pub cqs: FxHashMap<CqId, CqObserver>,
    pub contexts: Vec<Weak<EventQueue<AsyncEvent>>>,
}

impl Catalogue {
    pub fn new(resources: Resources, numbers: Numbers) -> Self {
        Self { resources, numbers, cqs: FxHashMap::default(), contexts: Vec::new() }
    }

    /// So that a parent and its child do not take each other's wake-ups.
    pub fn renew_descriptors(&self) {
        self.contexts.iter().filter_map(Weak::upgrade).for_each(|events| events.adopt());
        self.cqs
            .values()
            .filter_map(|cq| cq.channel.as_ref())
            .for_each(|channel| channel.events.adopt());
    }

    /// `None` if there are queue pairs or shared receive queues, whose work only the parent can do.
    pub fn inherited(&self) -> Option<Self> {
        let resources = self.resources.inherited()?;
        (self.numbers.are_all_free() && resources.census().srqs == 0).then(|| Self {
            resources,
            numbers: self.numbers.clone(),
            cqs: self.cqs.clone(),
            contexts: self.contexts.clone(),
        })
    }
}
