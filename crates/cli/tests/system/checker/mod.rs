//! `--check`: what it reports, what it leaves alone, and how the command then ends.

mod gate;
mod mistakes;
mod silence;
mod status;

use crate::harness::{Suite, compile};

const FAILURE: Option<i32> = Some(66);

pub fn register(suite: &mut Suite) {
    mistakes::register(suite);
    status::register(suite);
    gate::register(suite);
    silence::register(suite);
}

/// Builds one of `tests/c/mistakes`. A call that became a jump would leave no frame to name.
fn program(name: &str) -> String {
    on_rig("mistakes", name)
}

pub fn on_rig(directory: &str, name: &str) -> String {
    let rig = compile("rig.o", "cc -fno-optimize-sibling-calls -c mistakes/rig.c");
    let sources = format!("{directory}/{name}.c {rig}");
    compile(name, &format!("cc -fno-optimize-sibling-calls {sources} -pthread -lrdmacm -libverbs"))
}

/// Each report, on one line.
fn reports(output: &str) -> Vec<String> {
    let text = output.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_report = |part: &&str| part.starts_with("finding: ") || part.starts_with("note: ");
    text.split("softrdma: ").filter(is_report).map(String::from).collect()
}
