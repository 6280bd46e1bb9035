//! A saved profile: a [`Recording`](super::Recording) as gzipped pprof.
//!
//! | In a recording | In the file |
//! |---|---|
//! | The format's version | The comment `ringtrace profile, format 2` |
//! | `Run` | A comment of `#run ` and JSON. pprof does not print a comment that starts with `#`. |
//! | A function | A `Function`, and a `Location` in it for each line that a stack has. Line 0 is unknown. |
//! | A line in another file | A location that has a `Function` of that file inlined, under the same name |
//! | Its owner | The location's mapping: `[dependencies]`, `[system]`, `[labels]`, or the program's name |
//! | A stack | A sample with values for `samples`, `cpu` and `wait`, and with several runs the label `run` |
//! | A stack of the heap | The same with only `peak_bytes` and `live_bytes`, and a label for the standard deviation of each |
//! | A function's calls, or its allocations | A sample of that one frame, with the label `counted=calls` or `counted=allocations` |
//!
//! Format 1 has one run, and one location for each function, at the line where it is defined.
//!
//! `schema` has the messages and these names, `encode` and `decode` convert, and `file` does the I/O.
//! `foreign` reads the files of other profilers.

mod decode;
mod encode;
mod file;
mod foreign;
mod schema;
#[cfg(test)]
mod tests;

pub use file::{is_profile, load, save};
