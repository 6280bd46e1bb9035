//! Reads records that came out of a black box's file, where any other process may have changed them.
//!
//! The decoder believes what it is given, and follows the addresses in it. So it gets only events that
//! were checked here, in the reader's own copy. Any other record is skipped and counted.

use ringtrace_writer::Object;

use super::context::Context;
use super::decoder::Decoder;
use super::frame::{Frame, bytes, extent};
use super::track_state::TrackState;
use ringtrace_core::record::slot::{Address, Slot, head, part, part_slots};
use ringtrace_writer::Sink;

/// How far a record's time may be ahead of the reader's, in nanoseconds. Cores differ by much less.
const CLOCK_SLACK: u64 = 1_000_000_000;

/// What the process knows about a ring without reading its file.
pub(super) struct Trusted<F> {
    /// Whether an address is that of a static text.
    pub is_text: F,
    /// The track's drop count, loaded after the records were.
    pub dropped: u64,
}

impl<C: Context> Decoder<C> {
    /// [`Decoder::decode`], for records that may be damaged.
    pub(super) fn decode_checked(
        &mut self,
        state: &mut TrackState,
        slots: &[Slot],
        complete: bool,
        trusted: &Trusted<impl Fn(Address) -> bool>,
        sink: &mut impl Sink,
    ) -> usize {
        let latest = self.context.now().saturating_add(CLOCK_SLACK);
        let mut done = 0;
        loop {
            let mut end = done;
            let damaged = loop {
                let Some(first) = slots.get(end) else {
                    break None;
                };
                let timely = |state: &mut TrackState| {
                    first.tag() == head::RAW_AT
                        || state.nanos_at(first.ticks(), &self.context) <= latest
                };
                if !trusted.allow_head(first) || !timely(state) {
                    break Some(first);
                }
                match extent(&slots[end..], complete) {
                    Some(len) if trusted.allow_parts(&slots[end + 1..end + len]) => end += len,
                    Some(_) => break Some(first),
                    None => break None,
                }
            };
            done += self.decode(state, &slots[done..end], true, sink);
            match damaged {
                Some(slot) if done == end => skip(state, slot),
                _ => return done,
            }
            done += 1;
        }
    }
}

/// Counts a record. If it still looks like a begin or an end, the spans around it keep their own ends.
fn skip(state: &mut TrackState, slot: &Slot) {
    state.damaged += 1;
    match slot.tag() {
        // A blank page may have held any begins and ends, so no later end can be paired with an earlier begin.
        _ if *slot == Slot::default() => state.frames.clear(),
        _ if !slot.is_head() => {}
        head::BEGIN | head::BLOCK => state.frames.push(Frame::unknown()),
        head::END => drop(state.frames.pop()),
        _ => {}
    }
}

impl<F: Fn(Address) -> bool> Trusted<F> {
    fn allow_head(&self, slot: &Slot) -> bool {
        let happened = |drops: u32| (self.dropped as u32).wrapping_sub(drops) as i32 >= 0;
        slot.is_head()
            && (self.is_text)(slot.name())
            && (self.is_text)(slot.cat())
            && slot.drops_before().is_none_or(happened)
    }

    /// It steps through them as `Detail::read` does, and so meets every key that is followed there.
    fn allow_parts(&self, mut parts: &[Slot]) -> bool {
        while let Some(first) = parts.first() {
            let Some((this, rest)) = parts.split_at_checked(part_slots(first.text_len())) else {
                return false;
            };
            if first.tag() > part::LAST
                || !(self.is_text)(first.key())
                || (first.tag() == part::FIELDS && Object::unpack(&bytes(this)).is_none())
            {
                return false;
            }
            parts = rest;
        }
        true
    }
}
