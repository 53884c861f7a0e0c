//! Judges a run by what all its processes did, whatever a script or a test runner makes of their output and statuses.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use anyhow::{Context, Result};
use softrdma_check::{FAILURE_STATUS, RunDirectory};
use softrdma_device::Config;
use tempfile::TempDir;

use super::Supervisor;
use super::summary::Summary;
use crate::options::DeviceOptions;

#[derive(clap::Args)]
pub struct GateOptions {
    /// At the end, write the findings, each process's traffic and each fault rule's strikes to this file, as JSON
    #[arg(long, value_name = "FILE", value_parser = |text: &str| std::path::absolute(text))]
    report: Option<PathBuf>,
    /// Exit with 66 if no RDMA data has moved, and say how far the program got
    #[arg(long)]
    expect_traffic: bool,
}

impl GateOptions {
    pub fn are_given(&self) -> bool {
        self.report.is_some() || self.expect_traffic
    }
}

pub struct Gate {
    config: Config,
    expects_traffic: bool,
    report: Option<File>,
    pub names_hosts: bool,
    run: RunDirectory,
    directory: TempDir,
}

impl Gate {
    /// `config` is that of `device`, whose suppressions then come from a copy: the file may be a pipe.
    pub fn new(
        options: &GateOptions,
        config: Config,
        device: &mut DeviceOptions,
        parent: &Path,
    ) -> Result<Self> {
        let directory = TempDir::with_prefix_in("softrdma-check-", parent).context(
            "cannot make a directory to collect findings in; set TMPDIR to one of your own",
        )?;
        let wants_counts = config.check
            || options.are_given()
            || RunDirectory::inherited().is_some_and(|outer| outer.wants_counts());
        let run = RunDirectory::create(directory.path(), wants_counts)?;
        if config.suppressions != Default::default() {
            let copy = directory.path().join("suppressions");
            fs::write(&copy, config.suppressions.to_string())?;
            device.set("suppress", copy.display().to_string());
        }
        // Now, so that a bad path does not cost the run, and a run that is killed leaves no older report.
        let create = |path: &PathBuf| {
            File::create(path).with_context(|| format!("cannot write the report {path:?}"))
        };
        let report = options.report.as_ref().map(create).transpose()?;
        Ok(Self {
            config,
            expects_traffic: options.expect_traffic,
            report,
            names_hosts: false,
            run,
            directory,
        })
    }

    pub fn variable(&self) -> (&'static str, &Path) {
        (RunDirectory::VARIABLE, self.directory.path())
    }

    /// Ends as the program has, unless that has succeeded in spite of findings or without traffic.
    pub fn verdict(self, status: ExitStatus) -> Result<ExitCode> {
        let records =
            self.run.read().context("the program has removed the run's records from TMPDIR")?;
        drop(self.directory);
        if let Some(outer) = RunDirectory::inherited() {
            // It may be another user's, or want no counts.
            records.iter().for_each(|record| _ = outer.copy(record));
        }
        let mut summary = Summary::new(records, &self.config);
        summary.names_hosts = self.names_hosts;
        let idle = summary.why_idle().filter(|_| self.expects_traffic);
        eprint!("{summary}");
        idle.iter().for_each(|reason| eprintln!("softrdma: no RDMA data has moved: {reason}"));
        if let Some(mut report) = self.report {
            let json = serde_json::to_string_pretty(&summary)? + "\n";
            report.write_all(json.as_bytes()).context("cannot write the report")?;
        }
        let has_failed = summary.has_findings() || idle.is_some();
        Ok(if status.success() && has_failed {
            FAILURE_STATUS.into()
        } else {
            Supervisor::end_with(status)
        })
    }
}
