//! What the fuzz targets share. `docs/internals/testing.md` says how to run them.

#![forbid(unsafe_code)]

pub mod captures;
mod dice;
pub mod disk;
pub mod iscsi;
pub mod mads;

pub use dice::Dice;
