//! A trace recorder and profiler.
#![allow(dead_code)]

mod clock;
mod gate;
mod os;
mod site;

pub use clock::clock_nanos;
pub use gate::{is_enabled, set_enabled};

#[doc(hidden)]
pub mod __private {
    pub use crate::site::Site;
}
