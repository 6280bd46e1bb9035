//! Raw Chrome events: any phase and any field, at the price of allocating.

mod event;
mod macros;
pub(crate) mod record;
mod values;

pub use event::{Event, build_event};
pub use macros::{Leaf, NotAFloat, SomeFloat, leaf_value};
