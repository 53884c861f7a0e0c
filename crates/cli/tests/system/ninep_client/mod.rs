//! `softrdma 9p mount`, `ls` and `cp`, against our server, diod, Linux, and servers that misbehave.

mod copying;
mod failures;
mod operating;
mod owners;
mod programs;
mod puppet;
mod restarts;
pub mod site;

use crate::harness::Suite;

pub fn register(suite: &mut Suite) {
    programs::register(suite);
    copying::register(suite);
    failures::register(suite);
    restarts::register(suite);
    owners::register(suite);
    operating::register(suite);
}
