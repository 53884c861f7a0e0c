//! `softrdma iser copy`.

mod destination;
mod source;

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use softrdma_scsi::{Access, Lock, LockError};

use self::destination::Destination;
use self::source::Source;
use super::format::FormatChoice;
use super::login::Login;
use super::url::Url;
use crate::service;

/// Each is one command on most targets, and the unit in which zeroes are noticed.
const CHUNK: usize = 512 << 10;
/// The chunks in flight to or from one disk.
const DEPTH: usize = 32;
/// How long one end is waited for before the other, and a signal, are looked at.
const TURN: Duration = Duration::from_millis(50);
/// Standard input or output.
const STREAM: &str = "-";
const PROGRESS: &str = "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
const STREAM_PROGRESS: &str = "{bytes} {bytes_per_sec}";

/// Set only while there is a partial file to remove. Otherwise a signal ends the process at once.
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Copy a file to a target's disk, a disk to a file, or one disk to another
#[derive(clap::Args)]
#[command(after_help = "Example:
  softrdma iser copy disk.img iser://127.0.0.1/iqn.2000-01.com.example:disk/0")]
pub struct Copy {
    /// iser://HOST[:PORT]/IQN/LUN, a file, a block device, a pipe, or - for standard input
    from: OsString,
    /// The same, or - for standard output. A file is replaced, and a disk or device keeps what lies past the copy
    to: OsString,
    #[command(flatten)]
    format: FormatChoice,
    #[command(flatten)]
    login: Login,
}

enum Place {
    File(PathBuf),
    Disk(Url),
}

struct Transfer {
    from: Place,
    to: Place,
    source: Box<dyn Source>,
    destination: Destination,
    progress: ProgressBar,
}

impl Copy {
    pub fn execute(self) -> Result<ExitCode> {
        let (from, to) = (Place::new(self.from)?, Place::new(self.to)?);
        ensure!(
            matches!(from, Place::Disk(_)) || matches!(to, Place::Disk(_)),
            "one of the two must be a disk, as iser://HOST[:PORT]/IQN/LUN"
        );
        service::start_log();
        let device = self.login.open_device()?;
        let initiator = self.login.initiator(&device)?;
        let format = self.format.get();
        let source =
            source::open(&from, format, &initiator, &device).with_context(from.reading())?;
        let destination = Destination::open(&to, source.size().unwrap_or(0), format, &initiator)
            .with_context(to.writing())?;

        let start = Instant::now();
        let (progress, style) = match source.size() {
            Some(size) => (ProgressBar::new(size), PROGRESS),
            None => (ProgressBar::no_length(), STREAM_PROGRESS),
        };
        let progress = (progress.with_style(ProgressStyle::with_template(style)?))
            .with_finish(ProgressFinish::AndClear);
        let size = Transfer { from, to, source, destination, progress }.run()?;
        eprintln!(
            "copied {} ({size} bytes) in {:.1} s",
            HumanBytes(size),
            start.elapsed().as_secs_f64()
        );
        Ok(ExitCode::SUCCESS)
    }
}

impl Transfer {
    /// Gives the number of bytes.
    fn run(self) -> Result<u64> {
        let Self { from, to, mut source, mut destination, progress } = self;
        let mut offset = 0;
        while !source.has_ended() || destination.pending() > 0 {
            ensure!(
                !IS_INTERRUPTED.load(Ordering::Relaxed),
                "interrupted before the copy was complete"
            );
            let wants_more = !source.has_ended() && destination.pending() < DEPTH;
            if !wants_more {
                source.idle().with_context(from.reading())?;
            } else if let Some(piece) = source.next(TURN).with_context(from.reading())? {
                let length = piece.length();
                destination.put(offset, piece).with_context(to.writing())?;
                offset += length;
            }
            let timeout = if wants_more { Duration::ZERO } else { TURN };
            progress.inc(destination.advance(timeout).with_context(to.writing())?);
        }
        source.close();
        destination.finish().with_context(to.writing()).map(|()| offset)
    }
}

impl Place {
    fn reading(&self) -> impl FnOnce() -> String {
        move || format!("cannot read {self}")
    }

    fn writing(&self) -> impl FnOnce() -> String {
        move || format!("cannot write {self}")
    }

    /// A mistyped URL must not be taken for the name of a file to make.
    fn new(argument: OsString) -> Result<Self> {
        let is_url = |text: &&str| {
            text.split_once(':').is_some_and(|(scheme, rest)| {
                scheme.eq_ignore_ascii_case("iser")
                    || !scheme.contains('/') && rest.starts_with("//")
            })
        };
        match argument.to_str().filter(is_url) {
            Some(text) => text.parse().map(Self::Disk),
            None => Ok(Self::File(argument.into())),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{path:?}"),
            Self::Disk(url) => url.fmt(f),
        }
    }
}

/// On a file system without locks, no server or machine can be told of either.
fn lock(file: &File, access: Access) -> Result<Option<Lock>, LockError> {
    match Lock::take(file, access) {
        Err(LockError::System(_)) => Ok(None),
        // Reading the image of a disk that we serve is no worse than reading that disk.
        Err(LockError::Served) if access == Access::Read => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The bytes from here to the end of a regular file or a block device. Nothing else has a size.
fn size_of(mut file: &File) -> io::Result<Option<u64>> {
    let kind = file.metadata()?.file_type();
    if !kind.is_file() && !kind.is_block_device() {
        return Ok(None);
    }
    let (position, end) = (file.stream_position()?, file.seek(SeekFrom::End(0))?);
    file.seek(SeekFrom::Start(position))?;
    Ok(Some(end.saturating_sub(position)))
}
