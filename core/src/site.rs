//! What is known at compile time about a place that records.

use std::sync::atomic::AtomicU32;
#[cfg(ringtrace_injected)]
use std::sync::atomic::{AtomicBool, Ordering};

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
    #[cfg(ringtrace_injected)]
    pub long_name: LongName,
}

/// Under `ringtrace run`, a name with its location, for a trace in which another function has the same name.
#[cfg(ringtrace_injected)]
#[derive(Debug)]
#[allow(missing_docs)]
pub struct LongName {
    pub text: &'static str,
    pub is_used: AtomicBool,
    /// `is_used` has its final value.
    pub is_decided: AtomicBool,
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
            #[cfg(ringtrace_injected)]
            long_name: LongName {
                text: name,
                is_used: AtomicBool::new(false),
                is_decided: AtomicBool::new(false),
            },
        }
    }

    /// Sets the text of its [`LongName`].
    #[cfg(ringtrace_injected)]
    pub const fn with_long_name(mut self, text: &'static str) -> Self {
        self.long_name.text = text;
        self
    }

    /// The name of its spans in a trace.
    #[inline(always)]
    pub fn trace_name(&self) -> &'static str {
        // Relaxed: the calling thread has just stored it, or acquired it through `is_decided`.
        #[cfg(ringtrace_injected)]
        if self.long_name.is_used.load(Ordering::Relaxed) {
            return self.long_name.text;
        }
        self.name
    }
}
