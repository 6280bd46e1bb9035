//! Reads several files as one trace, on one clock.
//!
//! A first reading (`survey`) groups the files into recordings: a recording is one file, or all the segments and
//! dumps of one process. [`Joined::replay`] reads them again. It leaves out `repeats`, shifts their times, replaces the
//! pids and the `ids` that two recordings both use, and states the gaps between a recording's files.

mod ids;
mod repeats;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use foldhash::HashMap;
use foldhash::quality::FixedState;
use ringtrace_writer::Value;
use ringtrace_writer::chrome::CLOCK;
use ringtrace_writer::heap::SNAPSHOT;
use ringtrace_writer::link::SEEN_FOR;

use self::ids::Collisions;
use self::repeats::Repeats;
use self::survey::Surveyed;
use crate::console::say;
use crate::spans::Coverage;
use crate::{Field, Id, Input, Members, Phase, TraceEvent};

/// The files, and how each one's events change.
pub struct Joined {
    recordings: Vec<Recording>,
    /// The Unix time of the common `ts` 0, if any file has an anchor.
    origin: Option<i64>,
    collisions: Collisions,
    /// The keys beside the files' events.
    pub members: Members,
}

#[derive(Default)]
struct Recording {
    /// In the order of their times.
    files: Vec<Surveyed>,
    /// What is added to its times.
    shift: i64,
    /// For those that an earlier recording has.
    new_pids: BTreeMap<Id, i64>,
}

impl Joined {
    /// Reads the files once, and says what is wrong with them and what will change.
    pub fn plan(paths: &[PathBuf]) -> Result<Self> {
        let (ids, mut members) = (Mutex::default(), Members::default());
        let (mut recordings, mut recording_of_file) = (Vec::<Recording>::new(), Vec::new());
        for mut file in Surveyed::all(Input::repeatable(paths)?, &ids)? {
            file.flaws.say(&file.input.name);
            members.append(std::mem::take(&mut file.members));
            let known = recordings
                .iter()
                .rposition(|it| file.belongs_with(&it.files));
            let at = known.unwrap_or(recordings.len());
            recordings.resize_with(recordings.len().max(at + 1), Recording::default);
            recordings[at].files.push(file);
            recording_of_file.push(at);
        }
        recordings.iter_mut().for_each(Recording::sort);
        let origin = align(&mut recordings);
        keep_pids_apart(&mut recordings);
        let ids = ids.into_inner().unwrap_or_else(PoisonError::into_inner);
        let collisions = Collisions::new(ids, &recording_of_file)?;
        Ok(Self {
            recordings,
            origin,
            collisions,
            members,
        })
    }

