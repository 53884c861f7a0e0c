//! The API, used as a program would.
//!
//! Most tests run under every profile on both links. Those named `as_configured` take their device
//! from the `SOFTRDMA_*` variables, which is how the system tests run them on other devices.

#[macro_use]
mod support;

mod asynchronous;
mod checker;
mod connections;
mod datagrams;
mod faults;
mod memory;
mod old_bugs;
mod options;
mod polling;
mod queue_pairs;
mod transfers;
mod waiting;
