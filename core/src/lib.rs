//! The recording half of [ringtrace](https://docs.rs/ringtrace), for libraries.
//!
//! ```
//! pub fn parse(input: &str) -> usize {
//!     let _span = ringtrace_core::span!("parse", cat = "mylib", bytes = input.len());
//!     input.split_whitespace().count()
//! }
//! # assert_eq!(parse("a b"), 2);
//! ```
//!
//! Recording is off until the application turns it on, through `ringtrace`. That switch is called the
//! *gate*: while it is off, a call costs a load and a branch, and its arguments are not evaluated. While it
//! is on, each thread's events go to its own *track*, the row that a viewer shows for the thread.
//!
//! This crate starts no thread, writes no file, and runs nothing before `main`. `ringtrace` re-exports all of
//! it. The `macros` feature adds `#[instrument]`, and `--cfg ringtrace_off` compiles recording out.

#![cfg_attr(
    not(test),
    warn(
        clippy::disallowed_macros,
        clippy::disallowed_methods,
        clippy::disallowed_types
    )
)]

// The hidden modules are for `ringtrace`, which depends on one exact version of this crate. They are not
// supported, but no safe use of them is unsound: see the rules at the top of `record`.
#[doc(hidden)]
pub mod clock;
#[doc(hidden)]
pub mod gate;
#[doc(hidden)]
pub mod heap;
#[doc(hidden)]
pub mod os;
#[doc(hidden)]
pub mod record;
#[doc(hidden)]
pub mod site;
mod sync;
#[cfg(test)]
mod tests;
#[doc(hidden)]
pub mod tree;

#[doc(inline)]
pub use {
    clock::clock_nanos,
    gate::{is_enabled, set_enabled},
    record::args::ArgValue,
    record::cross_thread::{AsyncSpan, Flow, async_span, async_span_in, flow, flow_in},
    record::future::{FutureExt, Traced},
    record::local::register_thread,
    record::point::{counter, gauge, instant},
    record::remote::{FlowId, ParseFlowIdError, remote_flow},
    record::span::{Span, span},
    record::{DEFAULT_BUFFER_LIMIT, DEFAULT_MEMORY_LIMIT, MAX_TRACKS},
};

/// Times a function, or each one in an `impl`, a trait or an inline module. It takes the options of
/// `ringtrace::instrument`: `name = ".."`, `cat = ".."` and `skip`.
///
/// ```
/// #[ringtrace_core::instrument(cat = "mylib")]
/// fn checksum(bytes: &[u8]) -> u8 {
///     bytes.iter().fold(0, |sum, byte| sum ^ byte)
/// }
/// assert_eq!(checksum(&[1, 2]), 3);
/// ```
#[cfg(feature = "macros")]
pub use ringtrace_macros::instrument_for_core as instrument;

/// What the macros expand to. Not a supported interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::gate::Gate;
    pub use crate::record::args::{arg, key};
    pub use crate::record::entry::{Arg, Text};
    pub use crate::record::future::traced_at;
    pub use crate::record::span::enter;
    pub use crate::site::Site;

    /// Where the command's build script finds the sources that it embeds.
    pub const SOURCE_DIR: &str = env!("CARGO_MANIFEST_DIR");
}
