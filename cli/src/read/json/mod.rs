//! JSON without copying: `scan` checks the syntax and finds where each value ends, and `value`
//! decodes such a piece of text on demand.

pub mod decimal;
mod scan;
mod value;

pub use scan::{MAX_NESTING, Quirks, ScanError, Scanner};
pub use value::Json;
