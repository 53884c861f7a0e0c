//! The process's reports: each is printed once for its kind and place.
//!
//! Reading debug information holds the device up. So a finding is printed before the program can
//! act on the error, and notes, which a healthy program may have, wait for the exit.

use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::{retry_on_intr, write};
use softrdma_os::{PerProcess, without_cancellation};

use crate::Suppressions;
use crate::kind::Kind;
use crate::locks::locked;
use crate::process::softrdma_finding;
use crate::record::{Entry, Process, RunDirectory};
use crate::report::Report;
use crate::site::{Frame, Site};
use crate::words::counted;

/// The exit status after a finding, of a program that would have succeeded.
pub const FAILURE_STATUS: u8 = 66;
/// Of different stacks, for findings and for notes. Later ones are not printed.
const MAX_REPORTS: usize = 1024;

static JOURNAL: PerProcess<Mutex<Journal>> = PerProcess::new();
/// Outside the lock, for an `exit` that cannot have it.
static HAS_FINDINGS: PerProcess<AtomicBool> = PerProcess::new();
/// Keeps posts and polls out of the journal's lock.
static HAS_NEWS: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
struct Journal {
    findings: Filed,
    notes: Filed,
    suppressions: Suppressions,
    suppressed: FxHashSet<(Kind, Vec<Site>)>,
    /// What is to be reported if the process ends before it is settled.
    open: FxHashMap<u64, Report>,
    tickets: u64,
    /// Each with whether it was a note, and its place.
    printed: FxHashSet<(Kind, bool, Option<String>)>,
    printed_findings: usize,
}

#[derive(Default)]
struct Filed {
    seen: FxHashSet<(Kind, Option<Site>)>,
    unprinted: Vec<Report>,
}

fn with_journal<T>(work: impl FnOnce(&mut Journal) -> T) -> T {
    locked(JOURNAL.get(), work)
}

impl Journal {
    fn file(&mut self, report: Report) {
        let key = (report.kind, report.sites().next().cloned());
        let filed = if report.is_note { &self.notes } else { &self.findings };
        if filed.seen.contains(&key) || self.suppresses(&report) {
            return;
        }
        HAS_FINDINGS.get().fetch_or(!report.is_note, Relaxed);
        let filed = if report.is_note { &mut self.notes } else { &mut self.findings };
        if filed.seen.len() < MAX_REPORTS {
            filed.seen.insert(key);
            if !report.is_note {
                tell_launcher(Entry::BareFinding(report.bare()));
            }
            filed.unprinted.push(report);
            HAS_NEWS.store(true, Relaxed);
        }
    }

    fn suppresses(&mut self, report: &Report) -> bool {
        let key = (report.kind, report.sites().cloned().collect());
        if self.suppressed.contains(&key) {
            return true;
        }
        let is_covered = without_cancellation(|| self.suppressions.cover(report));
        if is_covered && self.suppressed.len() < MAX_REPORTS {
            self.suppressed.insert(key);
            tell_launcher(Entry::Suppressed);
        }
        is_covered
    }

    fn print(&mut self, reports: Vec<Report>) {
        for report in reports {
            let written = without_cancellation(|| report.written());
            if !self.printed.insert((
                report.kind,
                report.is_note,
                written.frames.first().map(Frame::place),
            )) {
                continue;
            }
            let text = written.render(report.is_note, &Process::current().to_string());
            tell_launcher(if report.is_note {
                Entry::Note(written)
            } else {
                Entry::Finding(written)
            });
            say(&text);
            if !report.is_note {
                self.printed_findings += 1;
                softrdma_finding();
            }
        }
    }

    fn print_findings(&mut self) {
        let findings = mem::take(&mut self.findings.unprinted);
        self.print(findings);
        HAS_NEWS.store(false, Relaxed);
    }
}

fn tell_launcher(entry: Entry) {
    if let Some(run) = RunDirectory::inherited() {
        run.add(entry);
    }
}

pub(crate) fn suppress(suppressions: &Suppressions) {
    with_journal(|journal| journal.suppressions.clone_from(suppressions));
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
            say(&format!("softrdma: {findings} in {}\n", Process::current()));
        }
    });
}

pub(crate) fn has_findings() -> bool {
    HAS_FINDINGS.get().load(Relaxed)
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
