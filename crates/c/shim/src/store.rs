//! The trees on disk. Each appears and disappears whole, by a rename.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use softrdma_os::random_bytes;

use crate::contents::{Contents, Entry};

/// A tree is removed once so many have been used after it, and it has been idle for so long.
const KEPT: usize = 16;
const IDLE: Duration = Duration::from_secs(60);

/// A new directory, which goes with all that is in it. Naming one of `tempfile`'s allocates what
/// Valgrind would report as a leak of the program's.
struct Scratch(PathBuf);

impl Scratch {
    fn new(store: &Path) -> io::Result<Self> {
        let path = store.join(format!(".{:016x}", u64::from_ne_bytes(random_bytes()?)));
        fs::create_dir(&path).map(|()| Self(path))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // One that was renamed is not there.
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// The root of a tree in `store` that has `contents`, of which `wanted` is about to be used.
pub fn tree(store: &Path, contents: &Contents, wanted: &Path) -> io::Result<PathBuf> {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(contents);
    let root = store.join(format!("{hash:016x}"));
    if let Ok(directory) = File::open(&root) {
        // A cleaner of temporary files may have been here.
        let mut expected = contents.keys().filter(|path| path.starts_with(wanted));
        if expected.all(|path| root.join(path).exists()) {
            // Another user may read a tree, but cannot mark it as used.
            let _ = directory.set_modified(SystemTime::now());
            return Ok(root);
        }
        discard(store, &root);
    }
    fs::create_dir_all(store)?;
    prune(store)?;
    let draft = Scratch::new(store)?;
    contents.iter().try_for_each(|(path, entry)| write(&draft.0.join(path), entry))?;
    match fs::rename(&draft.0, &root) {
        Err(error) if !root.exists() => Err(error),
        // Ours, or the same from a process that was quicker.
        _ => Ok(root),
    }
}

/// A reader finds the old line or the new.
pub fn replace(store: &Path, file: &Path, line: &str) -> io::Result<()> {
    let scratch = Scratch::new(store)?;
    let draft = scratch.0.join("draft");
    write(&draft, &Entry::Line(line.into()))?;
    fs::rename(draft, file)
}

fn write(path: &Path, entry: &Entry) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match entry {
        Entry::Line(line) => {
            let mut file = File::options().write(true).create_new(true).mode(0o444).open(path)?;
            writeln!(file, "{line}")
        }
        Entry::Directory => fs::create_dir(path),
        Entry::Link(target) => symlink(target, path),
    }
}

fn prune(store: &Path) -> io::Result<()> {
    let last_use =
        |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
    let mut trees: Vec<_> = fs::read_dir(store)?.flatten().filter_map(last_use).collect();
    trees.sort_by_key(|(used, _)| Reverse(*used));
    for (used, tree) in trees.iter().skip(KEPT) {
        if used.elapsed().is_ok_and(|idle| idle > IDLE) {
            discard(store, tree);
        }
    }
    Ok(())
}

/// Failure means that another process was quicker, or leaves the tree for the next one.
fn discard(store: &Path, tree: &Path) {
    if let Ok(bin) = Scratch::new(store) {
        let _ = fs::rename(tree, &bin.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree_saying(store: &Path, line: usize) -> PathBuf {
        let contents = Contents::from([("a/b".into(), Entry::Line(line.to_string()))]);
        tree(store, &contents, Path::new("a")).unwrap()
    }

    #[test]
    fn a_tree_is_shared_and_is_mended_if_files_vanish() {
        let store = tempfile::tempdir().unwrap();
        let file = tree_saying(store.path(), 7).join("a/b");
        fs::remove_file(&file).unwrap();
        tree_saying(store.path(), 7);
        assert_eq!(fs::read_to_string(file).unwrap(), "7\n");
        assert_eq!(fs::read_dir(&store).unwrap().count(), 1);
    }

    #[test]
    fn only_idle_trees_beyond_the_newest_are_removed() {
        let store = tempfile::tempdir().unwrap();
        let trees: Vec<_> = (0..3 * KEPT).map(|line| tree_saying(store.path(), line)).collect();
        assert!(trees.iter().all(|tree| tree.exists()));
        for tree in &trees {
            File::open(tree).unwrap().set_modified(SystemTime::now() - 2 * IDLE).unwrap();
        }
        let used_again = tree_saying(store.path(), 0);
        tree_saying(store.path(), 1000);
        assert!(used_again.exists());
        assert_eq!(fs::read_dir(&store).unwrap().count(), KEPT + 1);
    }
}
