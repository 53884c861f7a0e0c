//! Builds the libraries that `softrdma run` carries, and lists them in `bundle.rs`.

mod link;

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

const SYMBOLS: &str = "c/libibverbs/symbols";

fn main() -> Result<()> {
    let package = PathBuf::from(variable("CARGO_MANIFEST_DIR")?);
    let crates = package.parent().context("the package is outside its workspace")?;
    let out = PathBuf::from(variable("OUT_DIR")?);
    let built = compile(crates, &out)?;
    watch_sources(crates, &built)?;
    let mut files =
        link::libraries(&built.join("libsoftrdma_libibverbs.a"), &crates.join(SYMBOLS), &out)?;
    files.push(built.join("libsoftrdma_shim.so"));
    Ok(fs::write(out.join("bundle.rs"), describe(&files)?)?)
}

fn variable(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("cannot read {name}"))
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// Only the crates inside the libraries, which Cargo lists beside each result.
fn watch_sources(crates: &Path, built: &Path) -> Result<()> {
    let list = |name| fs::read_to_string(built.join(name));
    let inputs = list("libsoftrdma_libibverbs.d")? + &list("libsoftrdma_shim.d")?;
    let mut sources =
        ["../Cargo.toml", "../Cargo.lock", SYMBOLS].map(|it| crates.join(it)).to_vec();
    for group in ["c", "device"] {
        for entry in fs::read_dir(crates.join(group))? {
            let entry = entry?;
            if inputs.contains(&format!("crates/{group}/{}/src/", entry.file_name().display())) {
                sources.extend(["src", "Cargo.toml"].map(|it| entry.path().join(it)));
            }
        }
    }
    for source in sources {
        println!("cargo::rerun-if-changed={}", source.display());
    }
    Ok(())
}

/// Runs Cargo again, because a package cannot depend on another's static library. Gives the
/// directory of the results.
fn compile(crates: &Path, out: &Path) -> Result<PathBuf> {
    // Beside `build/`, so that checking, linting and testing share one build.
    let directory = out.ancestors().nth(3).context("OUT_DIR is too shallow")?.join("libraries");
    let target = variable("TARGET")?;
    let mut cargo = Command::new(variable("CARGO")?);
    cargo
        .args(["build", "--release", "--locked", "--package", "softrdma-libibverbs"])
        .args(["--package", "softrdma-shim", "--target", &target])
        .current_dir(crates)
        .env("CARGO_TARGET_DIR", &directory)
        .env("CARGO_BUILD_BUILD_DIR", &directory)
        // A panic must fail one call, not end the program.
        .env("CARGO_PROFILE_RELEASE_PANIC", "unwind")
        // A small message takes an eighth longer without it.
        .env("CARGO_PROFILE_RELEASE_LTO", "fat")
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    if variable("PROFILE")? != "release" {
        let quick_and_checked = [
            ("LTO", "false"),
            ("CODEGEN_UNITS", "16"),
            ("OPT_LEVEL", "2"),
            ("INCREMENTAL", "true"),
            ("DEBUG_ASSERTIONS", "true"),
        ];
        cargo.envs(quick_and_checked.map(|(key, to)| (format!("CARGO_PROFILE_RELEASE_{key}"), to)));
        // Without LTO, lower levels make code that Valgrind wrongly finds to use undefined values.
        for package in ["softrdma-check", "softrdma-host"] {
            cargo.args(["--config", &format!("profile.release.package.{package}.opt-level=2")]);
        }
    }
    run(&mut cargo)?;
    Ok(directory.join(target).join("release"))
}

/// Rust source that embeds the files, and names them by their contents.
fn describe(files: &[PathBuf]) -> Result<String> {
    let mut digest = DefaultHasher::new();
    let mut list = String::new();
    for file in files {
        let name = file.file_name().context("a library has no name")?;
        (name, fs::read(file)?).hash(&mut digest);
        write!(list, "File {{ name: {name:?}, contents: include_bytes!({file:?}) }},")?;
    }
    let digest = digest.finish();
    Ok(format!("const DIGEST: &str = \"{digest:016x}\";\nconst FILES: &[File] = &[{list}];\n"))
}
