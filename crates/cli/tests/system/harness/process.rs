//! A child process whose output is kept, and shown if its test fails.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{CHECK_VARIABLE, wait_until};

const LINES_SHOWN: usize = 60;

/// Dropping it kills the process.
pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
    most_memory: OnceLock<usize>,
}

impl Process {
    pub fn start(name: &str, mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::piped()).stdout(output()).stderr(output()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start `{name}`: {error}"));
        Self { name: name.into(), child, log, most_memory: OnceLock::new() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_under_valgrind(&self) -> bool {
        self.name.split(' ').any(|word| word == "valgrind")
    }

    /// The most bytes that it has had resident, shared ones included.
    pub fn peak_memory(&self) -> usize {
        self.read_memory("VmHWM:").unwrap_or_else(|| panic!("`{}` has ended", self.name))
    }

    pub fn resident_memory(&self) -> usize {
        self.read_memory("VmRSS:").unwrap_or_else(|| panic!("`{}` has ended", self.name))
    }

    /// For [`Self::check_memory`], or else for when it is dropped.
    pub fn bound_memory_growth(&self, bytes: usize) {
        self.most_memory.set(self.peak_memory() + bytes).unwrap();
    }

    /// Fails unless it still runs, and its peak has kept within the bound.
    #[track_caller]
    pub fn check_memory(&mut self) {
        assert_eq!(self.take_memory_complaint(), None, "`{}`", self.name);
    }

    fn read_memory(&self, field: &str) -> Option<usize> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        let kibibytes = status.split_whitespace().skip_while(|word| *word != field).nth(1)?;
        Some(kibibytes.parse::<usize>().unwrap() << 10)
    }

    fn take_memory_complaint(&mut self) -> Option<String> {
        let most = self.most_memory.take()?;
        match self.read_memory("VmHWM:") {
            Some(peak) => (peak > most).then(|| format!("held {peak} bytes, of at most {most}")),
            None => Some("ended before its memory was measured".into()),
        }
    }

    /// Ends the standard input, which until now was open and silent.
    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// Waits for something that the process brings about. Fails if it ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        wait_until(&format!("`{}` {what}", self.name), || {
            let ended = self.has_ended();
            let holds = condition(self);
            assert!(holds || !ended, "`{}` ended before it {what}", self.name);
            holds
        });
    }

    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        self.wait_until(&format!("prints {text:?}"), |process| process.output().contains(text));
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until(&format!("`{}` ends", self.name), || self.has_ended());
        self.child.wait().unwrap()
    }

    /// Waits for the process to succeed, and returns its output.
    #[track_caller]
    pub fn finish(&mut self) -> String {
        let status = self.wait();
        assert!(status.success(), "`{}` failed with {status}", self.name);
        self.output()
    }

    /// Waits for both to succeed, and fails as soon as either does not.
    #[track_caller]
    pub fn finish_both(server: Self, client: Self) -> [Self; 2] {
        let mut both = [server, client];
        wait_until("the server or the client ends", || both.iter_mut().any(Self::has_ended));
        let first = usize::from(!both[0].has_ended());
        both[first].finish();
        both[1 - first].finish();
        both
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let complaint = self.take_memory_complaint().filter(|_| !thread::panicking());
        let status = self.child.try_wait().ok().flatten();
        self.child.kill().and_then(|()| self.child.wait()).ok();
        let has_reports = || {
            ["finding", "note"]
                .iter()
                .any(|it| self.output().contains(&format!("softrdma: {it}: ")))
        };
        let has_failed = thread::panicking() || complaint.is_some();
        if has_failed || std::env::var_os(CHECK_VARIABLE).is_some() && has_reports() {
            let status = status.map_or("still running".into(), |status| status.to_string());
            let output = self.output();
            let hidden = output.lines().count().saturating_sub(LINES_SHOWN);
            eprintln!("---- {} ({status})", self.name);
            output.lines().skip(hidden).for_each(|line| eprintln!("  {line}"));
        }
        if let Some(complaint) = complaint {
            panic!("`{}` {complaint}", self.name);
        }
    }
}
