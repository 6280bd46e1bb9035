//! Events kept for the application: what a drain takes, or a copy of what a stream writes.

use std::borrow::Cow;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use ringtrace_writer::{Buffer, Event, Kind, Thread, UNTRACKED, json};

use super::frame::NO_ARGS_LEFT;
use super::snapshot::{Record, RecordKind, Snapshot, ThreadTrace, ThreadTrack};
use super::visitor::Visitor;
use ringtrace_core::record::MAX_TRACKS;

/// The JSON that a copy may hold for each record of its capacity, and beyond that.
const BYTES_PER_RECORD: usize = 256;
const SPARE_BYTES: usize = 64 << 10;
/// The records and JSON of all threads together, unless one thread's JSON alone may be more.
const MAX_BYTES: usize = 64 << 20;
/// Roughly what a share with any content takes besides that.
const SHARE_BYTES: usize = 2 << 10;
/// Beyond this many shares, empty ones are merged.
const MAX_SHARES: usize = 2 * MAX_TRACKS;

/// One thread's share.
#[derive(Default)]
struct Share {
    name: Option<Arc<str>>,
    records: Vec<Record>,
    lines: Buffer,
    dropped: u64,
    /// Whether each open span was admitted, from where the tap came in.
    open: Vec<bool>,
    /// The admitted ones among them, whose ends have a place.
    reserved_ends: usize,
}

impl Share {
    fn is_empty(&self) -> bool {
        self.records.is_empty() && self.lines.is_empty()
    }

    /// What the next record or line costs for being the first.
    fn cost_of_first(&self) -> usize {
        usize::from(self.is_empty()) * SHARE_BYTES
    }
}

pub(crate) struct Tap {
    keeps_records: bool,
    /// `None` if no lines are kept.
    encoder: Option<json::Encoder>,
    /// Records for each thread. It admits and refuses as a ring does.
    capacity: usize,
    shares: BTreeMap<u32, Share>,
    current: u32,
    /// Whether the latest record was admitted, and so the event that it completes.
    admitted: Option<bool>,
    /// What the shares hold.
    bytes: usize,
}

impl Tap {
    /// Takes any number of records.
    pub fn of_records() -> Self {
        Self {
            keeps_records: true,
            encoder: None,
            capacity: usize::MAX,
            shares: BTreeMap::new(),
            current: 0,
            admitted: None,
            bytes: 0,
        }
    }

    /// Takes any number of events, and leaves the drops to be reported by someone who can.
    pub fn of_lines(pid: u32) -> Self {
        Self {
            keeps_records: false,
            encoder: Some(json::Encoder::new(pid)),
            ..Self::of_records()
        }
    }

    /// Keeps both, since any call may come for them.
    pub fn copy(pid: u32, capacity: usize) -> Self {
        Self {
            keeps_records: true,
            capacity,
            ..Self::of_lines(pid)
        }
    }

    /// Removes everything, as records.
    pub fn take_snapshot(&mut self, refused_tracks: u64) -> Snapshot {
        let busy = self
            .shares
            .iter_mut()
            .filter(|(_, share)| !share.records.is_empty() || share.dropped > 0);
        let threads = busy.map(|(&tid, share)| ThreadTrace {
            track: ThreadTrack::new(tid),
            name: share.name.as_deref().map(str::to_owned),
            records: std::mem::take(&mut share.records),
            dropped: share.dropped,
        });
        let snapshot = Snapshot {
            threads: threads.collect(),
            refused_tracks,
        };
        self.clear(true);
        snapshot
    }

