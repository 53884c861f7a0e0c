//! `softrdma 9p cp`

mod copier;
mod sides;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};

use super::connect::{Connect, Remote};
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
            (true, false) => {
                let Remote { server, path } = Remote::parse(&self.from)?;
                copier::copy((&self.connect.to(&server)?, &path), (&Local, &followed(&self.to)))
            }
            (false, true) => {
                let Remote { server, path } = Remote::parse(&self.to)?;
                copier::copy((&Local, self.from.as_ref()), (&self.connect.to(&server)?, &path))
            }
            _ => bail!("exactly one of FROM and TO must be 9p://HOST[:PORT]/PATH"),
        }
    }
}

/// A link that the user names as the destination is followed. No other is.
fn followed(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    path.canonicalize().ok().filter(|_| path.is_symlink()).unwrap_or_else(|| path.into())
}
