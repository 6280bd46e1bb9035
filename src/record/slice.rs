//! Spans without a guard, for a caller that keeps its own stack and needs their times.

use super::entry::{Arg, Entry, Packed, Text, Value};
pub(crate) use super::local::end;
use super::local::{self, Admitted};
use super::slot::{MAX_HEAD_TEXT, Slot, head, part};
use crate::gate::TRACE;
use crate::site::Site;

/// Begins a span at `ticks` if the quick way holds under `gate`, and returns its depth. Else it does
/// and counts nothing. A span that began is owed one [`end`].
#[inline(always)]
pub(crate) fn begin_quickly(gate: u32, site: &'static Site, ticks: u64) -> Option<usize> {
    let Site { name, cat, .. } = *site;
    if gate & TRACE == 0 || name.len() | cat.len() > MAX_HEAD_TEXT {
        return None;
    }
    local::quick(
        gate,
        #[inline(always)]
        |recorder| {
            let depth = recorder.depth();
            let head = || Slot::head(head::BEGIN, ticks, name, cat, 0);
            let pushed = recorder.introduce(name)
                && recorder.introduce(cat)
                && recorder.try_push(true, head, []);
            pushed.then_some(depth)
        },
    )
}

/// Like [`begin_quickly`], with parts that need no formatting. It reads the clock itself.
#[inline]
pub(crate) fn begin_quickly_with(
    gate: u32,
    site: &'static Site,
    parts: &[Arg<'_>],
) -> Option<Admitted> {
    let entry = Entry {
        parts,
        ..Entry::new(head::BEGIN, Text::Static(site.name), Text::Static(site.cat))
    };
    if gate & TRACE == 0 {
        return None;
    }
    local::record_quickly(gate, &entry)
}

/// Records an instant.
pub(crate) fn instant(site: &'static Site, name: Text<'_>, parts: &[Arg<'_>]) {
    local::record(&Entry {
        parts,
        ..Entry::new(head::INSTANT, name, Text::Static(site.cat))
    });
}

/// Records an event whose parts are all packed.
pub(crate) fn record_packed(
    tag: u8,
    name: &'static str,
    cat: &'static str,
    parts: &Packed,
) -> Option<Admitted> {
    local::record(&Entry {
        packed: Some(parts),
        ..Entry::new(tag, Text::Static(name), Text::Static(cat))
    })
}

/// Adds arguments to the open span at `depth`. False if the ring had no room.
pub(crate) fn add_args(depth: usize, args: &Packed) -> bool {
    let entry = Entry {
        value: depth as u64,
        packed: Some(args),
        ..Entry::new(head::LATE_ARGS, Text::Static(""), Text::Static(""))
    };
    local::record(&entry).is_some()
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
