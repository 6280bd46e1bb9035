//! What is known of the code at an address.

use std::path::PathBuf;

#[derive(Clone, Default)]
pub struct Symbol {
    /// As `names::plain` gives it. Functions that share their code are one, `a or b`.
    pub path: String,
    /// Where it is declared.
    pub declared: Place,
    /// Where it is at the address.
    pub at: Place,
    /// The folder that it was compiled in.
    pub folder: PathBuf,
    /// It is the body of an `async fn`, whose path looks like a closure's.
    pub is_async_body: bool,
    /// It is in libc or the like, or in another program that has no debug information.
    pub is_system: bool,
}

/// Empty and 0 where there is no debug information.
#[derive(Clone, Default)]
pub struct Place {
    pub file: PathBuf,
    pub line: u32,
}

/// What is at an address.
pub struct Code {
    /// Innermost first. There is always one.
    pub functions: Vec<Symbol>,
    /// The function that is called here, if the instruction says. A stack lacks it once it has made a tail call.
    pub callee: Option<Symbol>,
}
