//! `softrdma manuals`: man pages and shell completions, made from the same text as `--help`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::Command;

/// Where each shell looks, below a `share` directory.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/softrdma"),
    (Shell::Fish, "fish/vendor_completions.d/softrdma.fish"),
    (Shell::Zsh, "zsh/vendor-completions/_softrdma"),
];

/// Write the man pages, and completions for bash, fish and zsh
#[derive(clap::Args)]
#[command(after_help = "Example:\n  softrdma manuals ~/.local/share")]
pub struct Manuals {
    /// Gets the directories man, bash-completion, fish and zsh
    #[arg(value_name = "DIR")]
    share: PathBuf,
}

impl Manuals {
    pub fn execute(self) -> Result<ExitCode> {
        let mut command = Command::command().disable_help_subcommand(true);
        command.build();
        write_pages(&command, &self.share.join("man/man1"))?;
        for (shell, path) in COMPLETIONS {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "softrdma", &mut script);
            write(&self.share.join(path), &script)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn write_pages(command: &clap::Command, directory: &Path) -> Result<()> {
    let source = concat!("softrdma ", env!("CARGO_PKG_VERSION"));
    let page = clap_mangen::Man::new(command.clone()).source(source);
    let mut text = Vec::new();
    page.render(&mut text)?;
    write(&directory.join(page.get_filename()), &text)?;
    command.get_subcommands().try_for_each(|below| write_pages(below, directory))
}

fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let directory = path.parent().map_or(Ok(()), fs::create_dir_all);
    let written = directory.and_then(|()| fs::write(path, contents));
    written.with_context(|| format!("cannot write {path:?}"))
}
