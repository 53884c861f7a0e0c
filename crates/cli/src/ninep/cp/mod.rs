//! `softrdma 9p cp`

mod copier;
mod sides;

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use super::connect::{Connect, Remote, printable};
use sides::Local;

/// Copy a file or a tree to or from a 9P server, without mounting it
///
/// If TO is a directory, the copy is made inside it. Permissions, times of change and symbolic links
/// are kept. A file that exists is replaced only by a complete copy.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  softrdma 9p cp photos 9p://127.0.0.1/\n  \
                        softrdma 9p cp 9p://127.0.0.1/photos restored")]
pub struct Cp {
    /// A local path, or 9p://HOST[:PORT]/PATH
    from: OsString,
    /// The other of the two
    to: OsString,
    /// Accepted out of habit: directories are always copied
    #[arg(short, short_alias = 'R', long = "recursive")]
    recursive: bool,
    #[command(flatten)]
    connect: Connect,
}

impl Cp {
    pub fn execute(self) -> Result<ExitCode> {
        match (Remote::is_url(&self.from), Remote::is_url(&self.to)) {
            (true, false) => self.download(Remote::parse(&self.from)?, self.to.as_ref()),
            (false, true) => self.upload(self.from.as_ref(), Remote::parse(&self.to)?),
            _ => bail!("exactly one of FROM and TO must be 9p://HOST[:PORT]/PATH"),
        }
    }

    fn download(&self, Remote { server, path }: Remote, to: &Path) -> Result<ExitCode> {
        let client = self.connect.to(&server)?;
        let cannot_copy = || format!("cannot copy {} to {}", printable(&path), printable(to));
        let Some(mut stream) = stream(to).with_context(cannot_copy)? else {
            return copier::copy((&client, &path), (&Local, &followed(to)?), name(&path));
        };
        let mut pour = || {
            ensure!(client.metadata(&path)?.is_file(), "only a regular file can go to a stream");
            io::copy(
                &mut BufReader::with_capacity(copier::BLOCK, client.open(&path)?),
                &mut stream,
            )?;
            Ok(ExitCode::SUCCESS)
        };
        pour().with_context(cannot_copy)
    }

    fn upload(&self, from: &Path, Remote { server, path }: Remote) -> Result<ExitCode> {
        if from.metadata().is_ok_and(|it| is_special(&it)) {
            bail!("cannot copy {}: {}", printable(from), copier::NOT_COPIED);
        }
        copier::copy((&Local, &followed(from)?), (&self.connect.to(&server)?, &path), name(from))
    }
}

/// There is none for a source that stands for its contents.
fn name(source: &Path) -> Option<&OsStr> {
    source.file_name().filter(|_| !source.as_os_str().as_bytes().ends_with(b"/."))
}

/// A local link that the user names is followed. No other is.
fn followed(path: &Path) -> Result<PathBuf> {
    let followed = if path.is_symlink() { path.canonicalize() } else { Ok(path.into()) };
    followed.with_context(|| format!("cannot follow the link {}", printable(path)))
}

fn is_special(file: &Metadata) -> bool {
    !file.is_file() && !file.is_dir()
}

/// What must be written to rather than replaced: a device, a pipe, or standard output of any kind.
fn stream(path: &Path) -> io::Result<Option<File>> {
    let Ok(file) = path.metadata() else { return Ok(None) };
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if output.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (file.dev(), file.ino())) {
        return Ok(Some(output));
    }
    is_special(&file).then(|| File::options().write(true).open(path)).transpose()
}
