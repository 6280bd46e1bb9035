//! Chrome Trace JSON.
//!
//! `scan` checks the syntax and finds where each value ends, and `value` decodes such a piece of text on demand.
//! `read` finds a file's events, and `members` keeps the keys beside them. `write` spells events, and `lint` has the
//! viewers' rules.

pub mod decimal;
mod lint;
mod members;
pub mod read;
mod scan;
#[cfg(test)]
mod tests;
mod value;
pub mod write;

pub use lint::Lint;
pub use members::{AnchorKey, Members};
pub use value::Json;
