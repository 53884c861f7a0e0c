//! `softrdma 9p ls`

use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;
use softrdma_ninep::{Client, Metadata};

use super::connect::{Connect, Remote, printable};

/// A longer listing is sorted in parts, so that a server cannot fill the memory.
const SORTED_AT_ONCE: usize = 1 << 20;

/// List a directory on a 9P server, without mounting it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  softrdma 9p ls -l 9p://127.0.0.1/photos")]
pub struct Ls {
    #[arg(value_name = "9p://HOST[:PORT]/PATH")]
    place: OsString,
    /// Also show the mode, links, owner, group, size and time of change (in UTC)
    #[arg(short, long)]
    long: bool,
    /// Print JSON, with all of that
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    /// Only for a name that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    name_bytes: Option<Vec<u8>>,
    mode: String,
    links: u64,
    uid: u32,
    gid: u32,
    size: u64,
    modified: Option<String>,
    target: Option<String>,
}

impl Ls {
    pub fn execute(self) -> Result<ExitCode> {
        let Remote { server, path } = Remote::parse(&self.place)?;
        let client = self.connect.to(&server)?;
        match self.list(&client, &path) {
            // A reader such as `head` may leave early.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(ExitCode::SUCCESS),
            outcome => outcome.with_context(|| format!("cannot list {}", printable(&path))),
        }
    }

    /// The JSON too is written as it comes.
    fn list(&self, client: &Client, path: &Path) -> io::Result<ExitCode> {
        let (mut out, mut status) = (BufWriter::new(io::stdout().lock()), ExitCode::SUCCESS);
        let (is_directory, mut is_first) = (client.metadata(path)?.is_dir(), true);
        let mut listing = is_directory
            .then(|| client.read_dir(path))
            .transpose()?
            .into_iter()
            .flatten()
            .peekable();
        if self.json {
            write!(out, "{{\"entries\": [")?;
        }
        let mut print = |line: String| match self.json {
            true => {
                write!(out, "{}\n  {line}", if std::mem::take(&mut is_first) { "" } else { "," })
            }
            false => writeln!(out, "{line}"),
        };
        if !is_directory {
            print(self.line(client, path, path.as_os_str())?)?;
        }
        while listing.peek().is_some() {
            let mut names =
                listing.by_ref().take(SORTED_AT_ONCE).collect::<io::Result<Vec<_>>>()?;
            names.sort_unstable();
            for name in names {
                match self.line(client, &path.join(&name), &name) {
                    Ok(line) => print(line)?,
                    Err(error) if error.raw_os_error().is_none() => return Err(error),
                    Err(error) => {
                        eprintln!("softrdma: {}: {error}", printable(name));
                        status = ExitCode::FAILURE;
                    }
                }
            }
        }
        if self.json {
            writeln!(out, "\n]}}")?;
        }
        out.flush().map(|()| status)
    }

    fn line(&self, client: &Client, path: &Path, name: &OsStr) -> io::Result<String> {
        if !self.long && !self.json {
            return Ok(printable(name));
        }
        let file = client.metadata(path)?;
        let target = file.is_symlink().then(|| client.read_link(path)).transpose()?;
        let modified = jiff::Timestamp::try_from(file.modified).ok().map(|it| format!("{it:.0}"));
        let (mode, Metadata { links, uid, gid, size, .. }) =
            (unix_mode::to_string(file.mode), file);
        if self.json {
            let name_bytes = name.to_str().is_none().then(|| name.as_bytes().into());
            let (name, target) =
                (name.display().to_string(), target.map(|it| it.display().to_string()));
            let entry = Entry { name, name_bytes, mode, links, uid, gid, size, modified, target };
            return Ok(serde_json::to_string(&entry)?);
        }
        let (time, name) = (modified.as_deref().unwrap_or("?"), printable(name));
        let target = target.map(|it| format!(" -> {}", printable(it))).unwrap_or_default();
        Ok(format!("{mode} {links:>3} {uid:>5} {gid:>5} {size:>12} {time} {name}{target}"))
    }
}
