//! The text that goes into a source file for `ringtrace profile`. It calls the macros of `runtime/counters/`.

use std::path::Path;

use super::allocator;
use super::body::{Body, Treatment};
use super::splice::{Edit, RUNTIME};

/// A crate has counters for this many of the functions that its macros define, less one.
const EXPANSIONS: usize = 2048;

/// Gives out the counters of one crate.
pub struct Counters {
    counts_allocations: bool,
    first_fixed_word: usize,
    next_word: usize,
}

impl Counters {
    pub fn new<'a>(mut bodies: impl Iterator<Item = &'a Body>, counts_allocations: bool) -> Self {
        let mut this = Self {
            counts_allocations,
            first_fixed_word: 0,
            next_word: 0,
        };
        if bodies.any(|body| body.is_in_macro_rules && body.skipped().is_none()) {
            this.first_fixed_word = EXPANSIONS * this.stride();
            this.next_word = this.first_fixed_word;
        }
        this
    }

    fn stride(&self) -> usize {
        if self.counts_allocations { 3 } else { 1 }
    }

    /// The edits of the file at the absolute `path`.
    pub fn edits(&mut self, path: &Path, text: &str, bodies: &[Body]) -> Vec<Edit> {
        let counted = bodies.iter().filter(|body| body.skipped().is_none());
        let mut edits: Vec<_> = counted.map(|body| self.counter(path, body)).collect();
        if self.counts_allocations {
            edits.extend(allocator::edits(text));
        }
        edits
    }

    fn counter(&mut self, path: &Path, body: &Body) -> Edit {
        let mut word = 0;
        if !body.is_in_macro_rules {
            (word, self.next_word) = (self.next_word, self.next_word + self.stride());
        }
        let count = format!(
            "{RUNTIME}::count!({word},{},{},[{},{}],{:?})",
            body.is_in_macro_rules,
            body.is_closure(),
            body.line,
            body.block_line,
            path.to_string_lossy(),
        );
        let statement = match self.counts_allocations {
            true => format!("let __ringtrace={count}.enter();"),
            false => format!("let _={count};"),
        };
        let (before, after) = match &body.treatment {
            Treatment::Expression => (format!("{{{statement}("), ")}"),
            Treatment::Future { prologue } if self.counts_allocations => {
                (format!("{count}.around(async move{{{prologue}"), "}).await")
            }
            _ => (statement, ""),
        };
        Edit {
            bytes: body.bytes.clone(),
            before,
            after: after.into(),
        }
    }

    /// What goes at the end of the crate's root, once all of its files have their edits.
    pub fn declarations(&self, is_program: bool, adds_allocator: bool) -> String {
        let (words, stride, fixed) = (self.next_word, self.stride(), self.first_fixed_word);
        let mut text = format!("\n{RUNTIME}::counters!({words},{stride},{fixed});");
        if is_program {
            text += &format!("\n{RUNTIME}::program!();");
        }
        if adds_allocator {
            let system = allocator::wrapper(0, &format!("{RUNTIME}::allocator::System"));
            text += &format!("\n#[global_allocator]{system}");
        }
        text
    }
}
