//! What a stream says of the heap, and when.

use ringtrace_core::{clock_nanos, gate};
use ringtrace_writer::heap::{LIVE_BYTES, SNAPSHOT};
use ringtrace_writer::{Event, Kind, Sink, Text};

use super::stacks::Names;
use super::{owners, table};
use crate::os;

const SECOND: u64 = 1_000_000_000;
/// The counter gets a sample in each pass in which it has changed by one part in this many, and for less once a second.
const COUNTER_PARTS: u64 = 32;
/// A file gets the owners when the heap is one part in this many larger than in any earlier snapshot, and else once a minute if it has changed.
const SNAPSHOT_PARTS: u64 = 8;
/// A smaller change may be that of one sample, in a program that allocates little.
const LEAST_CHANGE: u64 = 256 << 10;

pub(crate) struct HeapEvents {
    names: Names,
    /// Some sink is a file.
    writes_owners: bool,
    /// The time and the bytes of the counter's last sample, and of the last snapshot.
    counted: Option<(u64, u64)>,
    listed: (u64, u64),
    largest_listed: u64,
    /// What the present pass has yet to give.
    due_counts: Vec<u64>,
    is_snapshot_due: bool,
}

fn event(kind: Kind, name: &'static str, ts: u64) -> Event<'static> {
    Event {
        name: Text::Static(name),
        ..Event::new(kind, os::pid(), ts)
    }
}

fn differs(old: u64, new: u64, parts: u64) -> bool {
    old.abs_diff(new) > LEAST_CHANGE.max(old / parts)
}

impl HeapEvents {
    /// `None` if the program has no `Heap`.
    pub fn new(writes_owners: bool) -> Option<Self> {
        let names = table::is_in_use().then(Names::shared)?;
        // This reads the symbols, which takes too long for a pass, or for a dump at a crash.
        owners::snapshot(&names);
        table::take_highest();
        Some(Self {
            names,
            writes_owners,
            counted: None,
            listed: (clock_nanos(), 0),
            largest_listed: 0,
            due_counts: Vec::new(),
            is_snapshot_due: false,
        })
    }

    pub fn begin_pass(&mut self, is_last: bool) {
        let (now, highest, live) = (clock_nanos(), table::take_highest(), table::live_bytes());
        if !gate::is_enabled() && !is_last {
            return;
        }
        let (counted_at, counted) = self.counted.unwrap_or_default();
        let around = live.max(counted);
        let has_peaked = highest > around && differs(around, highest, SNAPSHOT_PARTS);
        let is_stale = self.counted.is_none() || live != counted && now - counted_at >= SECOND;
        if has_peaked || is_stale || differs(counted, live, COUNTER_PARTS) {
            self.due_counts =
                Vec::from_iter([live].into_iter().chain(has_peaked.then_some(highest)));
            self.counted = Some((now, live));
        }
        let (age, largest) = (now - self.listed.0, self.largest_listed);
        let has_grown = live > largest && differs(largest, live, SNAPSHOT_PARTS);
        let is_stale = live != self.listed.1 && age >= 60 * SECOND;
        self.is_snapshot_due = self.writes_owners && (is_last || has_grown || is_stale);
    }

    /// Comes after the rings, which have the samples' spans. False if the sink filled up first.
    pub fn pull(&mut self, sink: &mut impl Sink) -> bool {
        while let Some(bytes) = self.due_counts.pop_if(|_| !sink.is_full()) {
            // A peak between two passes has the time of the second.
            let (now, _) = self.counted.unwrap_or_default();
            let ts = now.saturating_sub(self.due_counts.len() as u64);
            sink.event(&event(Kind::LiveBytes(bytes), LIVE_BYTES, ts));
        }
        if self.is_snapshot_due && !sink.is_full() {
            self.is_snapshot_due = false;
            self.listed = self
                .show(&mut |event| sink.event(event))
                .unwrap_or(self.listed);
            self.largest_listed = self.largest_listed.max(self.listed.1);
        }
        self.due_counts.is_empty() && !self.is_snapshot_due
    }

    /// Shows the counter and the owners as they are now, and returns that time and their bytes.
    pub fn show(&self, visit: &mut dyn FnMut(&Event<'_>)) -> Option<(u64, u64)> {
        let (now, (bytes, args)) = (clock_nanos(), owners::snapshot(&self.names)?);
        visit(&event(Kind::LiveBytes(bytes), LIVE_BYTES, now));
        visit(&Event {
            args: &args,
            ..event(Kind::Heap, SNAPSHOT, now)
        });
        Some((now, bytes))
    }
}
