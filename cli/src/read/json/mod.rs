//! A Chrome event's text, taken apart without copying.

mod decimal;
mod event;
mod scan;
mod value;

pub use event::{Event, Id};
pub use scan::{MAX_NESTING, Quirks, Scanner, Stop};
pub use value::Value;
