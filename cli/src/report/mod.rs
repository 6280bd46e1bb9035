//! What `ringtrace report` says about traces: a `summary` by name, the owners of the `heap`, or the `slowest` calls of one name.

mod debug_files;
pub mod heap;
mod query;
mod slowest;
mod stack_flame;
mod summary;

pub use query::Query;
pub use slowest::Slowest;
pub use stack_flame::Flame;
pub use summary::{MERGED_PATHS, Summary};
