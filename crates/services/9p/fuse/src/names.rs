//! Looking up, making, moving and removing names.

use std::io;
use std::time::{Duration, Instant};

use fuser::{FileAttr, INodeNo};
use rustix::io::Errno;
use softrdma_ninep::session::{Handle, bad_reply, in_doubt, is, is_missing};
use softrdma_ninep_protocol::{Attributes, UnlinkFlags};
use softrdma_os::lock;

use crate::export::Export;
use crate::nodes::{CACHE_TIME, Place};

/// The answer to a lookup.
pub struct Entry {
    /// With the node's number, which the kernel takes from here.
    pub attributes: FileAttr,
    pub attributes_time: Duration,
    pub name_time: Duration,
}

impl Export {
    pub async fn look_up(&self, place: Place) -> io::Result<Entry> {
        match self.look_up_by(place.clone(), || self.visit_name(place.0, &place.1)).await {
            // The kernel does not try a path again when this lookup precedes `mkdir` or `link`, but
            // it does when the call itself is stale.
            Err(error) if is(&error, Errno::STALE) && self.is_path_free(place.clone()).await => {
                Err(Errno::NOENT.into())
            }
            outcome => outcome,
        }
    }

    /// Whether nothing has the path by which the kernel may have come to `place`.
    async fn is_path_free(&self, (directory, name): Place) -> bool {
        let Some(path) = lock(&self.nodes).cached_path(directory, Instant::now()) else {
            return false;
        };
        let names: Vec<_> = path.iter().chain([&name]).map(Vec::as_slice).collect();
        self.root().walk(&names).await.is_err_and(|error| is_missing(&error))
    }

    /// For a name that has just been made. `directory` is a fid for the place's.
    pub async fn look_up_new(&self, directory: &Handle, place: Place) -> io::Result<Entry> {
        let find = || async { Ok(self.find(directory, &place.1).await?.map(|(_, file)| file)) };
        self.note_change(place.0);
        self.look_up_by(place.clone(), find).await.map_err(in_doubt)
    }

    async fn look_up_by<F>(&self, place: Place, find: impl Fn() -> F) -> io::Result<Entry>
    where
        F: Future<Output = io::Result<Option<Attributes>>>,
    {
        loop {
            let start = Instant::now();
            let found = find().await?;
            if self.is_overtaken(&place, found.as_ref(), start).await {
                continue;
            }
            let Some(file) = found else {
                lock(&self.nodes).lose(&place, start);
                return Err(Errno::NOENT.into());
            };
            return self.enter(place, file).await;
        }
    }

    /// Whether what was found since `start` is news only because of our own rename or removal.
    async fn is_overtaken(
        &self,
        place: &Place,
        found: Option<&Attributes>,
        start: Instant,
    ) -> bool {
        let both = || {
            let nodes = lock(&self.nodes);
            let of_file = found.and_then(|it| nodes.at_with(place, it).or(nodes.candidate(it)));
            [nodes.at(place), of_file]
        };
        let [at_place, of_file] = both();
        if at_place == of_file {
            return false;
        }
        self.await_own_moves().await;
        let mut involved = [at_place, of_file].into_iter().chain(both()).flatten();
        involved.any(|inode| lock(&self.nodes).has_moved_since(inode, start))
    }

    /// The kernel must get the entry, since it is counted.
    pub async fn enter(&self, place: Place, file: Attributes) -> io::Result<Entry> {
        let converted = self.convert(&file)?;
        if converted.ino == INodeNo::ROOT || lock(&self.nodes).has_file(place.0, file.qid) {
            return Err(bad_reply("a directory is inside itself"));
        }
        // The kernel takes two names with one node for links, so the node's other name must hold.
        let doubtful = match &*lock(&self.nodes) {
            nodes if let Some(inode) = nodes.at_with(&place, &file) => {
                nodes.has_other_cached_name(inode, &place, Instant::now()).then_some(inode)
            }
            nodes => nodes.candidate(&file),
        };
        let reached = match doubtful {
            Some(inode) => self.locate(inode).await.ok().and(doubtful),
            None => None,
        };
        let (inode, may_cache) = lock(&self.nodes).enter(place, file, reached, Instant::now());
        self.observe(inode, file);
        let time = |may_cache| if may_cache { CACHE_TIME } else { Duration::ZERO };
        Ok(Entry {
            attributes: FileAttr { ino: inode, ..converted },
            // Otherwise `stat` would show the node's number, and not the file's.
            attributes_time: time(inode == converted.ino),
            name_time: time(may_cache),
        })
    }

    pub async fn remove(&self, place: Place, flags: UnlinkFlags) -> io::Result<()> {
        let directory = self.locate(place.0).await?;
        let _in_flight = self.moves.read().await;
        directory.remove(&place.1, flags).await?;
        self.note_change(place.0);
        lock(&self.nodes).remove(&place, Instant::now());
        Ok(())
    }

    pub async fn rename(&self, from: Place, to: Place) -> io::Result<()> {
        let old_parent = self.locate(from.0).await?;
        let parent = if to.0 == from.0 { old_parent.clone() } else { self.locate(to.0).await? };
        let _in_flight = self.moves.read().await;
        old_parent.rename(&from.1, &parent, &to.1).await?;
        self.note_change(from.0);
        self.note_change(to.0);
        lock(&self.nodes).rename(&from, to, Instant::now());
        Ok(())
    }

    /// One of our own renames or removals may have reached the server before it reached the nodes.
    pub async fn await_own_moves(&self) {
        drop(self.moves.write().await);
    }
}
