//! The helper and its members, as real processes with real sockets.

mod lifetime;
mod refusals;
mod scribe;
mod steering;
mod world;
