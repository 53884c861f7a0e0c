//! What every test shares: a queue pair with its resources, and two kinds of memory.

mod arena;
mod node;
mod tally;

pub use arena::*;
pub use node::*;
pub use tally::*;
