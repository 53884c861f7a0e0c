//! The formats, the protocol in simulated time, and stations on real channels.

mod burst;
mod connections;
mod formats;
mod fragments;
mod neighbours;
mod paths;
mod support;
