//! `--check`: a sanitizer for verbs. Internal to softrdma: nothing here is a stable interface.
//!
//! A [`Checker`] shadows one device's objects and work requests, each with the place that made it.
//! The transport stays the judge of what is allowed, and the checker explains its verdicts. Reports
//! go to one journal for the whole process, which prints them and sets the exit status.

#![deny(unsafe_code)]

mod checker;
mod failures;
pub mod handles;
mod journal;
mod locks;
mod peers;
mod posts;
mod process;
mod receives;
mod regions;
mod report;
mod sends;
mod site;
mod transitions;
mod words;

pub use checker::{Checker, World};
pub use journal::{FAILURE_STATUS, TALLY_VARIABLE, count_for_launcher, print_findings};
pub use peers::Pace;
pub use posts::Posts;
pub use process::is_on;
pub use transitions::report_bad_attribute;
