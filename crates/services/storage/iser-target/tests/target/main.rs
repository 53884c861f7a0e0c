//! The target in this process, and an initiator that sends exactly what a test tells it to.

mod abuse;
mod initiator;
mod management;
mod old_bugs;
mod rig;
mod sessions;
mod targets;
mod transfers;
mod wire;
