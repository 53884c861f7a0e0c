//! The process's reports: each is printed once for its kind and place.
//!
//! Reading debug information holds the device up. So a finding is printed before the program can
//! act on the error, and notes, which a healthy program may have, wait for the exit.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, mem};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{Mode, OFlags};
use rustix::io::{retry_on_intr, write};
use softrdma_os::{PerProcess, without_cancellation};

use crate::locks::locked;
use crate::report::{Kind, Report, escape_controls};
use crate::site::{Frame, Site};
use crate::words::counted;

/// The exit status after a finding, of a program that would have succeeded.
pub const FAILURE_STATUS: u8 = 66;
/// Names a file of `softrdma run`, to which each finding adds a byte.
pub const TALLY_VARIABLE: &str = "_SOFTRDMA_CHECK_TALLY";
/// Of different stacks, for findings and for notes. Later ones are not printed.
const MAX_REPORTS: usize = 1024;

static JOURNAL: PerProcess<Mutex<Journal>> = PerProcess::new();
/// Outside the lock, for an `exit` that cannot have it.
static HAS_FINDINGS: PerProcess<AtomicBool> = PerProcess::new();
/// Keeps posts and polls out of the journal's lock.
static HAS_NEWS: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
struct Journal {
    findings: ReorderBuffer,
    notes: ReorderBuffer,
    /// What is to be reported if the process ends before it is settled.
    open: FxHashMap<u64, Report>,
    tickets: u64,
    printed: FxHashSet<(Kind, Option<Frame>)>,
    printed_findings: usize,
}

#[derive(Default)]
struct ReorderBuffer {
    seen: FxHashSet<(Kind, Option<Site>)>,
    unprinted: Vec<Report>,
}

fn with_journal<T>(work: impl FnOnce(&mut Journal) -> T) -> T {
    locked(JOURNAL.get(), work)
}

impl Journal {
    fn file(&mut self, report: Report) {
        HAS_FINDINGS.get().fetch_or(!report.is_note, Relaxed);
        let reorder_buffer = if report.is_note { &mut self.notes } else { &mut self.findings };
        if reorder_buffer.seen.len() < MAX_REPORTS
            && reorder_buffer.seen.insert((report.kind, report.site().cloned()))
        {
            reorder_buffer.unprinted.push(report);
            HAS_NEWS.store(true, Relaxed);
        }
    }

    fn print(&mut self, reports: Vec<Report>) {
        for report in reports {
            without_cancellation(|| {
                let place = report.site().and_then(|site| site.frames().into_iter().next());
                if !self.printed.insert((report.kind, place)) {
                    return;
                }
                if !report.is_note {
                    self.printed_findings += 1;
                    count_for_launcher(1);
                }
                say(&report.render(&process_name()));
            });
        }
    }

    fn print_findings(&mut self) {
        let findings = mem::take(&mut self.findings.unprinted);
        self.print(findings);
        HAS_NEWS.store(false, Relaxed);
    }
}

pub(crate) fn file(report: Report) {
    with_journal(|journal| journal.file(report));
}

/// Prints the findings that have been made since the last call.
pub fn print_findings() {
    if HAS_NEWS.load(Relaxed) {
        with_journal(Journal::print_findings);
    }
}

/// A report that is filed when this is dropped or the process ends, unless it is withdrawn first.
pub(crate) struct Pending(u64);

impl Pending {
    pub fn new(report: Report) -> Self {
        with_journal(|journal| {
            journal.tickets += 1;
            journal.open.insert(journal.tickets, report);
            Self(journal.tickets)
        })
    }

    pub fn withdraw(self) {
        with_journal(|journal| journal.open.remove(&self.0));
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        with_journal(|journal| journal.open.remove(&self.0).map(|report| journal.file(report)));
    }
}

/// Prints all that is left.
pub(crate) fn close() {
    with_journal(|journal| {
        mem::take(&mut journal.open).into_values().for_each(|report| journal.file(report));
        journal.print_findings();
        let notes = mem::take(&mut journal.notes.unprinted);
        journal.print(notes);
        if journal.printed_findings > 0 {
            let findings = counted(journal.printed_findings, "finding");
            say(&format!("softrdma: {findings} in {}\n", escape_controls(&process_name())));
        }
    });
}

pub(crate) fn has_findings() -> bool {
    HAS_FINDINGS.get().load(Relaxed)
}

/// Tells the `softrdma run --check` that this process descends from, if any, of findings.
pub fn count_for_launcher(findings: usize) {
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    if let Some(path) = env::var_os(TALLY_VARIABLE)
        && let Ok(tally) = rustix::fs::open(path, flags, Mode::empty())
    {
        let _ = write(tally, &vec![b'!'; findings]);
    }
}

fn process_name() -> String {
    let program = env::current_exe().unwrap_or_default();
    format!("{} (pid {})", program.file_name().unwrap_or_default().display(), std::process::id())
}

/// In one piece, so that processes do not mix their reports, and past any lock or buffer of `std`.
fn say(text: &str) {
    let mut rest = text.as_bytes();
    while !rest.is_empty()
        && let Ok(written @ 1..) = retry_on_intr(|| write(rustix::stdio::stderr(), rest))
    {
        rest = &rest[written..];
    }
}
