//! Places in the program: cheap to take, and turned into words only for a report.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, ptr};

use serde::{Deserialize, Serialize};
use softrdma_os::loaded_file_at;

use crate::process::return_addresses;

/// Enough to pass softrdma's own frames when nothing is inlined.
const MAX_TAKEN: usize = 48;
const OWN_LIBRARIES: [&str; 3] = ["libibverbs.so", "libsoftrdma_shim.so", "libc.so"];

/// The crates between a program and the checker, by their directories.
const OWN_CRATES: [&str; 3] = ["device/check", "device/device", "softrdma"];
/// For code without debug information: ours, Rust's library, and rdma-core's inline functions.
const FOREIGN_NAMES: [&str; 9] = [
    "softrdma_check::",
    "softrdma_device::",
    "softrdma::",
    "backtrace::",
    "std::",
    "core::",
    "alloc::",
    "ibv_",
    "__ibv_",
];
const FOREIGN_FILES: [&str; 2] = ["infiniband/verbs.h", "rdma/rdma_verbs.h"];

/// A thread's stack at some call.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Site(Arc<[usize]>);

/// The fields' names are those of `--report`, and so must not change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The program or shared library, and how far into it the call is.
    pub library: String,
    pub offset: usize,
}

impl Site {
    pub fn here() -> Self {
        let mut frames = [0; MAX_TAKEN];
        let count = return_addresses(&mut frames);
        Self(frames[..count].into())
    }

    /// The program's own frames, innermost first. This reads its debug information, which is slow.
    pub fn frames(&self) -> Vec<Frame> {
        let mut frames = Vec::new();
        for &address in self.0.iter() {
            let Some((binary, offset)) = loaded_file_at(address) else {
                continue;
            };
            let name = binary.file_name().unwrap_or_default().to_string_lossy();
            if OWN_LIBRARIES.iter().any(|own| name.starts_with(own)) {
                continue;
            }
            // The address is that of the instruction after the call.
            let bare = Frame { library: name.into(), offset: offset - 1, ..Frame::default() };
            resolve(address, &bare, &mut frames);
            let is_main = |frame: &Frame| {
                (frame.function.as_ref()).is_some_and(|it| it == "main" || it.ends_with("::main"))
            };
            if frames.last().is_some_and(is_main) {
                break;
            }
        }
        frames
    }
}

/// Adds a frame for each of the program's functions at `address`: several, if some were inlined.
fn resolve(address: usize, bare: &Frame, frames: &mut Vec<Frame>) {
    let mut is_known = false;
    backtrace::resolve(ptr::without_provenance_mut(address), |symbol| {
        is_known = true;
        let function = symbol.name().map(|name| without_generics(format!("{name:#}")));
        let source = symbol.filename().zip(symbol.lineno());
        let is_foreign = match source {
            Some((file, _)) => is_foreign_file(file),
            None => function.as_deref().is_some_and(is_foreign_name),
        };
        if !is_foreign {
            let (file, line) = source.map(|(file, line)| (shorten(file), line)).unzip();
            frames.push(Frame { function, file, line, ..bare.clone() });
        }
    });
    if !is_known {
        frames.push(bare.clone());
    }
}

/// Rust's can fill several lines.
fn without_generics(mut function: String) -> String {
    if let (Some(start @ 1..), true) = (function.find('<'), function.ends_with('>')) {
        function.truncate(start);
    }
    function
}

fn is_foreign_file(file: &Path) -> bool {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap_or(Path::new(""));
    let text = file.to_string_lossy();
    OWN_CRATES.iter().any(|name| file.starts_with(crates.join(name).join("src")))
        || FOREIGN_FILES.iter().any(|name| file.ends_with(name))
        || text.starts_with("/rustc/")
        || text.contains("/rustlib/src/")
        || text.contains("/backtrace-0.")
}

fn is_foreign_name(function: &str) -> bool {
    FOREIGN_NAMES.iter().any(|start| function.trim_start_matches('<').starts_with(start))
}

fn shorten(file: &Path) -> String {
    let relative = std::env::current_dir().ok().and_then(|here| file.strip_prefix(here).ok());
    relative.unwrap_or(file).display().to_string()
}

impl Frame {
    /// A file and line, or else a binary and an offset. A compiler may copy one line's call to many offsets.
    pub fn place(&self) -> String {
        match self.file.as_ref().zip(self.line) {
            Some((file, line)) => format!("{file}:{line}"),
            None => format!("{}+{:#x}", self.library, self.offset),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.function {
            Some(function) => write!(f, "{function} ({})", self.place()),
            None => f.write_str(&self.place()),
        }
    }
}
