//! The files that the kernel knows, and the names that lead to them.
//!
//! Nodes hold no fids: servers allow far fewer of those than the kernel caches files.

use std::collections::HashMap;

use fuser::{FileType, Generation, INodeNo};
use softrdma_ninep_protocol::{Attributes, Qid};

use crate::convert::file_type;

/// Deeper than `PATH_MAX` lets a path go. It also ends a circle that a server has made.
const DEEPEST: usize = 4096;

/// A directory, and a name in it.
type Place = (INodeNo, Vec<u8>);

struct Node {
    lookups: u64,
    generation: u64,
    /// The newest last.
    places: Vec<Place>,
    attributes: Attributes,
}

pub struct Nodes {
    root: u64,
    nodes: HashMap<INodeNo, Node>,
    by_place: HashMap<Place, INodeNo>,
}

impl Nodes {
    pub fn new(attributes: Attributes) -> Self {
        let root = Node { lookups: 1, generation: 0, places: Vec::new(), attributes };
        let nodes = HashMap::from([(INodeNo::ROOT, root)]);
        Self { root: attributes.qid.path, nodes, by_place: HashMap::new() }
    }

    /// The server's number for the file, except that the root must be 1 and nothing may be 0.
    pub fn number(&self, qid: Qid) -> INodeNo {
        let swapped = match qid.path {
            path if path == self.root => 1,
            1 => self.root,
            path => path,
        };
        INodeNo(if swapped == 0 { u64::MAX - 1 } else { swapped })
    }

    /// Counts a lookup that is about to be answered.
    pub fn remember(&mut self, parent: INodeNo, name: &[u8], attributes: Attributes) -> Generation {
        let inode = self.number(attributes.qid);
        let new = Node { lookups: 0, generation: 0, places: Vec::new(), attributes };
        let node = self.nodes.entry(inode).or_insert(new);
        // The kernel may still hold a removed directory whose number this one has got.
        if node.lookups > 0 && node.places.is_empty() && is_directory(&attributes) {
            node.generation += 1;
        }
        node.lookups += 1;
        let generation = Generation(node.generation);
        self.put((parent, name.to_vec()), inode);
        generation
    }

    pub fn forget(&mut self, inode: INodeNo, lookups: u64) {
        let Some(node) = self.nodes.get_mut(&inode).filter(|_| inode != INodeNo::ROOT) else {
            return;
        };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0 {
            node.places.iter().for_each(|place| _ = self.by_place.remove(place));
            self.nodes.remove(&inode);
        }
    }

    /// The name no longer leads to what it did, which this gives.
    pub fn unlink(&mut self, parent: INodeNo, name: &[u8]) -> Option<INodeNo> {
        let (place, inode) = self.by_place.remove_entry(&(parent, name.to_vec()))?;
        self.nodes.get_mut(&inode)?.places.retain(|other| *other != place);
        Some(inode)
    }

    /// We have removed the name. If it was the last, the server can no longer be asked for the count.
    pub fn remove(&mut self, parent: INodeNo, name: &[u8]) {
        if let Some(file) = self.unlink(parent, name).and_then(|inode| self.attributes(inode)) {
            file.links = if is_directory(file) { 0 } else { file.links.saturating_sub(1) };
        }
    }

    /// Gives what was moved.
    pub fn rename(&mut self, from: (INodeNo, &[u8]), to: (INodeNo, &[u8])) -> Option<INodeNo> {
        let moved = self.unlink(from.0, from.1);
        self.remove(to.0, to.1);
        moved.inspect(|inode| self.put((to.0, to.1.to_vec()), *inode))
    }

    fn put(&mut self, place: Place, inode: INodeNo) {
        self.unlink(place.0, &place.1);
        let Some(node) = self.nodes.get_mut(&inode) else { return };
        if is_directory(&node.attributes) {
            node.places.drain(..).for_each(|old| _ = self.by_place.remove(&old));
        }
        node.places.push(place.clone());
        self.by_place.insert(place, inode);
    }

    /// The names that lead from the root to a file. A file with links has a path for each `choice`
    /// from 0 up, of which some may be unknown.
    pub fn path(&self, inode: INodeNo, choice: usize) -> Option<Vec<Vec<u8>>> {
        let (mut names, mut at) = (Vec::new(), inode);
        while at != INodeNo::ROOT && names.len() < DEEPEST {
            let skipped = if names.is_empty() { choice } else { 0 };
            let (parent, name) = self.nodes.get(&at)?.places.iter().nth_back(skipped)?;
            names.push(name.clone());
            at = *parent;
        }
        names.reverse();
        (at == INodeNo::ROOT).then_some(names)
    }

    pub fn path_count(&self, inode: INodeNo) -> usize {
        self.nodes.get(&inode).map_or(0, |node| node.places.len())
    }

    /// As last seen.
    pub fn attributes(&mut self, inode: INodeNo) -> Option<&mut Attributes> {
        self.nodes.get_mut(&inode).map(|node| &mut node.attributes)
    }
}

pub fn is_directory(attributes: &Attributes) -> bool {
    file_type(attributes.mode) == Some(FileType::Directory)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOT: INodeNo = INodeNo::ROOT;

    fn file(path: u64, mode: u32) -> Attributes {
        Attributes { qid: Qid { path, ..Qid::default() }, mode, ..Attributes::default() }
    }

    fn path(nodes: &Nodes, inode: u64, choice: usize) -> Option<String> {
        String::from_utf8(nodes.path(INodeNo(inode), choice)?.join(&b'/')).ok()
    }

    #[test]
    fn paths_follow_renames_and_links() {
        let mut nodes = Nodes::new(file(2, libc::S_IFDIR));
        nodes.remember(ROOT, b"d", file(10, libc::S_IFDIR));
        nodes.remember(INodeNo(10), b"f", file(11, libc::S_IFREG));
        nodes.remember(ROOT, b"link", file(11, libc::S_IFREG));
        nodes.rename((ROOT, b"d"), (ROOT, b"e"));
        assert_eq!([0, 1].map(|choice| path(&nodes, 11, choice).unwrap()), ["link", "e/f"]);
        nodes.unlink(ROOT, b"link");
        assert_eq!((path(&nodes, 11, 0).unwrap().as_str(), path(&nodes, 11, 1)), ("e/f", None));
        nodes.forget(INodeNo(11), 2);
        nodes.forget(INodeNo(10), 1);
        assert_eq!((nodes.nodes.len(), nodes.by_place.len()), (1, 0));
    }

    #[test]
    fn a_directory_inside_itself_has_no_path() {
        let mut nodes = Nodes::new(file(2, libc::S_IFDIR));
        nodes.remember(ROOT, b"d", file(10, libc::S_IFDIR));
        nodes.remember(INodeNo(10), b"again", file(10, libc::S_IFDIR));
        assert_eq!(path(&nodes, 10, 0), None);
    }

    #[test]
    fn only_the_root_is_1_and_nothing_is_0() {
        for root in 0..3 {
            let nodes = Nodes::new(file(root, libc::S_IFDIR));
            let numbers = [0, 1, 2].map(|path| nodes.number(file(path, 0).qid).0);
            assert_eq!(numbers.iter().position(|number| *number == 1), Some(root as usize));
            assert!(!numbers.contains(&0) && numbers[0] != numbers[1] && numbers[1] != numbers[2]);
        }
    }
}
