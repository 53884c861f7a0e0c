//! Finds a fid for one of the kernel's nodes.
//!
//! Nodes hold no fids. Servers allow far fewer of those than the kernel caches files, and a kept fid
//! would follow its file to another name. So each request walks from the root, and checks each qid.

use std::io;
use std::time::Instant;

use fuser::INodeNo;
use rustix::io::Errno;
use softrdma_ninep::session::{Handle, Walked, is};
use softrdma_ninep_protocol::{Attributes, Changes, Qid};
use softrdma_os::lock;

use crate::convert::file_type;
use crate::export::Export;
use crate::nodes::Route;

/// The way to a node, from a fid.
struct Way {
    origin: Handle,
    route: Route,
}

impl Way {
    fn names(&self) -> Vec<&[u8]> {
        self.route.steps.iter().map(|step| &step.place.1[..]).collect()
    }

    fn qids(&self) -> Vec<Qid> {
        self.route.steps.iter().map(|step| step.qid).collect()
    }
}

impl Export {
    /// A fid that may be shared.
    pub async fn locate(&self, inode: INodeNo) -> io::Result<Handle> {
        match inode {
            INodeNo::ROOT => Ok(self.root()),
            _ => self.locate_anew(inode).await,
        }
    }

    /// A fid that is not shared.
    pub async fn locate_anew(&self, inode: INodeNo) -> io::Result<Handle> {
        self.reach(inode, |way| async move { way.origin.follow(&way.names(), &way.qids()).await })
            .await
    }

    /// Makes any changes to a node, and describes it if the server still can.
    pub async fn visit(&self, inode: INodeNo, changes: Changes) -> io::Result<Option<Attributes>> {
        let visit =
            |way: Way| async move { way.origin.visit(&way.names(), &way.qids(), changes).await };
        Ok(self.reach(inode, visit).await?.filter(|it| lock(&self.nodes).has_file(inode, it.qid)))
    }

    /// What has the name in a directory, if anything does.
    pub async fn visit_name(
        &self,
        directory: INodeNo,
        name: &[u8],
    ) -> io::Result<Option<Attributes>> {
        let visit = |way: Way| async move {
            let (names, qids) = ([&way.names()[..], &[name]].concat(), way.qids());
            Ok(match way.origin.visit(&names, &qids, Changes::default()).await? {
                Walked::Strayed(steps) if steps == qids.len() => Walked::Arrived(None),
                walked => walked,
            })
        };
        self.reach(directory, visit).await
    }

    /// Tries the node's ways until `walk` arrives. `ESTALE` makes the kernel look the path up again.
    async fn reach<T, F>(&self, inode: INodeNo, walk: impl Fn(Way) -> F) -> io::Result<T>
    where
        F: Future<Output = io::Result<Walked<T>>>,
    {
        let arrival = Instant::now();
        loop {
            let start = Instant::now();
            let route = lock(&self.nodes).route(inode, arrival);
            let walked = match self.origin(route.origin, arrival).await {
                Some(origin) => walk(Way { origin, route: route.clone() }).await,
                None => self.root().session().check().map(|()| Walked::Strayed(0)),
            };
            let good_steps = match walked {
                Ok(Walked::Arrived(result)) => return Ok(result),
                Ok(Walked::Strayed(good_steps)) => good_steps,
                // An open file stays usable when a directory above it loses its permissions.
                Err(error) if is(&error, Errno::ACCESS) => {
                    let (origin, _) = self.through_open_file(inode).await.ok_or(error)?;
                    return match walk(Way {
                        origin,
                        route: Route { origin: inode, steps: Vec::new() },
                    })
                    .await?
                    {
                        Walked::Arrived(result) => Ok(result),
                        Walked::Strayed(_) => Err(Errno::STALE.into()),
                    };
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

    async fn origin(&self, inode: INodeNo, arrival: Instant) -> Option<Handle> {
        let is_ambiguous = lock(&self.nodes).is_ambiguous(inode, arrival);
        match inode {
            INodeNo::ROOT => Some(self.root()),
            _ if is_ambiguous => None,
            nameless => self.through_open_file(nameless).await.map(|(handle, _)| handle),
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
        let handle = lock(&self.files).of(inode).find_map(|file| file.handle().ok())?;
        self.confirm(inode, handle).await
    }

    /// diod's fids are only names, except for reading and writing, so one may have passed to
    /// another file.
    pub async fn confirm(&self, inode: INodeNo, handle: Handle) -> Option<(Handle, Attributes)> {
        let attributes = handle.attributes().await.ok()?;
        lock(&self.nodes).has_file(inode, attributes.qid).then_some((handle, attributes))
    }
}
