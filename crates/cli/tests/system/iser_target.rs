//! `softrdma iser serve` with initiators that we did not write.

use crate::harness::{Host, Process};

pub const TARGET: &str = "iqn.2000-01.com.example:disk";

/// Starts the target, and waits until it listens.
#[track_caller]
pub fn serve(host: &Host, arguments: &str) -> Process {
    let options = &host.options;
    let mut target = host.user(&format!("softrdma iser serve --target {TARGET} {options} {arguments}"));
    target.wait_for_output("listening at ");
    target
}
