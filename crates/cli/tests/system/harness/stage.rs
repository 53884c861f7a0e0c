//! A directory where an unprivileged user can reach the programs under test.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::Process;

pub const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// What [`c_program`] needs.
pub const COMPILER: &[&str] = &["cc", "/usr/include/rdma/rdma_cma.h"];

static STAGE: OnceLock<PathBuf> = OnceLock::new();

fn root() -> &'static Path {
    STAGE.get_or_init(|| {
        let root = tempfile::TempDir::with_prefix_in("softrdma-tests-", "/tmp").unwrap().keep();
        fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
        copy_program(env!("CARGO_BIN_EXE_softrdma").as_ref(), &root.join("softrdma"));
        root
    })
}

/// Another thread's child could inherit a descriptor of ours, and while a file is open for writing
/// it cannot be run.
fn copy_program(from: &Path, to: &Path) {
    let mut cp = Command::new("cp");
    cp.args(["--preserve=mode", "--remove-destination"]).args([from, to]);
    Process::start("cp", cp).finish();
}

pub fn remove() {
    if let Some(root) = STAGE.get() {
        fs::remove_dir_all(root).unwrap();
    }
}

/// `PATH` for the programs that tests start.
pub fn search_path() -> String {
    format!("{}:{SYSTEM_PATH}", root().display())
}

/// A new directory that every user may write in.
pub fn scratch() -> tempfile::TempDir {
    let directory = tempfile::tempdir_in(root()).unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o1777)).unwrap();
    directory
}

/// A path from the top of the repository.
pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Copies a script of the repository to where tests can run it, and returns its path there.
pub fn publish(path: &str) -> String {
    let source = project_file(path);
    // Not beside `softrdma`, where an example called `echo` would hide the system's.
    let directory = root().join("published");
    fs::create_dir_all(&directory).unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
    let copy = directory.join(source.file_name().unwrap());
    copy_program(&source, &copy);
    copy.display().to_string()
}

/// Builds `tests/c/NAME.c`, or every file in `tests/c/NAME/` with those in `tests/c/support/`,
/// against the system's rdma-core. Returns the program's path.
pub fn c_program(name: &str) -> String {
    let directory = project_file("tests/c");
    let sources = if directory.join(name).is_dir() {
        format!("{name}/*.c support/*.c")
    } else {
        format!("{name}.c")
    };
    compile(name, &format!("cc {sources} -pthread -lrdmacm -libverbs"))
}

/// Runs a compiler in `tests/c/`, unless `name` is built already. Returns the program's path.
pub fn compile(name: &str, command: &str) -> String {
    static COMPILING: Mutex<()> = Mutex::new(());
    let _turn = COMPILING.lock().unwrap_or_else(PoisonError::into_inner);
    let program = root().join(name);
    if !program.exists() {
        let script = format!(r#"{command} -O2 -g -Wall -Werror -D_GNU_SOURCE -I. -o "$0""#);
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]).arg(&program).current_dir(project_file("tests/c"));
        Process::start(command, shell).finish();
    }
    program.display().to_string()
}

/// Whether `command` starts with a program of [`compile`]'s.
pub fn is_compiled(command: &str) -> bool {
    command.split(' ').next().and_then(|program| Path::new(program).parent()) == Some(root())
}
