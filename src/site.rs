//! What is known at compile time about a place that records.

use std::sync::atomic::AtomicU32;

/// One call site, held in a `static` by the macros.
#[derive(Debug)]
pub struct Site {
    pub(crate) name: &'static str,
    pub(crate) cat: &'static str,
    pub(crate) file: &'static str,
    pub(crate) line: u32,
    /// What the category filter last said about `cat`.
    pub(crate) verdict: AtomicU32,
}

impl Site {
    /// A site. `name` is empty where the name is known only at run time.
    pub const fn new(name: &'static str, cat: &'static str, file: &'static str, line: u32) -> Self {
        Self {
            name,
            cat,
            file,
            line,
            verdict: AtomicU32::new(0),
        }
    }
}
