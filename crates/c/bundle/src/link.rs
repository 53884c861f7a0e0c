//! Links the static library into stand-ins for rdma-core's shared ones.
//!
//! A `cdylib` would not do: rustc gives it a version script of its own, which excludes ours.

use std::fmt::Write;
use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::rustc::Invocation;

/// The library that holds all the code.
const ENGINE: &str = "libibverbs.so.1";
/// Other names that programs load. Each is an empty library that depends on the engine, because a
/// preloaded library stands in only for its own soname.
const COMPANIONS: [&str; 3] = ["libibverbs.so", "librdmacm.so.1", "librdmacm.so"];
const SHIM: &str = "libsoftrdma_shim.so";
const HELPER: &str = "softrdma-helper";
/// The releases of rdma-core whose vendor libraries can load.
const PRIVATE_VERSIONS: RangeInclusive<u32> = 25..=99;
/// `local: *` would also hide the private names, which have no version.
const RUST_NAMES: &str = "_ZN*; _R*; rust_*; __rust*; anon.*; DW.ref.*;";
const SYSTEM_LIBRARIES: [&str; 4] = ["-lgcc_s", "-lpthread", "-ldl", "-lm"];

struct Version {
    name: String,
    symbols: Vec<String>,
}

/// Reads a list in which `VERSION:` is followed by its symbols, and `#` starts a line of comment.
fn read_versions(text: &str) -> Result<Vec<Version>> {
    let mut versions = Vec::new();
    for word in text.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace) {
        match word.strip_suffix(':') {
            Some(name) => versions.push(Version { name: name.to_owned(), symbols: Vec::new() }),
            None => {
                let version =
                    versions.last_mut().with_context(|| format!("{word} has no version"))?;
                version.symbols.push(word.to_owned());
            }
        }
    }
    Ok(versions)
}

fn engine_script<'a>(versions: impl Iterator<Item = &'a Version>) -> Result<String> {
    let mut script = format!("SOFTRDMA {{ local: {RUST_NAMES} }};\n");
    for Version { name, symbols } in versions {
        writeln!(script, "{name} {{ global: {}; }};", symbols.join("; "))?;
    }
    script.extend(PRIVATE_VERSIONS.map(|number| format!("IBVERBS_PRIVATE_{number} {{}};\n")));
    Ok(script)
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} ended with {}\n{complaint}", output.status);
    Ok(())
}

fn linker(rustc: &Invocation, out: &Path, name: &str) -> Command {
    let mut command = rustc.linker();
    command.current_dir(out).args(["-o", name, "-Wl,--strip-debug,-z,noexecstack"]);
    command
}

fn shared_linker(rustc: &Invocation, out: &Path, name: &str, script: &str) -> Result<Command> {
    fs::write(out.join(format!("{name}.map")), script)?;
    let mut command = linker(rustc, out, name);
    command.arg("-shared").arg(format!("-Wl,-soname,{name},--version-script,{name}.map"));
    Ok(command)
}

/// Links C source against the engine, which the result will look for beside itself.
fn link_dependent(mut command: Command, out: &Path, source: &str) -> Result<()> {
    fs::write(out.join("dependent.c"), source)?;
    run(command.args([
        "dependent.c",
        "-Wl,--no-as-needed,--disable-new-dtags,-rpath,$ORIGIN",
        ENGINE,
    ]))
}

/// Gives the files that it has made in `out`.
pub fn libraries(rustc: &Invocation, archive: &Path, out: &Path) -> Result<Vec<PathBuf>> {
    let verbs = read_versions(include_str!("../symbols/ibverbs.txt"))?;
    let cm = read_versions(include_str!("../symbols/rdmacm.txt"))?;

    run(shared_linker(rustc, out, ENGINE, &engine_script(verbs.iter().chain(&cm))?)?
        .arg("-Wl,--whole-archive")
        .arg(archive)
        .arg("-Wl,--no-whole-archive,--gc-sections,--no-undefined,--no-undefined-version")
        .arg("-Wl,-Bsymbolic,-z,nodelete,-z,relro,-z,now,--as-needed")
        .args(SYSTEM_LIBRARIES))?;

    // The loader checks that a library declares the versions which a program asks of it.
    let declared: String =
        verbs.iter().chain(&cm).map(|it| format!("{} {{}};\n", it.name)).collect();
    for name in COMPANIONS {
        let mut command = shared_linker(rustc, out, name, &declared)?;
        command.arg("-nostdlib");
        link_dependent(command, out, "")?;
    }

    // A constructor in the engine turns this into the per-host helper before `main`.
    link_dependent(linker(rustc, out, HELPER), out, "int main(void) { return 1; }\n")?;

    Ok([ENGINE, HELPER].iter().chain(&COMPANIONS).map(|name| out.join(name)).collect())
}

/// Cargo puts a hash into its name when the source comes from git.
pub fn shim(built: &Path, out: &Path) -> Result<PathBuf> {
    let path = out.join(SHIM);
    fs::copy(built, &path).with_context(|| format!("cannot copy {built:?}"))?;
    Ok(path)
}
