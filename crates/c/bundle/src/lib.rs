//! Links the C libraries and embeds them in the command. Internal to softrdma.
//!
//! This is a macro because a build script runs before its package's dependencies are compiled. It
//! would need a second Cargo, which compiles the whole device again.

mod link;
mod rustc;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use anyhow::{Context, Result};
use proc_macro::{Literal, TokenStream};

use crate::rustc::Invocation;

/// Defines `FILES`, a slice of the caller's `File { name, contents }`, and their `DIGEST`. The caller
/// must depend on `softrdma-libibverbs` and `softrdma-shim`, and use neither.
#[proc_macro]
pub fn libraries(_: TokenStream) -> TokenStream {
    let source = Invocation::current()
        .and_then(|rustc| if rustc.makes_code() { build(&rustc) } else { describe(&[]) })
        .unwrap_or_else(|error| format!("compile_error!({:?});", format!("{error:#}")));
    source.parse().expect("the source is Rust")
}

fn build(rustc: &Invocation) -> Result<String> {
    let out = rustc.scratch_directory()?;
    fs::create_dir_all(&out).with_context(|| format!("cannot make {out:?}"))?;
    let archive = rustc.dependency("softrdma_libibverbs")?.with_extension("a");
    let mut files = link::libraries(rustc, &archive, &out)?;
    files.push(link::shim(&rustc.dependency("softrdma_shim")?.with_extension("so"), &out)?);
    let source = describe(&files)?;
    fs::remove_dir_all(&out)?;
    Ok(source)
}

/// `include_bytes!` would name files that are newer than the build, so Cargo would always repeat it.
fn describe(files: &[PathBuf]) -> Result<String> {
    let mut digest = DefaultHasher::new();
    let mut list = String::new();
    for file in files {
        let name = file.file_name().context("a library has no name")?;
        let contents = fs::read(file).with_context(|| format!("cannot read {file:?}"))?;
        (name, &contents).hash(&mut digest);
        list +=
            &format!("File {{ name: {name:?}, contents: {} }},", Literal::byte_string(&contents));
    }
    let digest = digest.finish();
    Ok(format!("const DIGEST: &str = \"{digest:016x}\"; const FILES: &[File] = &[{list}];"))
}
