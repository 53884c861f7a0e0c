//! Runs programs on private hosts, as a user with no privileges and no home.

mod host;
mod linux;
mod network;
mod process;
mod stage;
mod suite;

use std::thread;
use std::time::{Duration, Instant};

pub use host::{Host, Listener};
pub use linux::Linux;
pub use network::{HostPair, Network, Setting, configure};
pub use process::Process;
pub use stage::{COMPILER, c_program, compile, project_file, publish};
pub use suite::{ROOT, Suite};

/// How long any one step may take. It is there to catch hangs, and measures nothing.
pub const TIMEOUT: Duration = Duration::from_secs(90);

/// If the tests are run with this, their programs get it, and the checker's reports are shown.
const CHECK_VARIABLE: &str = "SOFTRDMA_CHECK";

/// Likewise.
const WEAK_ORDER_VARIABLE: &str = "SOFTRDMA_WEAK_ORDER";

/// If the tests are run with `VALGRIND=1`, the programs of `tests/c` run under it.
fn is_valgrind_wanted() -> bool {
    std::env::var_os("VALGRIND").is_some_and(|value| value == "1")
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT * if is_valgrind_wanted() { 10 } else { 1 };
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
