//! With `--check`, the command stays as the program's parent. It fails if any descendant made a
//! finding, whatever a script or a test runner in between did with that one's status.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::ptr;

use anyhow::{Context, Result};
use libc::{SIG_SETMASK, SIGCHLD, c_int, sighandler_t, sigset_t};
use rustix::process::{
    DumpableBehavior, Signal, WaitOptions, set_dumpable_behavior, set_parent_process_death_signal,
    wait,
};
use softrdma_check::{FAILURE_STATUS, TALLY_VARIABLE, count_for_launcher};
use tempfile::NamedTempFile;

/// The shell must see this process stop and go on with its job.
const JOB_CONTROL: [c_int; 4] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGCONT];

pub struct Supervisor {
    tally: NamedTempFile,
    /// Blocked, and so kept for [`Self::follow`].
    relayed: sigset_t,
    /// What the program would have inherited: the mask, and the treatment of SIGCHLD.
    inherited: (sigset_t, sighandler_t),
}

impl Supervisor {
    pub fn new() -> Result<Self> {
        let tally = NamedTempFile::with_prefix("softrdma-check-").context(
            "cannot make a file to count findings in; set TMPDIR to a directory of your own",
        )?;
        let (mut relayed, mut mask) = (MaybeUninit::uninit(), MaybeUninit::zeroed());
        // SAFETY: `sigfillset` fills one set before it is read, and the other starts as zeroes.
        unsafe {
            libc::sigfillset(relayed.as_mut_ptr());
            JOB_CONTROL
                .iter()
                .for_each(|signal| _ = libc::sigdelset(relayed.as_mut_ptr(), *signal));
            libc::pthread_sigmask(libc::SIG_BLOCK, relayed.as_ptr(), mask.as_mut_ptr());
            let inherited = (mask.assume_init(), libc::signal(SIGCHLD, libc::SIG_DFL));
            Ok(Self { tally, relayed: relayed.assume_init(), inherited })
        }
    }

    pub fn start(&self, command: &mut Command) -> io::Result<Child> {
        let (mask, on_child) = self.inherited;
        // SAFETY: these calls are safe between `fork` and `exec`, and restore what was there.
        unsafe {
            command.pre_exec(move || {
                libc::signal(SIGCHLD, on_child);
                libc::pthread_sigmask(SIG_SETMASK, &raw const mask, ptr::null_mut());
                Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
            })
        };
        command.env(TALLY_VARIABLE, self.tally.path()).spawn()
    }

    /// Passes signals on to the program, and ends as it does.
    pub fn follow(self, program: Child) -> Result<ExitCode> {
        let status = self.relay_until_end(&program)?;
        let findings = self.tally.as_file().metadata()?.len();
        drop(self.tally);
        count_for_launcher(findings as usize);
        if status.success() && findings > 0 {
            eprintln!("softrdma: the program succeeded, but --check made findings: {findings}");
            return Ok(FAILURE_STATUS.into());
        }
        Ok(status
            .code()
            .map_or_else(|| die_of(status.signal().unwrap_or(0)), |code| (code as u8).into()))
    }

    fn relay_until_end(&self, program: &Child) -> io::Result<ExitStatus> {
        let id = program.id().cast_signed();
        loop {
            // A container's first process inherits every orphan, such as the helper.
            while let Some((ended, status)) = wait(WaitOptions::NOHANG)? {
                if ended.as_raw_pid() == id {
                    return Ok(ExitStatus::from_raw(status.as_raw()));
                }
            }
            let mut origin = MaybeUninit::<libc::siginfo_t>::zeroed();
            // SAFETY: zeroes are a valid origin, and the id stays the program's until it is reaped.
            unsafe {
                let signal = libc::sigwaitinfo(&raw const self.relayed, origin.as_mut_ptr());
                // The terminal signals the whole job, so the program has that signal already.
                let is_from_process = origin.assume_init().si_code <= libc::SI_USER;
                if signal > 0 && is_from_process && origin.assume_init().si_pid() != id {
                    libc::kill(id, signal);
                }
            }
        }
    }
}

/// Returns only in a container's first process, which no signal of its own can end.
fn die_of(signal: c_int) -> ExitCode {
    // The program's core file is the one that matters.
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    let mut only = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` fills the set before it is read.
    unsafe {
        libc::sigemptyset(only.as_mut_ptr());
        libc::sigaddset(only.as_mut_ptr(), signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, only.as_ptr(), ptr::null_mut());
        libc::raise(signal);
    }
    (128 + signal as u8).into()
}
