//! A Chrome event's text, taken apart without copying. The protobuf encoder reads raw events with
//! it, and the command reads whole traces.

mod decimal;
mod event;
mod scan;
mod value;

pub use event::{Event, Id};
pub use scan::{MAX_NESTING, Quirks, Scanner, Stop};
pub use value::Value;
