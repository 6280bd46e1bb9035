//! Arrows from one process to another.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};

use super::emit;
use super::entry::{Entry, Text};
use super::slot::head;
use crate::os::PerProcess;
use crate::{clock, gate};

/// The name of both ends. Viewers join two ends only if their names are the same.
pub const NAME: &str = "ringtrace.remote";

/// Each process counts on from a random number. A forked child has its parent's random keys, so more goes into it.
static NEXT: PerProcess<AtomicU64> = PerProcess::new(|| {
    AtomicU64::new(RandomState::new().hash_one((std::process::id(), clock::ticks())))
});

/// The start of an arrow that another process can finish. As text it is 16 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlowId(u64);

/// Starts an arrow at the innermost open span of this thread. Send the id with a request, as in a header,
/// and call [`FlowId::finish`] where it arrives. `ringtrace merge` joins the two traces, and the arrow.
///
/// It returns `None` if recording is off, or the event was refused.
///
/// ```
/// # use ringtrace_core as ringtrace;
/// # ringtrace::set_enabled(true);
/// let _call = ringtrace::span("call");
/// let header = ringtrace::remote_flow().map(|id| id.to_string());
///
/// // In the other process:
/// let _serve = ringtrace::span("serve");
/// if let Some(Ok(id)) = header.map(|text| text.parse::<ringtrace::FlowId>()) {
///     id.finish();
/// }
/// ```
pub fn remote_flow() -> Option<FlowId> {
    gate::is_enabled().then_some(())?;
    // Relaxed: only uniqueness matters.
    let id = FlowId(NEXT.get().fetch_add(1, Ordering::Relaxed));
    id.record(head::REMOTE_START).then_some(id)
}

impl FlowId {
    /// Ends the arrow at the innermost open span of this thread.
    pub fn finish(self) {
        if gate::is_enabled() {
            self.record(head::REMOTE_END);
        }
    }

    fn record(self, tag: u8) -> bool {
        let entry = Entry {
            value: self.0,
            ..Entry::new(tag, Text::Static(NAME), Text::Static(""))
        };
        emit::record(gate::load(), &entry).is_some()
    }
}

impl fmt::Display for FlowId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl FromStr for FlowId {
    type Err = ParseFlowIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_id = text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let number = u64::from_str_radix(text, 16).ok().filter(|_| is_id);
        number.map(Self).ok_or(ParseFlowIdError(()))
    }
}

/// The text is not that of a [`FlowId`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseFlowIdError(());

impl fmt::Display for ParseFlowIdError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a flow's id is 16 hexadecimal digits")
    }
}

impl std::error::Error for ParseFlowIdError {}
