//! The formats, the protocol in simulated time, and stations on real channels.

mod connections;
mod formats;
mod fragments;
mod heap;
mod neighbours;
mod paths;
mod stations;
mod support;
