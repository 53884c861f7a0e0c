//! Copies a tree from one side to the other.
//!
//! The source is not trusted. Nothing is written through a symbolic link, which the source may have
//! planted under the same name a moment ago.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::fs::FileType;

use super::sides::{Facts, PRIVATE_DIRECTORY, Side, Sink};
use crate::ninep::connect::printable;
use crate::service;

/// It ends a tree that contains itself.
const DEEPEST: usize = 256;
/// Several requests, which are in flight together.
pub const BLOCK: usize = 4 << 20;
pub const NOT_COPIED: &str = "devices, pipes and sockets are not copied";
const BAR: &str = "{wide_msg} {bar:20} {bytes}/{total_bytes} {bytes_per_sec} {eta}";

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

struct Copier<'a, S, D> {
    source: &'a S,
    destination: &'a D,
    progress: ProgressBar,
    block: Vec<u8>,
    failures: usize,
}

/// A file that cannot be copied is reported, and the rest go on. If `to` is a directory, the copy
/// goes inside it as `name`.
pub fn copy(
    (source, from): (&impl Side, &Path),
    (destination, to): (&impl Side, &Path),
    name: Option<&OsStr>,
) -> Result<ExitCode> {
    let facts = source.facts(from).with_context(|| format!("cannot read {}", printable(from)))?;
    let is_into = destination.facts(to).is_ok_and(|it| it.kind.is_dir());
    ensure!(
        is_into || facts.kind.is_dir() || !to.as_os_str().as_bytes().ends_with(b"/"),
        "{} is not a directory",
        printable(to)
    );
    let to = name.filter(|_| is_into).map_or(to.into(), |name| to.join(name));

    service::on_termination(|| IS_INTERRUPTED.store(true, Ordering::Relaxed))?;
    let progress = ProgressBar::new(0)
        .with_style(ProgressStyle::with_template(BAR)?)
        .with_finish(ProgressFinish::AndClear);
    let mut copier = Copier { source, destination, progress, block: vec![0; BLOCK], failures: 0 };
    if !copier.progress.is_hidden() {
        // The copy meets the same errors, and reports them.
        let _ = copier.measure(from, 0);
    }
    copier.copy_or_report(from, &to, 0)?;
    ensure!(copier.failures == 0, "files that could not be copied: {}", copier.failures);
    Ok(ExitCode::SUCCESS)
}

fn check_interruption() -> io::Result<()> {
    match IS_INTERRUPTED.load(Ordering::Relaxed) {
        true => Err(io::Error::new(ErrorKind::Interrupted, "interrupted")),
        false => Ok(()),
    }
}

/// Nothing more can be done after it, or no more should be believed.
fn is_fatal(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), Interrupted | ConnectionAborted | InvalidData | StorageFull)
}

fn check_depth(depth: usize) -> io::Result<()> {
    let why = || format!("the tree is more than {DEEPEST} deep, or contains itself");
    if depth > DEEPEST { Err(io::Error::new(ErrorKind::InvalidData, why())) } else { Ok(()) }
}

impl<S: Side, D: Side> Copier<'_, S, D> {
    fn measure(&self, path: &Path, depth: usize) -> io::Result<()> {
        check_interruption().and(check_depth(depth))?;
        let facts = self.source.facts(path)?;
        if facts.kind.is_file() {
            self.progress.inc_length(facts.size);
        } else if facts.kind.is_dir() {
            for name in self.source.names(path)? {
                match self.measure(&path.join(name?), depth + 1) {
                    Err(error) if is_fatal(&error) => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn copy_or_report(&mut self, from: &Path, to: &Path, depth: usize) -> Result<()> {
        let Err(error) = self.copy(from, to, depth) else { return Ok(()) };
        // Only the deepest path is named: its parents see an error that is no longer from I/O.
        let error: io::Error = error.downcast()?;
        let message = format!("cannot copy {} to {}: {error}", printable(from), printable(to));
        ensure!(!is_fatal(&error), message);
        self.progress.suspend(|| eprintln!("softrdma: {message}"));
        self.failures += 1;
        Ok(())
    }

    fn copy(&mut self, from: &Path, to: &Path, depth: usize) -> Result<()> {
        check_interruption().and(check_depth(depth))?;
        self.progress.set_message(printable(from));
        let mut facts = self.source.facts(from)?;
        if !facts.kind.is_dir() {
            return Ok(self.copy_leaf(from, to, &facts)?);
        }
        let mut names = self.source.names(from)?;
        let is_new = match self.destination.create_dir(to) {
            Err(_) if self.destination.facts(to).is_ok_and(|it| it.kind.is_dir()) => false,
            outcome => outcome.map(|()| true)?,
        };
        let outcome = names.try_for_each(|name| {
            let name = name?;
            self.copy_or_report(&from.join(&name), &to.join(&name), depth + 1)
        });
        if outcome.is_err() {
            // A second try must be able to write here, and will leave the permissions as they are.
            facts.permissions |= PRIVATE_DIRECTORY;
        }
        let stamped = if is_new { self.destination.stamp(to, &facts) } else { Ok(()) };
        outcome.and(stamped.map_err(Into::into))
    }

    fn copy_leaf(&mut self, from: &Path, to: &Path, facts: &Facts) -> io::Result<()> {
        match self.make_leaf(from, to, facts, |_| Ok(())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            outcome => return outcome,
        }
        if !matches!(self.destination.facts(to)?.kind, FileType::RegularFile | FileType::Symlink) {
            return Err(io::Error::other("a directory or a special file is in the way"));
        }
        let partial = to.with_file_name(format!(".softrdma-{:016x}", rand::random::<u64>()));
        self.make_leaf(from, &partial, facts, Sink::sync_all)?;
        let renamed = self.destination.rename(&partial, to);
        renamed.inspect_err(|_| drop(self.destination.remove_file(&partial)))
    }

    /// `finish` is the last step for a file. Leaves nothing behind if it fails.
    fn make_leaf(
        &mut self,
        from: &Path,
        to: &Path,
        facts: &Facts,
        finish: fn(&D::File) -> io::Result<()>,
    ) -> io::Result<()> {
        if facts.kind.is_symlink() {
            return self.destination.symlink(&self.source.read_link(from)?, to);
        }
        if !facts.kind.is_file() {
            return Err(io::Error::other(NOT_COPIED));
        }
        let (mut input, output) = (self.source.open(from)?, self.destination.create(to)?);
        let outcome = self.pour(&mut input, &output).and_then(|()| {
            self.destination.stamp(to, facts)?;
            finish(&output)
        });
        outcome.inspect_err(|_| drop(self.destination.remove_file(to)))
    }

    /// A block of zeroes becomes a hole.
    fn pour(&mut self, input: &mut impl Read, output: &impl Sink) -> io::Result<()> {
        let (mut offset, mut written) = (0, 0);
        loop {
            check_interruption()?;
            let length = input.read(&mut self.block)?;
            if length == 0 {
                return if written < offset { output.set_len(offset) } else { Ok(()) };
            }
            let mut rest = &self.block[..length];
            offset += length as u64;
            if rest.chunks(4096).any(|page| page != &[0; 4096][..page.len()]) {
                while !rest.is_empty() {
                    match output.write_at(rest, offset - rest.len() as u64)? {
                        0 => return Err(ErrorKind::WriteZero.into()),
                        count => rest = &rest[count..],
                    }
                }
                written = offset;
            }
            self.progress.inc(length as u64);
        }
    }
}
