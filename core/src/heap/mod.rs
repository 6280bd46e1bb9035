//! Samples allocations by their bytes. It depends on nothing but `std`, since the runtime of `ringtrace profile --heap` compiles it too.
//!
//! Every byte that a thread allocates has the same chance to be drawn, one in a *period*, and an allocation with a drawn byte is a
//! sample. Its [`Estimate`] is its size divided by the chance that it had, so a sum of those has no bias, however the period changes.
//! The [`Pace`] chooses the period, and [`Addresses`] tells a sample's `free` from all the others.

mod addresses;
pub mod countdown;
mod estimate;
mod pace;

pub use addresses::{Addresses, CELL_BITS};
pub use estimate::Estimate;
pub use pace::{Limits, Pace, now};
