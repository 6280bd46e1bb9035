//! A saved profile: a [`Recording`](super::Recording) as gzipped pprof.
//!
//! | In a recording | In the file |
//! |---|---|
//! | The format's version | The comment `ringtrace profile, format 1` |
//! | `Run` | A comment of `#run ` and JSON. pprof does not print a comment that starts with `#`. |
//! | A function | A `Function`, and a `Location` with that one line |
//! | Its owner | The location's mapping: `[dependencies]`, `[system]`, `[labels]`, or the program's name |
//! | A stack | A sample with no label, and values for `samples`, `cpu` and `wait` |
//! | A function's calls, or its allocations | A sample of that one frame, with the label `counted=calls` or `counted=allocations` |
//!
//! `schema` has the messages and these names, `encode` and `decode` convert, and `file` does the I/O.

mod decode;
mod encode;
mod file;
mod schema;
#[cfg(test)]
mod tests;

pub use file::{is_profile, load, name, save};
