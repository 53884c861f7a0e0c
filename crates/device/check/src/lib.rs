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
mod kind;
mod locks;
mod meter;
mod peers;
mod posts;
mod process;
mod receives;
mod record;
mod regions;
mod report;
mod retries;
mod sends;
mod site;
mod suppressions;
mod transitions;
mod words;

pub use checker::{Checker, World};
pub use journal::{FAILURE_STATUS, print_findings};
pub use locks::is_any_held;
pub use meter::{Count, Meter, note_on_unused_rules, strikes_of};
pub use peers::Pace;
pub use posts::Posts;
pub use process::is_on;
pub use record::{Entry, Process, Record, RunDirectory};
pub use report::{Written, escape_controls};
pub use retries::Link;
pub use suppressions::Suppressions;
pub use transitions::report_bad_attribute;
