//! `softrdma 9p ls`

use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use softrdma_ninep::Client;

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
    #[command(flatten)]
    connect: Connect,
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

    fn list(&self, client: &Client, path: &Path) -> io::Result<ExitCode> {
        let (mut out, mut status) = (BufWriter::new(io::stdout().lock()), ExitCode::SUCCESS);
        if !client.metadata(path)?.is_dir() {
            writeln!(out, "{}", self.line(client, path, path.as_os_str())?)?;
            return out.flush().map(|()| status);
        }
        let mut listing = client.read_dir(path)?.peekable();
        while listing.peek().is_some() {
            let mut names =
                listing.by_ref().take(SORTED_AT_ONCE).collect::<io::Result<Vec<_>>>()?;
            names.sort_unstable();
            for name in names {
                match self.line(client, &path.join(&name), &name) {
                    Ok(line) => writeln!(out, "{line}")?,
                    Err(error) if error.raw_os_error().is_none() => return Err(error),
                    Err(error) => {
                        eprintln!("softrdma: {}: {error}", printable(name));
                        status = ExitCode::FAILURE;
                    }
                }
            }
        }
        out.flush().map(|()| status)
    }

    fn line(&self, client: &Client, path: &Path, name: &OsStr) -> io::Result<String> {
        let mut name = printable(name);
        if !self.long {
            return Ok(name);
        }
        let file = client.metadata(path)?;
        if file.is_symlink() {
            name = format!("{name} -> {}", printable(client.read_link(path)?));
        }
        let time =
            jiff::Timestamp::try_from(file.modified).map_or("?".into(), |it| format!("{it:.0}"));
        let mode = unix_mode::to_string(file.mode);
        let softrdma_ninep::Metadata { links, uid, gid, size, .. } = file;
        Ok(format!("{mode} {links:>3} {uid:>5} {gid:>5} {size:>12} {time} {name}"))
    }
}
