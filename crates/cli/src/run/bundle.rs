//! The libraries that this program carries, and the private directory that it unpacks them in.

use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use rustix::fs::{Mode, StatVfsMountFlags, statvfs};
use rustix::process::geteuid;

struct File {
    name: &'static str,
    contents: &'static [u8],
}

softrdma_bundle::libraries!();

const PREFIX: &str = "softrdma-";
/// The loader splits `LD_PRELOAD` at these, and has no way to quote them.
pub const SEPARATORS: &[u8] = b" :";
/// How long another build's libraries stay after their last use.
const KEEP_UNUSED: Duration = Duration::from_secs(24 * 60 * 60);

/// Unpacks whatever is missing, and gives the libraries to preload.
pub fn unpack() -> Result<Vec<PathBuf>> {
    ensure!(!FILES.is_empty(), "this build carries no libraries; build softrdma with Cargo");
    let mut reasons = String::new();
    for place in places() {
        match unpack_in(&place) {
            Ok(directory) => {
                let libraries = FILES.iter().filter(|file| file.name.starts_with("lib"));
                return Ok(libraries.map(|file| directory.join(file.name)).collect());
            }
            Err(reason) => reasons += &format!("\n  {place:?}: {reason}"),
        }
    }
    bail!(
        "there is nowhere to unpack the libraries; set TMPDIR to a directory of your own{reasons}"
    )
}

/// Whether this or another build of softrdma unpacked `library`.
pub fn is_unpacked(library: &Path) -> bool {
    let private = library.ancestors().nth(2).and_then(Path::file_name);
    private.is_some_and(|name| name.as_bytes().starts_with(PREFIX.as_bytes()))
        && FILES.iter().any(|file| library.ends_with(file.name))
}

/// Caches come first, because temporary files may be cleared while a program still runs.
fn places() -> impl Iterator<Item = PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let home_cache = variable("HOME").map(|home| home.join(".cache"));
    let chosen = [variable("XDG_CACHE_HOME"), home_cache, variable("TMPDIR")];
    chosen.into_iter().flatten().chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from))
}

fn unpack_in(place: &Path) -> Result<PathBuf> {
    let builds = private_directory(place)?;
    let directory = builds.join(DIGEST);
    make_directory(&directory)?;
    // Neither matters to this run, whose cache may be read-only.
    let _ = note_use(&directory).and_then(|()| prune(&builds));
    for file in FILES {
        let path = directory.join(file.name);
        // A crash can leave a file short, and a cleaner can remove one.
        if !path.metadata().is_ok_and(|found| found.len() == file.contents.len() as u64) {
            let mut draft = tempfile::NamedTempFile::new_in(&directory)?;
            draft.write_all(file.contents)?;
            draft.as_file().set_permissions(Permissions::from_mode(Mode::RWXU.bits()))?;
            // Closed before it has its name: a file that is open for writing cannot be run.
            draft.into_temp_path().persist(path)?;
        }
    }
    Ok(directory)
}

fn note_use(directory: &Path) -> io::Result<()> {
    fs::File::open(directory)?.set_modified(SystemTime::now())
}

/// A running program needs its libraries again for each child that it starts.
fn prune(builds: &Path) -> io::Result<()> {
    for entry in fs::read_dir(builds)? {
        let entry = entry?;
        let (path, found) = (entry.path(), entry.metadata()?);
        if found.is_dir() && found.modified()?.elapsed().is_ok_and(|age| age > KEEP_UNUSED) {
            if is_mapped(&path)? { note_use(&path)? } else { fs::remove_dir_all(path)? }
        }
    }
    Ok(())
}

fn is_mapped(directory: &Path) -> io::Result<bool> {
    let name = directory.to_string_lossy();
    let processes = fs::read_dir("/proc")?.flatten();
    let mut maps = processes.filter_map(|process| fs::read(process.path().join("maps")).ok());
    Ok(maps.any(|maps| String::from_utf8_lossy(&maps).contains(&*name)))
}

/// A directory in `place` whose code can run, and that no other user can change or replace.
fn private_directory(place: &Path) -> Result<PathBuf> {
    let place = place.canonicalize()?;
    let user = geteuid().as_raw();
    let unusable = |byte| SEPARATORS.contains(byte) || *byte == b'$';
    ensure!(!place.as_os_str().as_bytes().iter().any(unusable), "LD_PRELOAD cannot name this path");
    ensure!(!statvfs(&place)?.f_flag.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
    // In a user namespace root has another number, so whoever owns the root directory stands in.
    let root = fs::metadata("/")?.uid();
    for ancestor in place.ancestors() {
        let found = ancestor.metadata()?;
        let mode = Mode::from_raw_mode(found.mode());
        let open = mode.intersects(Mode::WGRP | Mode::WOTH) && !mode.contains(Mode::SVTX);
        ensure!([user, root, 0].contains(&found.uid()) && !open, "others can change {ancestor:?}");
    }
    let directory = place.join(format!("{PREFIX}{user}"));
    make_directory(&directory)?;
    let found = directory.symlink_metadata()?;
    let shared = Mode::from_raw_mode(found.mode()).intersects(Mode::RWXG | Mode::RWXO);
    ensure!(found.is_dir() && found.uid() == user && !shared, "{directory:?} is not yours alone");
    Ok(directory)
}

fn make_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(Mode::RWXU.bits()).create(path)
}
