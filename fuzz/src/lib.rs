//! What the fuzz targets share. `docs/testing.md` says how to run them.

#![forbid(unsafe_code)]

pub mod captures;
mod dice;
pub mod disk;
pub mod iscsi;
pub mod letters;

pub use dice::Dice;
