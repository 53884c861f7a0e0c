//! The files that the kernel knows, and the names that lead to them. This owns no fid or clock.
//!
//! The kernel's requests name a node, and not the path or descriptor that a program used. While the
//! kernel has a name cached, any request may have come by that name, which must therefore still lead
//! to the node's file. If it does not, the node is *ambiguous*, and its requests fail with `ESTALE`
//! until the name has expired. The kernel then tries a path again, and gets another node.
//!
//! Servers reuse inode numbers, so a qid alone never makes a new name part of an old node.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fuser::{FileType, INodeNo};
use softrdma_ninep_protocol::{AttributeMask, Attributes, Qid, is_same_file};

use crate::convert::file_type;

/// How long the kernel believes names and attributes.
pub const CACHE_TIME: Duration = Duration::from_secs(1);
/// The kernel starts to count only when the program that asked runs again.
const NAME_LIFETIME: Duration = CACHE_TIME.saturating_mul(2);
/// How long a name stays out of the kernel's cache after another client has changed it. The kernel
/// tries a path again only once, and that try must not fail in the same way.
const VOLATILE_TIME: Duration = Duration::from_secs(10);
/// Deeper than `PATH_MAX` lets a path go. It also ends a circle that a server has made.
const MAX_DEPTH: usize = 4096;

/// A directory, and a name in it.
pub type Place = (INodeNo, Vec<u8>);

#[derive(Default)]
struct Node {
    lookups: u64,
    attributes: Attributes,
    places: Vec<Place>,
    /// The first name that a lookup has found for it, and whether one has ever found another.
    first_name: Option<Place>,
    has_second_name: bool,
    /// The one name that the kernel may have cached, and until when. Others must be looked up at
    /// each use, or a request would have to check every link.
    cached: Option<(Place, Instant)>,
    /// The last lookup that the kernel was not allowed to cache.
    uncached: Option<(Place, Instant)>,
    /// The name that no longer leads here, and until when the kernel may have it cached.
    lost: Option<(Place, Instant)>,
    /// When this mount last renamed or removed it. What the server said before that is void.
    moved: Option<Instant>,
}

impl Node {
    fn cached_place(&self, now: Instant) -> Option<&Place> {
        self.cached.as_ref().filter(|(_, until)| now < *until).map(|(place, _)| place)
    }

    fn lost_place(&self, now: Instant) -> Option<&Place> {
        self.lost.as_ref().filter(|(_, until)| now < *until).map(|(place, _)| place)
    }

    fn is(&self, other: &Attributes) -> bool {
        is_same_file(self.attributes.qid, other.qid)
            && file_type(self.attributes.mode) == file_type(other.mode)
    }
}

/// The way to a node: from the root or else from a node that has no name.
#[derive(Clone)]
pub struct Route {
    pub origin: INodeNo,
    pub steps: Vec<Step>,
}

#[derive(Clone)]
pub struct Step {
    pub place: Place,
    pub inode: INodeNo,
    pub qid: Qid,
}

pub struct Nodes {
    root: u64,
    nodes: HashMap<INodeNo, Node>,
    by_place: HashMap<Place, INodeNo>,
    /// By the qid's path, the node that a further name might join.
    by_file: HashMap<u64, INodeNo>,
    volatile_until: HashMap<Place, Instant>,
    last_sweep: Option<Instant>,
    last_spare_number: u64,
}

impl Nodes {
    pub fn new(attributes: Attributes) -> Self {
        let root = Node { lookups: 1, attributes, ..Node::default() };
        Self {
            root: attributes.qid.path,
            nodes: HashMap::from([(INodeNo::ROOT, root)]),
            by_place: HashMap::new(),
            by_file: HashMap::new(),
            volatile_until: HashMap::new(),
            last_sweep: None,
            last_spare_number: u64::MAX - 1,
        }
    }

    /// What `stat` shows: the server's number, except that the root must be 1 and nothing may be 0.
    /// A node has the same number, unless another node had it first.
    pub fn number(&self, qid: Qid) -> INodeNo {
        let swapped = match qid.path {
            path if path == self.root => 1,
            1 => self.root,
            path => path,
        };
        INodeNo(if swapped == 0 { u64::MAX - 1 } else { swapped })
    }

    /// As last seen.
    pub fn attributes(&mut self, inode: INodeNo) -> Option<&mut Attributes> {
        self.nodes.get_mut(&inode).map(|node| &mut node.attributes)
    }

