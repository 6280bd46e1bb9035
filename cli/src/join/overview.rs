//! The first reading of several files: what each holds, and which are segments of one recording.

use std::collections::BTreeSet;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::ids::Ids;
use crate::read::{AnchorKey, Event, Flaws, Input, Member, UNIX_SIZED, Visitor, segment};
use crate::spans::{Key, Spans, widen};
use crate::write::Members;

/// The Unix time of a file's `ts` 0, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Anchor {
    Given(i64),
    /// Its timestamps are Unix times themselves.
    Epoch,
    Unknown,
}

/// What one file holds.
pub struct File {
    pub flaws: Flaws,
    pub anchor: Anchor,
    pub range: Option<(i64, i64)>,
    /// The earliest end of an event. What ended before that is in earlier files only.
    pub first_end: Option<i64>,
    pub pids: BTreeSet<Key>,
    /// Its recording's index.
    pub recording: usize,
    /// The positions of its open spans that a later segment repeats.
    pub repeated: HashSet<u64>,
}

/// What several files hold.
#[derive(Default)]
pub struct Overview {
    pub files: Vec<File>,
    /// The ids that each recording starts.
    pub ids: Vec<Ids>,
    pub tids: HashSet<i64>,
    pub members: Members,
    /// What was guessed.
    pub notes: Vec<String>,
    /// By `ts`.
    fingerprints: HashMap<i64, Vec<Fingerprint>>,
}

/// An event that tells how a later file relates to this one, if it shows up there too.
struct Fingerprint {
    file: usize,
    thread: (Key, Key),
    /// An open span's name.
    name: String,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    /// A span that never ended, at this position. The next segment repeats it.
    Open { position: u64, is_async: bool },
    /// The last `X`, with this `dur`. A copy or an overlapping dump repeats it; no segment does.
    Last(Option<i64>),
}

/// A fingerprint of an earlier file that the present one has too.
struct Match {
    file: usize,
    kind: Kind,
    same_name: bool,
}

/// What is gathered while one file is read.
#[derive(Default)]
struct FileScan {
    /// Of the earlier files.
    overview: Overview,
    spans: Spans,
    position: u64,
    range: Option<(i64, i64)>,
    first_end: Option<i64>,
    anchor: Option<i64>,
    foreign_anchor: AnchorKey,
    ids: Ids,
    last: Option<(u32, i64, Option<i64>)>,
    matches: Vec<Match>,
}

impl Visitor for FileScan {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.position += 1;
        self.anchor = self.anchor.or_else(|| event.anchor());
        self.ids.note(event);
        let thread = self.spans.index.threads.number(event);
        let Some((ts, end)) = event.extent().or(event.dump_time().map(|ts| (ts, ts))) else {
            return Ok(());
        };
        self.range = widen(self.range, (ts, end));
        if !ends_later(event) {
            self.first_end = Some(self.first_end.map_or(end, |first| first.min(end)));
        }
        if event.phase == b'X' {
            self.last = Some((thread, ts, event.dur));
        } else {
            self.spans.add(event, self.position)?;
        }
        let thread = self.spans.index.threads.get(thread);
        for fingerprint in self.overview.fingerprints.get(&ts).into_iter().flatten() {
            let same_kind = match (fingerprint.kind, event.phase) {
                (Kind::Open { is_async, .. }, b'X' | b'B') => !is_async,
                (Kind::Open { is_async, .. }, b'b') => is_async,
                (Kind::Last(dur), b'X') => dur == event.dur,
                _ => false,
            };
            if same_kind
                && (&fingerprint.thread.0, &fingerprint.thread.1) == (&thread.pid, &thread.tid)
            {
                let same_name = event.name.text() == fingerprint.name;
                self.matches.push(Match {
                    file: fingerprint.file,
                    kind: fingerprint.kind,
                    same_name,
                });
            }
        }
        Ok(())
    }

    fn member(&mut self, member: Member<'_>) -> Result<()> {
        // The merged trace has another `ts` 0, which its own metadata gives.
        if self.foreign_anchor.take(member) {
            Ok(())
        } else {
            self.overview.members.add(member)
        }
    }
}

