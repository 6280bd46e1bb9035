//! Signals on Unix. A handler does only async-signal-safe work: it wakes threads that were started
//! beforehand, and waits for them.

mod fatal;
mod finalize;
mod helper;
mod mark;
mod operator;
mod semaphore;

pub(super) use fatal::arm;
pub(crate) use fatal::is_installed as handles;
pub(super) use finalize::start_helpers;
pub(crate) use operator::{answer_signals, on_signal};
