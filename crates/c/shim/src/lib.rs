//! Shows the devices in `/sys/class/infiniband`, `/sys/class/infiniband_verbs` and `/dev/infiniband`, and
//! to the `rdma` tool, without root. Internal to softrdma: `softrdma run` preloads it.
//! Its `memory` module also wraps the calls that give memory back.
//!
//! It wraps the C library's functions that look at a path. Any other path goes straight on, with no
//! allocation, lock or change to `errno`. A path in the view is sent to a tree of ordinary files
//! beside this library.
//!
//! That tree's contents are worked out afresh for each such call, so they are right for the calling
//! process's network namespace and options, and nothing needs a lock or minds a `fork`.
//! Trees are named by their contents, which lets processes share them, and unused ones are removed.
//!
//! A mount namespace would be more complete, but needs a user namespace, which many systems forbid
//! and which changes what a program sees of users and of other processes.
//!
//! # Limits
//!
//! - The view hides a real adapter's entries. Its parents list it for `readdir`, but not for `scandir`.
//! - Static programs, raw system calls, and glibc's own `ftw` and `fts` see the real paths.
//! - From inside, `getcwd` gives away where the tree is.
//! - The view is read-only, and has directories where Linux has links. Its character devices are `/dev/null`.
//! - A counter is read when its file is opened.
//! - Calls on paths in the view allocate, so they are not for signal handlers.

#[macro_use]
mod next;

mod calls;
mod contents;
mod devices;
#[cfg(not(test))]
mod listing;
#[cfg(not(test))]
mod memory;
#[cfg(not(test))]
mod netlink;
mod path;
mod readable;
mod redirect;
mod relative;
mod store;
