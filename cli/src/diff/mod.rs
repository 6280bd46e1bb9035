//! Compares two profiles, or two traces.
//!
//! `side` reduces either kind of file to figures by function, and `compare` pairs those and says which
//! differences in time are noise. `table`, `flame` and `gate` each work from that comparison.

mod compare;
pub mod flame;
mod gate;
pub mod per_call;
mod side;
pub mod table;
#[cfg(test)]
mod tests;

pub use compare::Comparison;
pub use gate::Limit;
pub use side::Side;
