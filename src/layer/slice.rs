//! Events whose arguments are already records, and moments on a track.

use ringtrace_core::gate;
use ringtrace_core::record::emit::{self, Admitted};
use ringtrace_core::record::entry::{Arg, Entry, Packed, Value};
use ringtrace_core::record::slot::part;

pub(super) fn record_packed(entry: Entry<'_>, parts: &Packed) -> Option<Admitted> {
    let packed = Some(parts);
    emit::record(gate::load(), &Entry { packed, ..entry })
}

/// Adds arguments to the open span at `depth`. False if the ring had no room.
pub(super) fn add_args(depth: usize, args: &Packed) -> bool {
    record_packed(Entry::late_args(depth), args).is_some()
}

/// A moment on a thread's track.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moment {
    pub ticks: u64,
    pub tid: u32,
}

impl Moment {
    /// The part that makes an event begin here.
    pub fn since(self) -> Arg<'static> {
        Arg("", Value::Words(part::SINCE, [self.ticks, self.tid.into()]))
    }
}
