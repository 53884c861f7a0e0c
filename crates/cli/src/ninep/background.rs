//! `--background`: the command starts itself again, and ends when that child is ready or has failed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::{Command, ExitCode, Stdio};
use std::{env, os::unix::process::CommandExt};

use anyhow::{Context, Result};

const CHILD: &str = "SOFTRDMA_IS_IN_BACKGROUND";

pub fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

pub fn start_child() -> Result<ExitCode> {
    let mut arguments = env::args_os();
    let mut command = Command::new(env::current_exe()?);
    command.arg0(arguments.next().unwrap_or_default()).args(arguments).env(CHILD, "1");
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    if child.stdout.take().context("the child has no output")?.read(&mut [0])? > 0 {
        return Ok(ExitCode::SUCCESS);
    }
    child.wait()?;
    Ok(ExitCode::FAILURE)
}

/// Lets go of the terminal, the working directory and the caller's pipes.
pub fn release_parent() -> Result<()> {
    rustix::process::setsid()?;
    env::set_current_dir("/")?;
    let nowhere = File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stderr(&nowhere)?;
    io::stdout().write_all(b"\n")?;
    Ok(rustix::stdio::dup2_stdout(&nowhere)?)
}
