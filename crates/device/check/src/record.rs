//! What the processes of a run leave for the `softrdma run` or `cluster` that started them.
//!
//! A directory holds a file of records, each of which ends with its only zero byte. If the launcher wants counts, it also holds a file
//! of counters, which the processes map. So nothing is lost when one of them is killed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fmt};

use serde::{Deserialize, Serialize};
use softrdma_os::{Counts, SharedCounters, without_cancellation};

use crate::report::{Written, escape_controls};

const RECORDS: &str = "records";
const COUNTERS: &str = "counters";

/// The fields' names are those of `--report`, and so must not change.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub process: String,
    pub pid: u32,
    pub host: String,
}

impl Process {
    pub fn current() -> Self {
        let program = env::current_exe().unwrap_or_default();
        Self {
            process: program.file_name().unwrap_or_default().display().to_string(),
            pid: std::process::id(),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", escape_controls(&self.process), self.pid)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    Finding(Written),
    /// Comes first and has no frames, in case the process is ended while it looks them up.
    BareFinding(Written),
    Note(Written),
    Suppressed,
    /// Its counters are those of [`Meter`](crate::Meter).
    Device(String),
    /// Its first counter is the rule's strikes.
    Rule(String),
}

#[derive(Serialize, Deserialize)]
struct Stored {
    process: Process,
    entry: Entry,
    counters: Option<u64>,
}

pub struct Record {
    pub process: Process,
    pub entry: Entry,
    pub counts: [u64; 8],
}

pub struct RunDirectory(PathBuf);

impl RunDirectory {
    pub const VARIABLE: &str = "_SOFTRDMA_RUN";

    /// Fills an empty directory.
    pub fn create(path: &Path, wants_counts: bool) -> io::Result<Self> {
        let names = [RECORDS].into_iter().chain(wants_counts.then_some(COUNTERS));
        names.map(|name| path.join(name)).try_for_each(|file| File::create_new(file).map(drop))?;
        Ok(Self(path.into()))
    }

    /// That of the launcher that this process descends from.
    pub fn inherited() -> Option<Self> {
        // The program may clear its environment later.
        static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
        PATH.get_or_init(|| env::var_os(Self::VARIABLE).map(Into::into)).clone().map(Self)
    }

    pub fn wants_counts(&self) -> bool {
        self.0.join(COUNTERS).exists()
    }

    /// A process that cannot reach the directory, as another user's cannot, leaves nothing.
    pub(crate) fn add(&self, entry: Entry) {
        let _ = self.write(&Stored { process: Process::current(), entry, counters: None });
    }

    pub(crate) fn add_counted(&self, entry: Entry) -> Option<SharedCounters> {
        self.write_counted(Process::current(), entry).ok()
    }

    /// Passes on what an inner run has left.
    pub fn copy(&self, Record { process, entry, counts }: &Record) -> io::Result<()> {
        let (process, entry) = (process.clone(), entry.clone());
        match entry {
            Entry::Device(_) | Entry::Rule(_) => {
                self.write_counted(process, entry).map(|counters| {
                    counters
                        .counts()
                        .iter()
                        .zip(counts)
                        .for_each(|(counter, count)| counter.store(*count, Relaxed));
                })
            }
            _ => self.write(&Stored { process, entry, counters: None }),
        }
    }

    pub fn read(&self) -> io::Result<Vec<Record>> {
        let mut records = fs::read(self.0.join(RECORDS))?;
        let counters =
            if self.wants_counts() { fs::read(self.0.join(COUNTERS))? } else { Vec::new() };
        let counts_at = |offset: u64| {
            let words = counters.get(offset as usize..)?.get(..size_of::<Counts>())?.as_chunks().0;
            Some(std::array::from_fn(|index| u64::from_ne_bytes(words[index])))
        };
        // A process that outlives the run may be writing the last one.
        let all = records
            .split_mut(|byte| *byte == 0)
            .filter_map(|stored| postcard::from_bytes_cobs(stored).ok());
        let record = |Stored { process, entry, counters }| Record {
            process,
            entry,
            counts: counters.and_then(counts_at).unwrap_or_default(),
        };
        Ok(all.map(record).collect())
    }

    fn write_counted(&self, process: Process, entry: Entry) -> io::Result<SharedCounters> {
        let counters = without_cancellation(|| SharedCounters::append_to(self.open(COUNTERS)?))?;
        self.write(&Stored { process, entry, counters: Some(counters.offset()) }).map(|()| counters)
    }

    /// In one piece, so that processes do not mix their records.
    fn write(&self, stored: &Stored) -> io::Result<()> {
        let stored = postcard::to_stdvec_cobs(stored).map_err(io::Error::other)?;
        without_cancellation(|| self.open(RECORDS)?.write_all(&stored))
    }

    fn open(&self, name: &str) -> io::Result<File> {
        File::options().read(true).append(true).open(self.0.join(name))
    }
}
