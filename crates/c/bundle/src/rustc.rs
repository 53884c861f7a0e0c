//! What Cargo has told the compiler in which the macro runs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

pub struct Invocation {
    arguments: Vec<String>,
}

impl Invocation {
    pub fn current() -> Result<Self> {
        let mut arguments = Vec::new();
        for argument in env::args() {
            match argument.strip_prefix('@') {
                Some(file) => arguments.extend(fs::read_to_string(file)?.lines().map(String::from)),
                None => arguments.push(argument),
            }
        }
        Ok(Self { arguments })
    }

    /// Clippy, rustdoc and editors make none, and Cargo builds no libraries for them.
    pub fn makes_code(&self) -> bool {
        self.values("--emit").any(|kinds| kinds.split(',').any(|kind| kind == "link"))
    }

    /// The crate's rlib. Its other products differ from it only by their extensions.
    pub fn dependency(&self, name: &str) -> Result<&Path> {
        self.values(name).next().map(Path::new).with_context(|| format!("{name} is no dependency"))
    }

    /// One that no other unit of the build uses.
    pub fn scratch_directory(&self) -> Result<PathBuf> {
        let out = self.values("--out-dir").next().context("the compiler has no --out-dir")?;
        let unit = self.values("metadata").next().context("the compiler has no metadata")?;
        Ok(std::path::absolute(out)?.join(format!("softrdma-bundle-{unit}")))
    }

    /// The C compiler that will link the command, which is the one for its target.
    pub fn linker(&self) -> Command {
        let mut command = Command::new(self.values("linker").last().unwrap_or("cc"));
        command.args(self.values("link-arg"));
        command
    }

    /// Those of `KEY VALUE`, `KEY=VALUE` and `-CKEY=VALUE`.
    fn values<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> {
        self.arguments.windows(2).filter_map(move |pair| match pair[0] == key {
            true => Some(pair[1].as_str()),
            false => pair[1].trim_start_matches("-C").strip_prefix(key)?.strip_prefix('='),
        })
    }
}
