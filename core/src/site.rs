//! What is known at compile time about a place that records.

use std::sync::atomic::AtomicU32;

/// One call site, held in a `static` by the macros.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Site {
    pub name: &'static str,
    pub cat: &'static str,
    pub file: &'static str,
    pub line: u32,
    /// The gate word under which the category filter last looked at `cat`, plus `SPARE` if it kept it.
    pub(crate) filtered: AtomicU32,
}

impl Site {
    /// A site. `name` is empty where the name is known only at run time.
    pub const fn new(name: &'static str, cat: &'static str, file: &'static str, line: u32) -> Self {
        Self {
            name,
            cat,
            file,
            line,
            filtered: AtomicU32::new(0),
        }
    }
}
