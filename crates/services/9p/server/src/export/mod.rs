//! The exported directory, and every way to reach a file in it.
//!
//! A client's name is only ever one step from a descriptor, and no symbolic link is followed. So
//! no rename can redirect a request. The two ways out that remain are `..`, and a directory that
//! has been moved away since it was found. Both are closed by asking the kernel for its ancestors.

mod node;
mod policy;
mod qids;

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags, Statx};
use rustix::io::Errno;

use self::node::status_at;
pub use self::node::{FileId, Node};
pub use self::policy::Policy;
use self::qids::Qids;
use crate::Result;

/// What a client is told of anything outside the export, as `RESOLVE_BENEATH` has it.
const OUTSIDE: Errno = Errno::XDEV;
/// As deep as a path of `PATH_MAX` bytes can go.
const MAX_DEPTH: usize = 2048;
/// The kernel gives up on a path with `..` if anything on the machine is renamed meanwhile.
const OPEN_ATTEMPTS: usize = 1024;
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// One step in a directory, which may be `.` or `..`.
#[derive(Clone, Copy)]
pub struct Step<'a>(&'a [u8]);

impl<'a> Step<'a> {
    pub fn new(name: &'a [u8]) -> Result<Self> {
        let is_one_step = !name.is_empty() && !name.contains(&b'/') && !name.contains(&0);
        is_one_step.then_some(Self(name)).ok_or(Errno::INVAL)
    }
}

/// A name in a directory of the export, fit for the `*at` calls that follow no link at the end.
pub struct Entry<'a> {
    pub directory: BorrowedFd<'a>,
    pub name: &'a [u8],
}

impl Entry<'_> {
    pub fn create(&self, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        let flags = flags | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        fs::openat2(self.directory, self.name, flags, mode, ResolveFlags::BENEATH)
    }
}

pub struct Export {
    root: Node,
    /// As it was given, and without `..` or links.
    paths: [PathBuf; 2],
    pub policy: Policy,
    pub qids: Qids,
    /// The same for as long as this host's page cache lasts.
    pub boot: String,
}

impl Export {
    pub fn open(path: &Path, policy: Policy) -> io::Result<Self> {
        let (root, _) =
            Node::new(fs::open(path, PATH_ONLY | OFlags::DIRECTORY, Mode::empty())?, 0)?;
        let needs =
            |what: &str, error| io::Error::other(format!("the server needs {what}: {error}"));
        root.open(OFlags::PATH).map_err(|error| needs("/proc", error))?;
        let paths = [std::path::absolute(path)?, path_now(&root)?];
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into();
        let export = Self { qids: Qids::new(root.id), root, paths, policy, boot };
        match export.find_directory(b".") {
            Err(error) if error != Errno::ACCESS => Err(needs("the openat2 system call", error)),
            outcome => Ok(outcome.map(|_| export)?),
        }
    }

    /// The directory that an aname stands for: the export's own path, as other servers have it, or
    /// else a path inside the export.
    pub fn attach(&self, aname: &[u8]) -> Result<(Node, Statx)> {
        let is_own_path = self.paths.iter().any(|own| own == Path::new(OsStr::from_bytes(aname)));
        let inside: &[u8] = if is_own_path { b"" } else { aname };
        self.find_directory(&[b"./", inside].concat())
    }

    fn find_directory(&self, path: &[u8]) -> Result<(Node, Statx)> {
        Node::new(open_beneath(&self.root, path, OFlags::DIRECTORY)?, 0)
    }

    /// A symbolic link is itself the result. The export is its own parent, as walk(5) has it.
    pub fn step(&self, from: &Node, Step(name): Step) -> Result<(Node, Statx)> {
        self.check_inside(from)?;
        let depth = from.depth.load(Ordering::Relaxed);
        match name {
            b".." if from.id != self.root.id => {
                let (parent, status) = Node::new(parent_of(from)?, depth.saturating_sub(1))?;
                self.check_inside(&parent).map(|()| (parent, status))
            }
            b"." | b".." => Node::new(open_beneath(from, b".", OFlags::empty())?, depth),
            _ => Node::new(open_beneath(from, name, OFlags::NOFOLLOW)?, depth + 1),
        }
    }

    pub fn entry<'a>(&self, directory: &'a Node, name: &'a [u8]) -> Result<Entry<'a>> {
        if matches!(Step::new(name)?.0, b"." | b"..") {
            return Err(Errno::INVAL);
        }
        self.check_inside(directory)?;
        Ok(Entry { directory: directory.as_fd(), name })
    }

    /// The directory and the name that `node` has now. The kernel's path for it is a hint, which
    /// is resolved beneath the export like any other, and must lead to the same file.
    pub fn locate(&self, node: &Node) -> Result<(Node, Vec<u8>)> {
        if node.id == self.root.id {
            return Err(Errno::BUSY);
        }
        let (path, root) = (path_now(node)?, path_now(&self.root)?);
        let path = Path::new(".").join(path.strip_prefix(root).map_err(|_| OUTSIDE)?);
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::NOENT)?;
        let (directory, _) = self.find_directory(parent.as_os_str().as_bytes())?;
        match FileId::of(&status_at(directory.as_fd(), name.as_bytes())?) == node.id {
            true => Ok((directory, name.as_bytes().to_vec())),
            false => Err(Errno::NOENT),
        }
    }

    /// Before reading a directory. One that may be read but not searched has no `..` to ask.
    pub fn check_listable(&self, directory: &Node) -> Result<()> {
        match self.check_inside(directory) {
            Err(Errno::ACCESS) => self.locate(directory).map(drop),
            outcome => outcome,
        }
    }

    fn check_inside(&self, directory: &Node) -> Result<()> {
        if directory.kind != FileType::Directory {
            return Err(Errno::NOTDIR);
        }
        if directory.id == self.root.id {
            return Ok(());
        }
        let upwards = b"../".repeat(directory.depth.load(Ordering::Relaxed));
        if status_at(directory.as_fd(), &upwards).is_ok_and(|top| FileId::of(&top) == self.root.id)
        {
            return Ok(());
        }
        self.measure_depth(directory).map(|depth| directory.depth.store(depth, Ordering::Relaxed))
    }

    fn measure_depth(&self, directory: &Node) -> Result<usize> {
        let mut ancestor: Option<Node> = None;
        for depth in 1..=MAX_DEPTH {
            let child = ancestor.as_ref().unwrap_or(directory);
            match Node::new(parent_of(child)?, 0)?.0 {
                parent if parent.id == self.root.id => return Ok(depth),
                parent if parent.id == child.id => return Err(OUTSIDE),
                parent => ancestor = Some(parent),
            }
        }
        Err(Errno::NAMETOOLONG)
    }
}

fn open_beneath(directory: &Node, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    (0..OPEN_ATTEMPTS)
        .map(|_| fs::openat2(directory, path, PATH_ONLY | flags, Mode::empty(), resolve))
        .find(|outcome| !matches!(outcome, Err(Errno::AGAIN)))
        .unwrap_or(Err(Errno::AGAIN))
}

fn path_now(node: &Node) -> Result<PathBuf> {
    Ok(OsStr::from_bytes(fs::readlink(node.path(), Vec::new())?.as_bytes()).into())
}

fn parent_of(directory: &Node) -> Result<OwnedFd> {
    fs::openat(directory, "..", PATH_ONLY, Mode::empty())
}