    /// Each event as a line of JSON, thread by thread.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.shares
            .values()
            .flat_map(|share| json::lines(&share.lines))
    }

    /// Shows everything as events of a file, with names and drop markers at `now`.
    pub fn replay<E>(
        &self,
        now: u64,
        mut visit: impl FnMut(&Event<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        for (&tid, share) in &self.shares {
            if let Some(name) = &share.name {
                visit(&Event::thread_name(Thread { tid, name }))?;
            }
            json::lines(&share.lines)
                .try_for_each(|line| visit(&Event::new(Kind::Raw(line), tid, now)))?;
            if share.dropped > 0 {
                visit(&Event::new(Kind::Dropped(share.dropped), tid, now))?;
            }
        }
        Ok(())
    }

    pub fn dropped(&self) -> u64 {
        self.shares.values().map(|share| share.dropped).sum()
    }

    /// Removes the events; with `drops`, their counts too.
    pub fn clear(&mut self, drops: bool) {
        self.bytes = 0;
        self.shares.retain(|_, share| {
            (share.records, share.lines) = Default::default();
            share.dropped *= u64::from(!drops);
            share.dropped > 0 || !share.open.is_empty()
        });
    }

    /// What one share's lines may take.
    fn max_line_bytes(&self) -> usize {
        self.capacity
            .saturating_mul(BYTES_PER_RECORD)
            .saturating_add(SPARE_BYTES)
    }

    fn is_over_limit(&self) -> bool {
        self.bytes >= self.max_line_bytes().max(MAX_BYTES)
    }

    /// Whether the current share may take `count` more records.
    fn fits(&self, count: usize) -> bool {
        !self.is_over_limit()
            && self.shares.get(&self.current).is_some_and(|share| {
                share.records.len() + share.reserved_ends + count <= self.capacity
                    && share.lines.len() < self.max_line_bytes()
            })
    }

    /// Threads come and go while nobody asks for the copy. Once there are many shares, one that is nothing
    /// but a count of drops joins a common one.
    fn merge_if_empty(&mut self, tid: u32) {
        if self.shares.len() > MAX_SHARES
            && let Entry::Occupied(entry) = self.shares.entry(tid)
            && entry.get().is_empty()
            && entry.get().open.is_empty()
        {
            let dropped = entry.remove().dropped;
            let common = self.shares.entry(UNTRACKED).or_default();
            common.name.get_or_insert_with(|| "other threads".into());
            common.dropped += dropped;
        }
    }
}

impl Visitor for Tap {
    fn reports_drops(&self) -> bool {
        self.keeps_records
    }

    fn track(&mut self, tid: u32, name: Option<&Arc<str>>) {
        self.merge_if_empty(self.current);
        (self.current, self.admitted) = (tid, None);
        if tid != UNTRACKED {
            let share = self.shares.entry(tid).or_default();
            share.name = name.or(share.name.as_ref()).cloned();
        }
    }

    fn thread_ended(&mut self, tid: u32) {
        if let Some(share) = self.shares.get_mut(&tid) {
            // A refused span is counted at its end, which these will not have.
            let open = std::mem::take(&mut share.open).len();
            share.dropped += (open - std::mem::take(&mut share.reserved_ends)) as u64;
            share.records.shrink_to_fit();
        }
        self.merge_if_empty(tid);
    }

    fn record(&mut self, record: impl FnOnce() -> Record) {
        if !self.keeps_records {
            return;
        }
        let mut record = record();
        let mut admitted = self.fits(1 + usize::from(record.kind == RecordKind::SpanBegin));
        let Some(share) = self.shares.get_mut(&self.current) else {
            return;
        };
        match record.kind {
            RecordKind::SpanBegin => {
                share.open.push(admitted);
                share.reserved_ends += usize::from(admitted);
            }
            RecordKind::SpanEnd => {
                let began_here = share.open.pop();
                share.reserved_ends -= usize::from(began_here == Some(true));
                admitted = began_here.unwrap_or(true);
            }
            _ => {}
        }
        self.admitted = Some(admitted);
        if admitted {
            record.depth = record
                .depth
                .saturating_sub((share.open.len() - share.reserved_ends) as u32);
            let name = match &record.name {
                Cow::Owned(name) => name.len(),
                Cow::Borrowed(_) => 0,
            };
            self.bytes += share.cost_of_first() + size_of::<Record>() + name;
            share.records.push(record);
        }
    }

    fn event(&mut self, event: &Event<'_>) {
        // The `tracing` layer's lives come without a record.
        let admitted = self.admitted.take().unwrap_or_else(|| self.fits(0));
        let over_limit = self.is_over_limit();
        let Some(share) = self.shares.get_mut(&self.current) else {
            return;
        };
        match (event.kind, &mut self.encoder) {
            (Kind::ThreadName, _) => {}
            // Those of threads without a track, which a snapshot tells of in its own way.
            (Kind::Dropped(_), _) if self.current == UNTRACKED => {}
            (Kind::Dropped(count), _) => share.dropped += count,
            _ if !admitted => share.dropped += event.weight(),
            (_, Some(encoder)) if event.is_writable() => {
                // A span that was admitted has a place for its end, but not for any amount of arguments.
                let cut = over_limit && !event.args.is_empty();
                let args = if cut { &NO_ARGS_LEFT } else { event.args };
                let (first, before) = (share.cost_of_first(), share.lines.len());
                encoder.event(&mut share.lines, &Event { args, ..*event });
                self.bytes += first + share.lines.len() - before;
            }
            _ => {}
        }
    }
}
