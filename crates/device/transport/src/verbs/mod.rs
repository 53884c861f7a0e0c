//! The vocabulary of verbs: what programs pass in and get back.

mod attributes;
mod completion;
mod error;
mod memory;
mod request;

pub use attributes::*;
pub use completion::*;
pub use error::*;
pub use memory::*;
pub use request::*;
