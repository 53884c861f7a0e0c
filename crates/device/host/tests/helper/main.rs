//! The helper and its members, as real processes with real sockets.

mod capture_writer;
mod lifetime;
mod refusals;
mod steering;
mod world;
