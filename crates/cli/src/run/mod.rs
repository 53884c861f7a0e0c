//! `softrdma run`: becomes another program, with the device's libraries in place of the system's.

mod bundle;
mod gate;
mod sigpipe;
mod summary;
mod supervisor;

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

pub use self::bundle::unpack;
pub use self::gate::{Gate, GateOptions};
pub use self::supervisor::Supervisor;
use crate::options::DeviceOptions;

// The statuses that a shell gives.
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Run a verbs program, and its children, on the software device
#[derive(clap::Args)]
#[command(after_help = "Example:
  softrdma run -- ib_write_bw &
  softrdma run -- ib_write_bw 127.0.0.1")]
pub struct Run {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,

    #[command(flatten)]
    gate: GateOptions,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Run {
    /// Unless the run is to be judged, returns only if the program could not be started.
    pub fn execute(mut self) -> anyhow::Result<ExitCode> {
        self.device.resolve_peers();
        let config = self.device.config()?;
        let mut command = with_device(&self.command)?;
        if !config.check && !self.gate.are_given() {
            return Ok(cannot_run(&self.command[0], &command.envs(self.device.variables()).exec()));
        }
        let (supervisor, gate) =
            (Supervisor::new(), Gate::new(&self.gate, config, &mut self.device, &env::temp_dir())?);
        match supervisor.start(command.envs(self.device.variables()).envs([gate.variable()])) {
            Ok(child) => gate.verdict(supervisor.wait(vec![child])?),
            Err(error) => Ok(cannot_run(&self.command[0], &error)),
        }
    }
}

/// A program and its arguments, with our libraries in place of the system's.
pub fn with_device(words: &[OsString]) -> anyhow::Result<Command> {
    let mut command = Command::new(&words[0]);
    sigpipe::pass_on(&mut command)
        .args(&words[1..])
        .env("LD_PRELOAD", preload(&bundle::unpack()?))
        .env("ASAN_OPTIONS", sanitizer_options());
    Ok(command)
}

pub fn cannot_run(program: &OsStr, error: &io::Error) -> ExitCode {
    eprintln!("softrdma: cannot run {program:?}: {error}");
    if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE }.into()
}

/// The user's own libraries stay first, so that they can wrap ours. Those of an outer
/// `softrdma run` go, because a process must have one device.
fn preload(ours: &[PathBuf]) -> OsString {
    let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
    let theirs = inherited.as_bytes().split(|byte| bundle::SEPARATORS.contains(byte));
    let kept = theirs
        .map(OsStr::from_bytes)
        .filter(|library| !library.is_empty() && !bundle::is_unpacked(Path::new(library)));
    kept.chain(ours.iter().map(|path| path.as_os_str())).collect::<Vec<_>>().join(OsStr::new(":"))
}

/// GCC's AddressSanitizer aborts when another library is loaded before it, unless told not to.
fn sanitizer_options() -> OsString {
    const ANY_ORDER: &str = "verify_asan_link_order=0";
    match env::var_os("ASAN_OPTIONS") {
        Some(options) if options.as_bytes().starts_with(ANY_ORDER.as_bytes()) => options,
        Some(options) => [OsStr::new(ANY_ORDER), &options].join(OsStr::new(":")),
        None => ANY_ORDER.into(),
    }
}