    pub fn has_file(&self, inode: INodeNo, qid: Qid) -> bool {
        self.nodes.get(&inode).is_some_and(|node| is_same_file(node.attributes.qid, qid))
    }

    pub fn is_ambiguous(&self, inode: INodeNo, now: Instant) -> bool {
        self.nodes.get(&inode).is_some_and(|node| node.lost_place(now).is_some())
    }

    /// The names from the root by which the kernel may still reach a node, rightly or not.
    pub fn cached_path(&self, mut inode: INodeNo, now: Instant) -> Option<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        while inode != INodeNo::ROOT {
            let node = self.nodes.get(&inode).filter(|_| names.len() < MAX_DEPTH)?;
            let (parent, name) = node.lost_place(now).or(node.places.last())?;
            names.push(name.clone());
            inode = *parent;
        }
        names.reverse();
        Some(names)
    }

    pub fn has_moved_since(&self, inode: INodeNo, time: Instant) -> bool {
        self.nodes.get(&inode).is_some_and(|node| node.moved >= Some(time))
    }

    /// It takes each cached name, since a request that arrived at `now` may have come by them.
    pub fn route(&self, inode: INodeNo, now: Instant) -> Route {
        let (mut origin, mut steps) = (inode, Vec::new());
        while steps.len() < MAX_DEPTH
            && let Some(node) = self.nodes.get(&origin)
            && let Some(place) = node.cached_place(now).or(node.places.last())
        {
            steps.push(Step { place: place.clone(), inode: origin, qid: node.attributes.qid });
            origin = place.0;
        }
        steps.reverse();
        Route { origin, steps }
    }

    pub fn at(&self, place: &Place) -> Option<INodeNo> {
        self.by_place.get(place).copied()
    }

    /// The node at `place`, if `file` is its file.
    pub fn at_with(&self, place: &Place, file: &Attributes) -> Option<INodeNo> {
        self.at(place).filter(|inode| self.nodes[inode].is(file))
    }

    /// A node that has this file, or an earlier one with the same qid.
    pub fn candidate(&self, file: &Attributes) -> Option<INodeNo> {
        self.by_file.get(&file.qid.path).copied().filter(|inode| self.nodes[inode].is(file))
    }

    pub fn has_other_cached_name(&self, inode: INodeNo, place: &Place, now: Instant) -> bool {
        self.nodes.get(&inode).and_then(|node| node.cached_place(now)).is_some_and(|it| it != place)
    }

    /// Counts a lookup that is about to be answered. Gives the node, and whether the kernel may cache
    /// the name. `reached` is a node whose file the server has just been found to have still.
    pub fn enter(
        &mut self,
        place: Place,
        file: Attributes,
        reached: Option<INodeNo>,
        now: Instant,
    ) -> (INodeNo, bool) {
        let inode = self.at_with(&place, &file).unwrap_or_else(|| {
            self.lose(&place, now);
            let inode = self.joinable(&file, reached).unwrap_or_else(|| self.create(file));
            self.link(place.clone(), inode);
            let node = self.node(inode);
            node.has_second_name |= *node.first_name.get_or_insert_with(|| place.clone()) != place;
            inode
        });
        let is_volatile = self.volatile_until.get(&place).is_some_and(|until| now < *until);
        let may_cache = !is_volatile && !self.has_other_cached_name(inode, &place, now);
        let node = self.node(inode);
        node.lookups += 1;
        match may_cache {
            true => (node.cached, node.uncached) = (Some((place, now + NAME_LIFETIME)), None),
            false => node.uncached = Some((place, now)),
        }
        (inode, may_cache)
    }

    fn joinable(&self, file: &Attributes, reached: Option<INodeNo>) -> Option<INodeNo> {
        let generation =
            |it: &Attributes| it.valid.contains(AttributeMask::GENERATION).then_some(it.generation);
        self.candidate(file).filter(|inode| {
            let node = &self.nodes[inode];
            let is_proven = reached == Some(*inode)
                || generation(file).is_some() && generation(file) == generation(&node.attributes);
            is_proven && (node.places.is_empty() || file.links > 1 && !is_directory(file))
        })
    }

    fn create(&mut self, attributes: Attributes) -> INodeNo {
        let mut inode = self.number(attributes.qid);
        while self.nodes.contains_key(&inode) {
            self.last_spare_number -= 1;
            inode = INodeNo(self.last_spare_number);
        }
        self.nodes.insert(inode, Node { attributes, ..Node::default() });
        self.by_file.insert(attributes.qid.path, inode);
        inode
    }

    pub fn forget(&mut self, inode: INodeNo, lookups: u64) {
        let Some(node) = self.nodes.get_mut(&inode).filter(|_| inode != INodeNo::ROOT) else {
            return;
        };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0 {
            self.retire(inode);
            self.nodes.remove(&inode);
        }
    }

    /// Another client has changed the name, which the kernel may not know.
    pub fn lose(&mut self, place: &Place, now: Instant) {
        let Some((inode, cached_until)) = self.unlink(place) else { return };
        if self.last_sweep.is_none_or(|last| now > last + VOLATILE_TIME) {
            self.last_sweep = Some(now);
            self.volatile_until.retain(|_, until| now < *until);
        }
        self.volatile_until.insert(place.clone(), now + VOLATILE_TIME);
        if let Some(until) = cached_until.filter(|until| now < *until) {
            self.node(inode).lost = Some((place.clone(), until));
            self.retire(inode);
        }
    }

    /// The name by which a program that is still in its call has just found this node. There is none
    /// if a request may have come another way: by a second name, or from a working directory.
    pub fn just_looked_up(&self, inode: INodeNo, now: Instant) -> Option<&Place> {
        let node = self.nodes.get(&inode).filter(|node| {
            node.lost_place(now).is_none()
                && !node.has_second_name
                && !is_directory(&node.attributes)
        })?;
        node.uncached.as_ref().filter(|(_, time)| now < *time + CACHE_TIME).map(|(place, _)| place)
    }

    /// Gives a node that nobody has open to the file that has taken its name.
    pub fn succeed(&mut self, inode: INodeNo, qid: Qid) {
        self.retire(inode);
        self.node(inode).attributes.qid = qid;
        self.by_file.entry(qid.path).or_insert(inode);
    }

    /// We have removed the name. If it was the last, the server can no longer be asked for the count.
    pub fn remove(&mut self, place: &Place, now: Instant) {
        let Some((inode, _)) = self.unlink(place) else { return };
        let node = self.mark_moved(inode, now);
        node.attributes.links = node.attributes.links.saturating_sub(1);
        // The kernel takes a removed directory for dead, even if the name had passed to another.
        if is_directory(&node.attributes) {
            node.attributes.links = 0;
            self.retire(inode);
        }
    }

    /// We have moved the name, and the kernel moves what it has cached.
    pub fn rename(&mut self, from: &Place, to: Place, now: Instant) {
        let moved = self.unlink(from);
        self.remove(&to, now);
        let Some((inode, cached_until)) = moved else { return };
        let node = self.mark_moved(inode, now);
        if let Some(until) = cached_until {
            node.cached = Some((to.clone(), until));
        }
        self.link(to, inode);
    }

    fn mark_moved(&mut self, inode: INodeNo, now: Instant) -> &mut Node {
        let node = self.node(inode);
        (node.moved, node.uncached) = (Some(now), None);
        node
    }

    fn link(&mut self, place: Place, inode: INodeNo) {
        self.node(inode).places.push(place.clone());
        self.by_place.insert(place, inode);
    }

    /// Gives the node that had the name, and until when the kernel may have that cached.
    fn unlink(&mut self, place: &Place) -> Option<(INodeNo, Option<Instant>)> {
        let inode = self.by_place.remove(place)?;
        let node = self.node(inode);
        node.places.retain(|other| other != place);
        Some((inode, node.cached.take_if(|(cached, _)| cached == place).map(|(_, until)| until)))
    }

    /// No lookup leads to the node any more.
    pub fn retire(&mut self, inode: INodeNo) {
        let node = self.node(inode);
        node.cached = None;
        let path = node.attributes.qid.path;
        for place in std::mem::take(&mut node.places) {
            self.by_place.remove(&place);
        }
        if self.by_file.get(&path) == Some(&inode) {
            self.by_file.remove(&path);
        }
    }

    fn node(&mut self, inode: INodeNo) -> &mut Node {
        self.nodes.get_mut(&inode).expect("the indexes hold only nodes that exist")
    }
}

fn is_directory(attributes: &Attributes) -> bool {
    file_type(attributes.mode) == Some(FileType::Directory)
}
