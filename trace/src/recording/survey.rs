//! The first reading of several files, on all cores: what each holds, and which are parts of one recording.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::ids::IdUse;
use crate::console::say;
use crate::input::segment;
use crate::spans::{Spans, Window};
use crate::spool::Sorter;
use crate::{Flaws, Id, Input, Member, Members, Phase, TraceEvent, Visitor};

/// What a span has in each file that shows it: its `pid` and `tid`, its start and its name.
type Identity = ([Id; 2], i64, String);

/// What one file holds.
pub struct Surveyed {
    pub input: Input,
    pub flaws: Flaws,
    pub members: Members,
    pub window: Window,
    /// The Unix time of its `ts` 0, in nanoseconds.
    pub anchor: Option<i64>,
    pub pids: BTreeSet<Id>,
    pub tids: BTreeSet<Id>,
    /// The spans that never ended, by position.
    pub open: HashMap<u64, Identity>,
    /// The first span to begin on each thread. One that an earlier segment left open is among them.
    oldest: HashSet<Identity>,
    /// The start and the end of its last `X`.
    last_span: Option<(i64, i64)>,
}

struct Scan<'a> {
    file: usize,
    ids: &'a Mutex<Sorter<IdUse>>,
    spans: Spans,
    members: Members,
    position: u64,
    /// By thread.
    oldest: BTreeMap<u32, (i64, String)>,
    open: HashMap<u64, Identity>,
    last_span: Option<(i64, i64)>,
}

impl Visitor for Scan<'_> {
    fn event(&mut self, event: &TraceEvent<'_>) -> Result<()> {
        self.position += 1;
        if let Some(id) = IdUse::of(event, self.file) {
            self.ids
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(id)?;
        }
        let thread = self.spans.index.threads.number(event.thread());
        match (event.phase, event.extent()) {
            (Phase::Complete, Some((ts, _))) if event.dur.is_none() => {
                let identity = (event.thread().map(Id::from), ts, event.name.text().into());
                self.open.insert(self.position, identity);
            }
            (Phase::Complete, extent) => self.last_span = extent,
            _ => _ = self.spans.add(event, self.position)?,
        }
        self.spans.window.note(event);
        if let Some(ts) = event.ts.filter(|_| event.phase.is_begin())
            && self.oldest.get(&thread).is_none_or(|oldest| ts < oldest.0)
        {
            self.oldest.insert(thread, (ts, event.name.text().into()));
        }
        Ok(())
    }

    fn member(&mut self, member: Member<'_>) -> Result<()> {
        self.members.member(member)
    }
}

impl Surveyed {
    /// Reads the inputs, and adds their ids to `ids`.
    pub fn all(inputs: Vec<Input>, ids: &Mutex<Sorter<IdUse>>) -> Result<Vec<Self>> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (to_do, queue) = crossbeam_channel::unbounded();
        let threads = cores.min(inputs.len());
        (inputs.into_iter().enumerate()).for_each(|job| drop(to_do.send(job)));
        let work = || {
            let read = |(at, input)| Ok((at, Self::read(input, at, ids)?));
            let done: Result<Vec<_>> = queue.try_iter().map(read).collect();
            done.inspect_err(|_| queue.try_iter().for_each(drop))
        };
        std::thread::scope(|scope| {
            let threads = (0..threads).map(|_| crate::thread().spawn_scoped(scope, work));
            let mut files = BTreeMap::new();
            for thread in Vec::from_iter(threads) {
                files.extend(crate::unwind(thread?.join())?);
            }
            Ok(files.into_values().collect())
        })
    }

    fn read(input: Input, file: usize, ids: &Mutex<Sorter<IdUse>>) -> Result<Self> {
        let (spans, members, position, oldest, open, last_span) = Default::default();
        let mut scan = Scan {
            file,
            ids,
            spans,
            members,
            position,
            oldest,
            open,
            last_span,
        };
        let flaws = input.read("surveying", &mut scan)?.flaws;
        let window = scan.spans.window;
        let (open, index) = scan.spans.into_open()?;
        let threads = &index.threads;
        let ids = |thread| [&threads.get(thread).pid, &threads.get(thread).tid].map(Id::clone);
        for span in open {
            let name = index.names.text(span.name).into();
            scan.open
                .insert(span.first, (ids(span.thread), span.start, name));
        }
        let oldest = scan.oldest.into_iter();
        Ok(Self {
            input,
            flaws,
            window,
            anchor: window.anchor(scan.members.anchor.unix_nanos),
            members: scan.members,
            pids: threads.all.iter().map(|it| it.pid.clone()).collect(),
            tids: threads.all.iter().map(|it| it.tid.clone()).collect(),
            open: scan.open,
            oldest: oldest.map(|(it, (ts, name))| (ids(it), ts, name)).collect(),
            last_span: scan.last_span,
        })
    }

    /// Whether its anchor tells its recording from others, as one of 0 does not.
    pub fn has_own_anchor(&self) -> bool {
        self.anchor.is_some() && !self.window.has_unix_times()
    }

    /// If it is a segment: its series and its number.
    pub fn segment(&self) -> Option<(&str, u64)> {
        segment(&self.input.path)
    }

    /// Whether it is a further part of the recording that has these files.
    pub fn belongs_with(&self, files: &[Self]) -> bool {
        let goes_on_in = |a: &Self, b: &Self| a.open.values().any(|it| b.oldest.contains(it));
        let series = self.segment().map(|it| it.0);
        let is_related = |other: &&Self| {
            other.anchor == self.anchor
                && !other.pids.is_disjoint(&self.pids)
                && (self.has_own_anchor()
                    || series.is_some() && series == other.segment().map(|it| it.0)
                    || goes_on_in(other, self))
        };
        let Some(related) = files.iter().rfind(is_related) else {
            return false;
        };
        // Dumps that overlap are one recording, but a copy is not.
        let is_copy = |other: &Self| {
            self.last_span.is_some()
                && other.last_span == self.last_span
                && (other.window.range == self.window.range || !self.has_own_anchor())
        };
        let (pair, has_copy) = (
            format!("{} and {}", related.input.name, self.input.name),
            files.iter().any(is_copy),
        );
        if has_copy {
            say(&format!(
                "{pair} hold some of the same spans; they are kept apart"
            ));
        } else if !self.has_own_anchor() {
            say(&format!("{pair} are taken for segments of one recording"));
        }
        !has_copy
    }
}