impl Overview {
    pub fn of(inputs: &[Input]) -> Result<Self> {
        (inputs.iter()).try_fold(Self::default(), |overview, input| {
            let mut scan = FileScan {
                overview,
                ..FileScan::default()
            };
            let flaws = input.read("surveying", &mut scan)?.flaws;
            let mut overview = std::mem::take(&mut scan.overview);
            overview.add(scan, flaws, inputs).map(|()| overview)
        })
    }

    fn add(&mut self, scan: FileScan, flaws: Flaws, inputs: &[Input]) -> Result<()> {
        let (index, range, matches) = (self.files.len(), scan.range, scan.matches);
        let anchor = match (scan.anchor, scan.foreign_anchor.unix_nanos) {
            (None, _) if range.is_some_and(|(first, _)| first >= UNIX_SIZED) => Anchor::Epoch,
            (Some(time), _) | (None, Some(time)) => Anchor::Given(time),
            (None, None) => Anchor::Unknown,
        };

        let (open, known) = scan.spans.into_open()?;
        let mut add = |thread, ts, name: &str, kind| {
            let thread = known.threads.get(thread);
            let (thread, name) = ((thread.pid.clone(), thread.tid.clone()), name.to_owned());
            let fingerprint = Fingerprint {
                file: index,
                thread,
                name,
                kind,
            };
            self.fingerprints.entry(ts).or_default().push(fingerprint);
        };
        for span in open {
            let kind = Kind::Open {
                position: span.first,
                is_async: span.is_async(),
            };
            add(span.thread, span.start, known.names.text(span.name), kind);
        }
        if let Some((thread, ts, dur)) = scan.last {
            add(thread, ts, "", Kind::Last(dur));
        }

        let tids = known.threads.all.iter().map(|thread| &thread.tid);
        self.tids.extend(tids.filter_map(|tid| match tid {
            Key::Number(tid) => Some(*tid),
            Key::Label(_) => None,
        }));
        let pids = known
            .threads
            .all
            .into_iter()
            .map(|thread| thread.pid)
            .collect();
        let mut file = File {
            flaws,
            anchor,
            range,
            first_end: scan.first_end,
            pids,
            recording: 0,
            repeated: HashSet::default(),
        };
        file.recording = self
            .recording_of(&file, inputs, &matches)
            .unwrap_or_else(|| {
                self.ids.push(Ids::default());
                self.ids.len() - 1
            });
        self.ids[file.recording].add_all(&scan.ids);
        for found in matches {
            let earlier = &mut self.files[found.file];
            if let (Kind::Open { position, .. }, true) =
                (found.kind, earlier.recording == file.recording)
            {
                earlier.repeated.insert(position);
            }
        }
        self.files.push(file);
        Ok(())
    }

    /// The earlier recording of which `file` is a further segment, if any.
    fn recording_of(&mut self, file: &File, inputs: &[Input], matches: &[Match]) -> Option<usize> {
        let input = &inputs[self.files.len()];
        let series = |input: &Input| segment(&input.path).map(|(stem, _)| stem.to_owned());
        let (index, earlier) = self.files.iter().enumerate().rfind(|(index, earlier)| {
            earlier.anchor == file.anchor
                && !earlier.pids.is_disjoint(&file.pids)
                && (matches!(file.anchor, Anchor::Given(_))
                    || matches
                        .iter()
                        .any(|found| found.file == *index && found.same_name)
                    || series(input).is_some_and(|stem| series(&inputs[*index]) == Some(stem)))
        })?;
        let pair = format!("{} and {}", inputs[index].name, input.name);
        let in_recording = |found: usize| self.files[found].recording == earlier.recording;
        // With an anchor, only a copy is kept apart: dumps that overlap are one recording.
        let is_same = |found: usize| {
            !matches!(file.anchor, Anchor::Given(_)) || self.files[found].range == file.range
        };
        if matches.iter().any(|found| {
            in_recording(found.file) && is_same(found.file) && matches!(found.kind, Kind::Last(_))
        }) {
            self.notes.push(format!(
                "{pair} hold some of the same spans; they are kept apart"
            ));
            return None;
        }
        if !matches!(file.anchor, Anchor::Given(_)) {
            self.notes
                .push(format!("{pair} are taken for segments of one recording"));
        }
        Some(earlier.recording)
    }
}

/// Whether the event may be written long after its own time, together with its other end.
pub fn ends_later(event: &Event<'_>) -> bool {
    matches!(event.phase, b'B' | b'b' | b's' | b'f')
}
