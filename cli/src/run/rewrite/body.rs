//! A function or closure that was found, and how it is timed, or why not.

use std::ops::{Range, RangeInclusive};

use proc_macro2::Span;
use serde::{Deserialize, Serialize};

use super::names::CLOSURE;

/// Why a body is not timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Skip {
    Const,
    InMacro,
    Async,
    Naked,
    Allocator,
    NoRuntime,
    DidNotCompile,
    Excluded,
}

impl Skip {
    /// Follows a number in the summary.
    pub fn label(self) -> &'static str {
        match self {
            Self::Const => "const fn",
            Self::InMacro => "in macros",
            Self::Async => "async closure",
            Self::Naked => "naked",
            Self::Allocator => "in a global allocator",
            Self::NoRuntime => "in crates that cannot link the runtime",
            Self::DidNotCompile => "that did not compile once rewritten",
            Self::Excluded => "excluded",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Treatment {
    /// A guard before the statements of a block.
    Block,
    /// A block with a guard, around a closure's expression.
    Expression,
    /// A timed future around the statements of an `async fn`, which first runs `prologue`.
    Future {
        prologue: String,
    },
    Skip(Skip),
}

#[derive(Clone, Debug)]
pub struct Body {
    /// As in the table. In a macro's definition it may hold `$variables`.
    pub name: String,
    /// The inline modules around it, each followed by `::`.
    pub modules: String,
    /// The line of `fn`, or of a closure's first `|`.
    pub line: usize,
    /// The line on which its statements or its expression begin.
    pub block_line: usize,
    /// It is in a macro's definition, and so stands for a function in each expansion.
    pub is_in_macro_rules: bool,
    /// From its first attribute to its end.
    pub lines: RangeInclusive<usize>,
    /// The statements or the expression.
    pub bytes: Range<usize>,
    pub treatment: Treatment,
    /// Set on a `fn main` at the top of its file: whether it is sure to be the entry point.
    pub main: Option<bool>,
    /// Excluded names that this body's name may turn out to be, once its macro is expanded.
    pub excluded_names: Vec<String>,
}

impl Body {
    /// A body that starts at `head` and whose statements fill the braces at `block`.
    pub fn new(name: String, head: Span, block: Span, treatment: Treatment) -> Self {
        let braces = block.byte_range();
        Self {
            name,
            modules: String::new(),
            line: head.start().line,
            block_line: block.start().line,
            is_in_macro_rules: false,
            lines: head.start().line..=block.end().line,
            bytes: braces.start + 1..braces.end.saturating_sub(1),
            treatment,
            main: None,
            excluded_names: Vec::new(),
        }
    }

    /// What follows its name in the table.
    pub fn location(&self, file: &str) -> String {
        format!(" ({file}:{})", self.line)
    }

    pub fn is_closure(&self) -> bool {
        self.name.ends_with(CLOSURE)
    }

    pub fn skipped(&self) -> Option<Skip> {
        match self.treatment {
            Treatment::Skip(why) => Some(why),
            _ => None,
        }
    }
}
