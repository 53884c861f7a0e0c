//! Stays as the parent of programs: passes signals on to them, reaps orphans, and ends as they do.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::ptr;

use libc::{SIG_SETMASK, SIGCHLD, c_int, sighandler_t, sigset_t};
use rustix::process::{
    DumpableBehavior, Pid, Signal, WaitOptions, set_dumpable_behavior,
    set_parent_process_death_signal, wait,
};

/// The shell must see this process stop and go on with its job.
const JOB_CONTROL: [c_int; 4] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGCONT];

pub struct Supervisor {
    /// Blocked, and so kept for [`Self::wait`].
    relayed: sigset_t,
    /// What the program would have inherited: the mask, and the treatment of SIGCHLD.
    inherited: (sigset_t, sighandler_t),
}

impl Supervisor {
    pub fn new() -> Self {
        let (mut relayed, mut mask) = (MaybeUninit::uninit(), MaybeUninit::zeroed());
        // SAFETY: `sigfillset` fills one set before it is read, and the other starts as zeroes.
        unsafe {
            libc::sigfillset(relayed.as_mut_ptr());
            JOB_CONTROL
                .iter()
                .for_each(|signal| _ = libc::sigdelset(relayed.as_mut_ptr(), *signal));
            libc::pthread_sigmask(libc::SIG_BLOCK, relayed.as_ptr(), mask.as_mut_ptr());
            let inherited = (mask.assume_init(), libc::signal(SIGCHLD, libc::SIG_DFL));
            Self { relayed: relayed.assume_init(), inherited }
        }
    }

    pub fn start(&self, command: &mut Command) -> io::Result<Pid> {
        let (mask, on_child) = self.inherited;
        // SAFETY: these calls are safe between `fork` and `exec`, and restore what was there.
        unsafe {
            command.pre_exec(move || {
                libc::signal(SIGCHLD, on_child);
                libc::pthread_sigmask(SIG_SETMASK, &raw const mask, ptr::null_mut());
                Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
            })
        };
        command.spawn().map(|child| Pid::from_child(&child))
    }

    /// Gives the status of the first that fails, once all have ended.
    pub fn wait(&self, mut programs: Vec<Pid>) -> io::Result<ExitStatus> {
        let mut outcome = ExitStatus::default();
        loop {
            // A container's first process inherits every orphan, such as the helper.
            while let Some((ended, status)) = wait(WaitOptions::NOHANG)? {
                if programs.extract_if(.., |id| *id == ended).count() > 0 && outcome.success() {
                    outcome = ExitStatus::from_raw(status.as_raw());
                }
                if programs.is_empty() {
                    return Ok(outcome);
                }
            }
            let mut origin = MaybeUninit::<libc::siginfo_t>::zeroed();
            // SAFETY: zeroes are a valid origin, and an id stays its program's until that is reaped.
            unsafe {
                let signal = libc::sigwaitinfo(&raw const self.relayed, origin.as_mut_ptr());
                // The terminal signals the whole job, so the programs have that signal already.
                let is_from_process = signal > 0 && origin.assume_init().si_code <= libc::SI_USER;
                for id in programs.iter().map(|id| id.as_raw_pid()) {
                    if is_from_process && origin.assume_init().si_pid() != id {
                        libc::kill(id, signal);
                    }
                }
            }
        }
    }

    pub fn end_with(status: ExitStatus) -> ExitCode {
        status
            .code()
            .map_or_else(|| die_of(status.signal().unwrap_or(0)), |code| (code as u8).into())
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
