//! Why a call took its time, and who is to blame.
//!
//! `thread` and `task` divide a stretch of time into causes. One that is a wait has leads to those who ended it, and following the
//! largest cause's leads, again and again, gives a [`Chain`]. Its last link is the culprit. `words` has the text and the JSON.

mod chain;
mod model;
mod scene;
mod task;
mod thread;
mod words;

pub use chain::Chain;
pub use scene::Scene;
