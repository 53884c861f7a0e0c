//! Finds a fid for one of the kernel's nodes.
//!
//! Nodes hold no fids. Servers allow far fewer of those than the kernel caches files, and a kept fid
//! would follow its file to another name. So each request walks from the root, and checks each qid.

use std::io;
use std::time::Instant;

use fuser::INodeNo;
use rustix::io::Errno;
use softrdma_ninep::session::{Handle, is};
use softrdma_ninep_protocol::Attributes;
use softrdma_os::lock;

use crate::convert::file_type;
use crate::export::Export;
use crate::nodes::{Route, is_same_file};

enum Walked {
    Arrived(Handle),
    /// After so many steps, the next did not lead to its node.
    Strayed(usize),
}

impl Export {
    /// A fid that may be shared.
    pub async fn locate(&self, inode: INodeNo) -> io::Result<Handle> {
        match inode {
            INodeNo::ROOT => Ok(self.root.clone()),
            _ => self.locate_anew(inode).await,
        }
    }

    /// A fid that is not shared. `ESTALE` makes the kernel look the path up again.
    pub async fn locate_anew(&self, inode: INodeNo) -> io::Result<Handle> {
        let arrival = Instant::now();
        loop {
            let start = Instant::now();
            let route = lock(&self.nodes).route(inode, arrival);
            let good_steps = match self.follow(&route, arrival).await {
                Ok(Walked::Arrived(handle)) => return Ok(handle),
                Ok(Walked::Strayed(good_steps)) => good_steps,
                // An open file stays usable when a directory above it loses its permissions.
                Err(error) if is(&error, Errno::ACCESS) => {
                    return self.through_open_file(inode).await.ok_or(error)?.0.walk(&[]).await;
                }
                Err(error) => return Err(error),
            };
            let steps = route.steps.get(..=good_steps).ok_or(Errno::STALE)?;
            self.await_own_moves().await;
            let (mut nodes, wrong) = (lock(&self.nodes), &steps[good_steps]);
            if nodes.at(&wrong.place) == Some(wrong.inode)
                && !steps.iter().any(|step| nodes.has_moved_since(step.inode, start))
            {
                nodes.lose(&wrong.place, arrival);
            }
        }
    }

    async fn follow(&self, route: &Route, arrival: Instant) -> io::Result<Walked> {
        let is_ambiguous = lock(&self.nodes).is_ambiguous(route.origin, arrival);
        let origin = match route.origin {
            INodeNo::ROOT => Some(self.root.clone()),
            _ if is_ambiguous => None,
            nameless => self.through_open_file(nameless).await.map(|(handle, _)| handle),
        };
        let Some(origin) = origin else { return Ok(Walked::Strayed(0)) };
        let names: Vec<_> = route.steps.iter().map(|step| &step.place.1[..]).collect();
        let mut qids = Vec::new();
        let outcome = origin.trace(&names, &mut qids).await;
        let pairs = qids.iter().zip(&route.steps);
        let good_steps = pairs.take_while(|(qid, step)| is_same_file(**qid, step.qid)).count();
        match outcome {
            _ if good_steps < qids.len() => Ok(Walked::Strayed(good_steps)),
            Err(error) if is_missing(&error) => Ok(Walked::Strayed(good_steps)),
            outcome => outcome.map(Walked::Arrived),
        }
    }

    /// For opening and reading. A name that is replaced again and again may change between each
    /// lookup and the request that follows it, and the call then takes what has the name now.
    pub async fn locate_or_successor(&self, inode: INodeNo) -> io::Result<Handle> {
        let arrival = Instant::now();
        let stale = match self.locate_anew(inode).await {
            Err(error) if is(&error, Errno::STALE) && !self.is_open(inode) => error,
            outcome => return outcome,
        };
        let place = lock(&self.nodes).just_looked_up(inode, arrival).cloned();
        let Some((parent, name)) = place else { return Err(stale) };
        let (handle, successor) =
            self.find(&self.locate(parent).await?, &name).await?.ok_or(stale)?;
        match file_type(successor.mode) == file_type(self.last_seen(inode)?.mode) {
            true => Ok(handle),
            false => Err(Errno::STALE.into()),
        }
    }

    /// What has the name, if anything does.
    pub async fn find(
        &self,
        directory: &Handle,
        name: &[u8],
    ) -> io::Result<Option<(Handle, Attributes)>> {
        let found = async {
            let handle = directory.walk(&[name]).await?;
            handle.attributes().await.map(|attributes| Some((handle, attributes)))
        };
        found.await.or_else(|error| if is(&error, Errno::NOENT) { Ok(None) } else { Err(error) })
    }

    /// An open file's fid, which reaches it even if no name does.
    pub async fn through_open_file(&self, inode: INodeNo) -> Option<(Handle, Attributes)> {
        let handle = lock(&self.files).of(inode).next()?.handle.clone();
        self.confirm(inode, handle).await
    }

    /// diod's fids are only names, except for reading and writing, so one may have passed to
    /// another file.
    pub async fn confirm(&self, inode: INodeNo, handle: Handle) -> Option<(Handle, Attributes)> {
        let attributes = handle.attributes().await.ok()?;
        lock(&self.nodes).has_file(inode, attributes.qid).then_some((handle, attributes))
    }
}

pub fn is_missing(error: &io::Error) -> bool {
    is(error, Errno::NOENT) || is(error, Errno::NOTDIR)
}