    /// Shows `each` the events, each with its file and what has been added to its time.
    pub fn replay(
        &self,
        mut each: impl FnMut(&TraceEvent<'_>, &Input, i64) -> Result<()>,
    ) -> Result<()> {
        let ends = self.recordings.iter().flat_map(|it| {
            it.files
                .iter()
                .map(|file| file.window.last().saturating_add(it.shift))
        });
        let (last, mut has_clock) = (ends.max().unwrap_or(0), false);
        let clock = self
            .origin
            .map(|it| Value::of("unix_ns", &*it.to_string()).pack());
        for (index, recording) in self.recordings.iter().enumerate() {
            let (shift, first) = (recording.shift, &recording.files[0].input);
            for (old, new) in &recording.new_pids {
                if let Id::Label(name) = old {
                    let args = Value::of("name", &**name).pack();
                    each(
                        &TraceEvent::metadata(
                            "process_name",
                            [Field::Int(*new); 2],
                            Field::Packed(&args),
                        ),
                        first,
                        shift,
                    )?;
                }
            }
            recording.replay(last.saturating_sub(shift), &mut |event, input| {
                let mut event = *event;
                if !recording.new_pids.is_empty()
                    && let Some(pid) = recording.new_pids.get(&event.process())
                {
                    // A missing `tid` stands for the old pid, which other events may give as theirs.
                    if let [_, tid @ Field::Int(_)] = event.thread() {
                        event.tid = tid;
                    }
                    event.pid = Field::Int(*pid);
                }
                if has_time(&event) {
                    event.ts = event
                        .ts
                        .map(|ts| ts.checked_add(shift).context(TOO_FAR))
                        .transpose()?;
                } else if let (Some(clock), Some(_)) = (&clock, event.anchor()) {
                    (event.args, has_clock) = (Field::Packed(clock), true);
                }
                self.collisions
                    .replace(&event, index, |event| each(event, input, shift))
            })?;
        }
        let first = &self.recordings[0].files[0];
        match (clock.filter(|_| !has_clock), first.pids.last()) {
            (Some(clock), Some(Id::Number(pid))) => each(
                &TraceEvent::metadata(CLOCK, [Field::Int(*pid); 2], Field::Packed(&clock)),
                &first.input,
                0,
            ),
            _ => Ok(()),
        }
    }
}

const TOO_FAR: &str = "the files' wall-clock anchors are too far apart for one timeline";

fn has_time(event: &TraceEvent<'_>) -> bool {
    event.phase != Phase::Metadata
        || event.end_time().is_some()
        || event.gap().is_some()
        || event.is_named(SNAPSHOT)
}

/// What a span that is open in one file has in the next: its start, whether it is async, and its thread.
fn span_key(event: &TraceEvent<'_>) -> (Option<i64>, bool, [Id; 2]) {
    (
        event.ts,
        event.phase.is_async(),
        event.thread().map(Id::from),
    )
}

impl Recording {
    /// By their numbers if the files are one series, and else by their last times.
    fn sort(&mut self) {
        let (first, is_anchored) = (
            self.files[0].segment().map(|it| it.0.to_owned()),
            self.files[0].has_own_anchor(),
        );
        let number = |file: &Surveyed| {
            file.segment()
                .filter(|it| Some(it.0) == first.as_deref() || !is_anchored)
                .map(|it| it.1)
        };
        if self.files.iter().all(|file| number(file).is_some()) {
            self.files.sort_by_key(number);
        } else if is_anchored {
            self.files.sort_by_key(|file| file.window.last());
        }
    }

    /// Shows `each` every event once, in the recording's own time. `last` is that of the whole trace.
    fn replay(
        &self,
        last: i64,
        each: &mut impl FnMut(&TraceEvent<'_>, &Input) -> Result<()>,
    ) -> Result<()> {
        let (mut repeats, mut coverage) = (Repeats::default(), Coverage::default());
        // Each segment repeats its metadata: the hash of the last `args` and its file, by thread and name.
        let mut metadata = HashMap::default();
        // The open spans of earlier files wait here, packed, until a later file has them or none is left.
        let mut waiting = BTreeMap::<_, Vec<(usize, Vec<u8>)>>::new();
        for (index, file) in self.files.iter().enumerate() {
            let before = index.checked_sub(1).and_then(|it| self.files[it].segment());
            let is_next =
                before.is_some_and(|(series, number)| file.segment() == Some((series, number + 1)));
            coverage.add(
                &file.window,
                &file.input.path,
                is_next && !file.window.is_dump,
            );
            repeats.begin_file(&self.files, index);
            let (mut position, seen_until) = (0, coverage.last.filter(|it| *it < last));
            file.input.read("reading", &mut |event: &TraceEvent<'_>| {
                position += 1;
                if event.phase.is_begin()
                    && event.ts <= repeats.earlier_until
                    && let Some(same) = waiting.get_mut(&span_key(event))
                {
                    same.retain(|it| it.0 == index);
                }
                if file.open.contains_key(&position) {
                    let mut keep = |event: &TraceEvent<'_>| match index + 1 < self.files.len() {
                        true => {
                            let mut packed = Vec::new();
                            event.pack(&mut packed);
                            waiting
                                .entry(span_key(event))
                                .or_default()
                                .push((index, packed));
                            Ok(())
                        }
                        false => each(event, &file.input),
                    };
                    return match seen_until
                        .zip(event.ts)
                        .filter(|_| event.link().seen_for.is_none())
                    {
                        Some((until, ts)) => {
                            event.with_argument(SEEN_FOR, until.abs_diff(ts), keep)
                        }
                        None => keep(event),
                    };
                }
                let is_repeat = match event.gap() {
                    Some((start, _)) => start == i64::MIN,
                    None if has_time(event) => repeats.is_repeat(event),
                    None => {
                        let about = (event.thread().map(Id::from), event.name.text().into_owned());
                        let args = FixedState::default().hash_one(event.args.text());
                        (metadata.insert(about, (args, index)))
                            .is_some_and(|it| it.0 == args && it.1 != index)
                    }
                };
                if is_repeat {
                    Ok(())
                } else {
                    each(event, &file.input)
                }
            })?;
            waiting.retain(|_, spans| !spans.is_empty());
        }
        for (index, event) in waiting.into_values().flatten() {
            each(
                &TraceEvent::unpack(&mut &event[..]),
                &self.files[index].input,
            )?;
        }
        self.state_gaps(coverage.gaps, each)
    }

