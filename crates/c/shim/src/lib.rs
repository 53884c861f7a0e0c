//! Shows the device in `/sys/class/infiniband`, `/sys/class/infiniband_verbs` and `/dev/infiniband`
//! to programs that look there, without root. Internal to softrdma: `softrdma run` preloads it.
//! Its `memory` module also wraps the calls that give memory back.
//!
//! It wraps the C library's functions that look at a path. Any other path goes straight on, after
//! a comparison of its first bytes and with no allocation, lock or change to `errno`. A path in the
//! view is sent to a tree of ordinary files beside this library.
//!
//! That tree's contents are worked out afresh for each such call, so they are right for the calling
//! process's network namespace and `SOFTRDMA_ADDRESS`, and nothing needs a lock or minds a `fork`.
//! Trees are named by their contents, which lets processes share them, and unused ones are removed.
//!
//! A mount namespace would be more complete, but needs a user namespace, which many systems forbid
//! and which changes what a program sees of users and of other processes.
//!
//! # Limits
//!
//! - Only absolute paths that begin with one of the three directories enter the view. Their parents
//!   do not list them, and they hide a real adapter's entries.
//! - Static programs, raw system calls, and glibc's own `ftw` and `fts` see the real paths.
//! - From inside, `getcwd` and a relative `..` give away where the tree is.
//! - The view is read-only, has directories where Linux has links, and has no counters. Its
//!   character device is `/dev/null`.
//! - A path that is neither null nor readable crashes the program, where the kernel would give
//!   `EFAULT`. Finding that out first would double the system calls for every path.
//! - Calls on paths in the view allocate, so they are not for signal handlers.

mod calls;
mod contents;
#[cfg(not(test))]
mod memory;
mod next;
mod path;
mod redirect;
mod store;
