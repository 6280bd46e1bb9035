//! Events kept for the application: what a drain takes, or a copy of what a stream writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringtrace_writer::{Buffer, Event, Kind, Thread, UNTRACKED, json};

use super::snapshot::{Record, RecordKind, Snapshot, ThreadTrace, ThreadTrack};
use super::visitor::Visitor;
use crate::record::MAX_TRACKS;

/// The JSON that a copy may hold for each record of its capacity, and beyond that.
const BYTES_PER_RECORD: usize = 256;
const SPARE_BYTES: usize = 64 << 10;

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
    owed: usize,
}

pub(crate) struct Tap {
    keeps_records: bool,
    /// `None` if no lines are kept.
    encoder: Option<json::Encoder>,
    /// Records for each thread. It admits and refuses as a ring does.
    capacity: usize,
    shares: BTreeMap<u32, Share>,
    current: u32,
    /// The latest record was admitted, and so is the event that it completes.
    admitted: bool,
    refused_tracks: u64,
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
            admitted: false,
            refused_tracks: 0,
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
            refused_tracks: refused_tracks + self.refused_tracks,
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
        self.refused_tracks *= u64::from(!drops);
        self.shares.retain(|_, share| {
            share.records.clear();
            share.lines.truncate(0);
            share.dropped *= u64::from(!drops);
            share.dropped > 0 || !share.open.is_empty()
        });
    }
}

impl Visitor for Tap {
    fn reports_drops(&self) -> bool {
        self.keeps_records
    }

    fn track(&mut self, tid: u32, name: Option<&Arc<str>>) {
        let switched = std::mem::replace(&mut self.current, tid) != tid;
        if tid == UNTRACKED {
            return;
        }
        // Threads come and go while nobody asks for the copy.
        if self.capacity != usize::MAX
            && self.shares.len() >= 2 * MAX_TRACKS
            && !self.shares.contains_key(&tid)
        {
            self.refused_tracks += u64::from(switched);
            return;
        }
        let share = self.shares.entry(tid).or_default();
        share.name = name.or(share.name.as_ref()).cloned();
    }

    fn record(&mut self, record: impl FnOnce() -> Record) {
        let Some(share) = self.shares.get_mut(&self.current) else {
            return;
        };
        self.admitted = true;
        if !self.keeps_records {
            return;
        }
        let mut record = record();
        let max_bytes = self
            .capacity
            .saturating_mul(BYTES_PER_RECORD)
            .saturating_add(SPARE_BYTES);
        let fits = |share: &Share, count| {
            share.records.len() + share.owed + count <= self.capacity
                && share.lines.len() < max_bytes
        };
        match record.kind {
            RecordKind::SpanBegin => {
                self.admitted = fits(share, 2);
                share.open.push(self.admitted);
                share.owed += usize::from(self.admitted);
            }
            RecordKind::SpanEnd => {
                let began_here = share.open.pop();
                share.owed -= usize::from(began_here == Some(true));
                self.admitted = began_here.unwrap_or(true);
            }
            _ => self.admitted = fits(share, 1),
        }
        if self.admitted {
            record.depth = record
                .depth
                .saturating_sub((share.open.len() - share.owed) as u32);
            share.records.push(record);
        }
    }

    fn event(&mut self, event: &Event<'_>) {
        let Some(share) = self.shares.get_mut(&self.current) else {
            return;
        };
        match (event.kind, &mut self.encoder) {
            (Kind::ThreadName, _) => {}
            (Kind::Dropped(count), _) => share.dropped += count,
            _ if !self.admitted => share.dropped += event.weight(),
            (_, Some(encoder)) if event.is_writable() => encoder.event(&mut share.lines, event),
            _ => {}
        }
    }
}
