//! `softrdma on`: becomes a shell on another host of the cluster.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitCode, Stdio};

use anyhow::Result;

use super::hosts::{Host, STATE, WorkingDirectory};
use crate::run;

const VARIABLES: &str = "variables";

/// Inside `softrdma cluster`, run a command on another host, as ssh would
///
/// The words are joined and given to `sh`, so quote them twice. The working directory and the environment stay.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  softrdma on host2 ib_write_bw host1")]
pub struct On {
    /// Give the command no input
    #[arg(short = 'n')]
    has_no_input: bool,
    /// Options of ssh that launchers give
    #[arg(short = 'x', short_aliases = ['q', 't', 'T'], action = clap::ArgAction::Count, hide = true)]
    _switches: u8,
    #[arg(short = 'o', hide = true)]
    _options: Vec<String>,
    /// A name such as host2, or an address; then the command, without which a shell starts
    #[arg(required = true, trailing_var_arg = true, value_names = ["HOST", "COMMAND"], num_args = 1..)]
    words: Vec<OsString>,
}

impl On {
    pub fn execute(self) -> Result<ExitCode> {
        let (name, words) = (self.words[0].to_string_lossy(), &self.words[1..]);
        let host = Host::find(name.rsplit('@').next().unwrap_or_default())?;
        let words = match words.strip_prefix(&["--".into()]).unwrap_or(words) {
            [] => vec![env::var_os("SHELL").unwrap_or("/bin/sh".into())],
            words => vec!["/bin/sh".into(), "-c".into(), words.join(OsStr::new(" "))],
        };
        host.enter(&WorkingDirectory::current())?;
        let mut command = run::with_device(&words)?;
        // A test runner may have cleared the environment.
        let saved: Vec<(OsString, OsString)> =
            serde_json::from_slice(&fs::read(Path::new(STATE).join(VARIABLES))?)?;
        command
            .envs(saved.into_iter().filter(|(name, _)| env::var_os(name).is_none()))
            .envs([host.variable()]);
        if self.has_no_input {
            command.stdin(Stdio::null());
        }
        Ok(run::cannot_run(&words[0], &command.exec()))
    }
}

pub fn save_variables(variables: &[(OsString, OsString)]) -> Result<()> {
    super::write(Path::new(STATE).join(VARIABLES), serde_json::to_vec(variables)?)
}