    fn state_gaps(
        &self,
        mut gaps: Vec<(i64, i64)>,
        each: &mut impl FnMut(&TraceEvent<'_>, &Input) -> Result<()>,
    ) -> Result<()> {
        let first = self
            .files
            .iter()
            .filter_map(|it| it.window.range)
            .min()
            .map_or(0, |it| it.0);
        // Without any statement, a dump is taken for one of an earlier release.
        gaps.extend(
            (gaps.is_empty() && self.files.iter().any(|it| it.window.is_dump))
                .then_some((first, first)),
        );
        for pid in BTreeSet::from_iter(self.files.iter().flat_map(|it| &it.pids)) {
            for (start, end) in &gaps {
                TraceEvent::of_gap(pid.as_field(), (first.max(*start), *end), |gap| {
                    each(gap, &self.files[0].input)
                })?;
            }
        }
        Ok(())
    }
}

/// Sets the shifts, and returns the common origin. That is the earliest anchor, so that no time turns negative.
fn align(recordings: &mut [Recording]) -> Option<i64> {
    let files = || recordings.iter().flat_map(|it| &it.files);
    for file in files().filter(|it| it.anchor.is_none() && recordings.len() > 1) {
        say(&format!(
            "{}: no wall-clock anchor, so its times are left as they are",
            file.input.name
        ));
    }
    let starts = files().filter_map(|it| {
        if it.has_own_anchor() {
            it.anchor
        } else {
            it.anchor.and(it.window.range).map(|it| it.0)
        }
    });
    let origin = starts
        .min()
        .filter(|_| files().any(Surveyed::has_own_anchor))?;
    for recording in recordings {
        recording.shift = recording.files[0]
            .anchor
            .map_or(0, |it| it.saturating_sub(origin));
    }
    Some(origin)
}

/// Gives the next number that is no pid or tid to each pid that an earlier recording has.
fn keep_pids_apart(recordings: &mut [Recording]) {
    // Perfetto takes a `tid` of 0, and we a missing one, for the thread whose `tid` is the pid.
    let files = recordings.iter().flat_map(|it| &it.files);
    let mut in_use = BTreeSet::from_iter(files.flat_map(|it| it.pids.union(&it.tids).cloned()));
    let mut owners = HashMap::default();
    for (
        index,
        Recording {
            files, new_pids, ..
        },
    ) in recordings.iter_mut().enumerate()
    {
        for (file, pid) in files
            .iter()
            .flat_map(|it| it.pids.iter().map(move |pid| (it, pid)))
        {
            if *owners.entry(pid).or_insert(index) != index && !new_pids.contains_key(pid) {
                let first = if let Id::Number(old @ 1..0x7fff_0000) = pid {
                    *old
                } else {
                    1
                };
                let new = (first..)
                    .find(|it| in_use.insert(Id::Number(*it)))
                    .unwrap_or(first);
                say(&format!(
                    "{}: pid {pid} is taken, and becomes {new}",
                    file.input.name
                ));
                new_pids.insert(pid.clone(), new);
            }
        }
    }
}
