//! The transport, driven through its public interface on a virtual clock.

mod arbitrary;
mod simulation;
mod support;
mod traces;
