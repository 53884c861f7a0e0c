//! The disk, driven as a transport drives it.

mod arbitrary;
mod blocks;
mod concurrency;
mod errors;
mod image;
mod memory;
mod pages;
mod reservations;
mod session;
