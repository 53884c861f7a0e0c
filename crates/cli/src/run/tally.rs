//! Counts the findings of all descendants, whatever a script or a test runner does with their statuses.

use std::path::Path;
use std::process::{ExitCode, ExitStatus};

use anyhow::{Context, Result};
use softrdma_check::{FAILURE_STATUS, TALLY_VARIABLE, count_for_launcher};
use tempfile::NamedTempFile;

use super::Supervisor;

pub struct Tally(NamedTempFile);

impl Tally {
    pub fn new(directory: &Path) -> Result<Self> {
        let file = NamedTempFile::with_prefix_in("softrdma-check-", directory);
        file.map(Self).context(
            "cannot make a file to count findings in; set TMPDIR to a directory of your own",
        )
    }

    pub fn variable(&self) -> (&'static str, &Path) {
        (TALLY_VARIABLE, self.0.path())
    }

    /// Ends as the program has, unless that has succeeded in spite of findings.
    pub fn verdict(self, status: ExitStatus) -> Result<ExitCode> {
        let findings = self.0.as_file().metadata()?.len();
        drop(self);
        count_for_launcher(findings as usize);
        if status.success() && findings > 0 {
            eprintln!("softrdma: the program succeeded, but --check made findings: {findings}");
            return Ok(FAILURE_STATUS.into());
        }
        Ok(Supervisor::end_with(status))
    }
}
