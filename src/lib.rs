//! A trace recorder and profiler.
#![allow(dead_code)]

mod clock;
mod env;
mod exit;
mod gate;
mod os;
pub mod profile;
mod site;

pub use clock::clock_nanos;
#[cfg(feature = "signals")]
pub use exit::finalize_on_signals;
pub use gate::{is_enabled, set_enabled};

#[doc(hidden)]
pub mod __private {
    pub use crate::profile::model::{FunctionId, PathId, ProfileBuilder};
    pub use crate::profile::report::start_injected;
    pub use crate::profile::table::{TERMINAL_ROWS, table_top};
    pub use crate::profile::text::format_nanos;
    pub use crate::site::Site;
}
