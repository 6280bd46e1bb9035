//! Samples, unwinds and names the stacks of a program, on Linux on x86-64. It is internal to ringtrace.
//!
//! A `Sampler` reads the registers and stacks of another process's threads, and [`inside`] those of this one. `unwind` turns
//! each into addresses in the binaries that are mapped, and [`Samples`] sums those up. Afterwards [`symbols`] names the addresses.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]
#![allow(missing_docs, reason = "most names say it all")]
#![cfg_attr(
    not(feature = "outside"),
    allow(dead_code, reason = "the other sampler needs it")
)]

mod binary;
#[cfg(feature = "outside")]
mod copied;
pub mod inside;
mod kept_file;
mod live;
mod procfs;
#[cfg(feature = "outside")]
mod sampler;
mod samples;
mod space;
pub mod symbols;
mod system;
mod unwind;

pub use binary::Binary;
#[cfg(feature = "outside")]
pub use copied::CopiedStacks;
pub use procfs::{has_ended, is_stopped};
#[cfg(feature = "outside")]
pub use sampler::{Method, Outcome, Sampler, Target};
pub use samples::{Frame, Samples, StackId, Weight};
pub use system::{check, memory_file};
pub use unwind::{Address, Unwound};
