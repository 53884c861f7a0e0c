//! The atomics in shared memory. `tests/model` compiles the same code with loom's in their place.

pub(super) use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
