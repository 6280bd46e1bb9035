//! Reads several files as one trace, on one clock.
//!
//! A first reading (`overview`) groups the files into recordings: a recording is one file, or
//! all the segments and dumps of one process. [`Joined::replay`] reads them again, leaves out `repeats`, shifts
//! their times, and replaces the pids and the `ids` that two recordings both use.

mod ids;
mod overview;
mod repeats;

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::iter::zip;
use std::path::PathBuf;

use anyhow::{Context, Result};
use foldhash::HashMap;
use foldhash::quality::FixedState;
use ringtrace_writer::chrome::CLOCK;
use ringtrace_writer::{Object, Value};

use self::ids::Ids;
use self::overview::{Anchor, Overview};
use self::repeats::Repeats;
use crate::read::{Event, Id, Input, pack, segment};
use crate::spans::Key;
use crate::terminal::say;
use crate::write::Members;

/// The files, and how each one's events change.
pub struct Joined {
    inputs: Vec<Input>,
    overview: Overview,
    /// The Unix time of the common `ts` 0, if any file has an anchor.
    origin: Option<i64>,
    recordings: Vec<Collisions>,
}

/// The pids and ids of a recording that collide with those of earlier ones.
struct Collisions {
    new_pids: HashMap<Key, i64>,
    ids: Ids,
}

impl Joined {
    /// Reads the files once, and says what is wrong with them and what will change.
    pub fn plan(paths: &[PathBuf]) -> Result<Self> {
        Self::of(Input::all(paths, Input::repeatable)?)
    }

    /// The same for a report, which needs only the fields of [`Event`]. Several files are parsed on all cores.
    pub fn plan_report(paths: &[PathBuf]) -> Result<Self> {
        if paths.len() == 1 {
            return Self::plan(paths);
        }
        let mut inputs = Input::all(paths, |path| Ok(Input::once(path)))?;
        pack(&mut inputs)?;
        Self::of(inputs)
    }

    fn of(mut inputs: Vec<Input>) -> Result<Self> {
        let mut overview = Overview::of(&inputs)?;
        if put_segments_in_order(&mut inputs, &overview) {
            overview = Overview::of(&inputs)?;
        }
        for (input, file) in inputs.iter().zip(&overview.files) {
            file.flaws.say(&input.name);
        }
        overview.notes.iter().for_each(|note| say(note));
        let (origin, recordings) = (origin(&inputs, &overview), keep_apart(&inputs, &overview));
        Ok(Self {
            inputs,
            overview,
            origin,
            recordings,
        })
    }

    /// The keys beside the files' events.
    pub fn take_members(&mut self) -> Members {
        std::mem::take(&mut self.overview.members)
    }

    /// The file that is replayed in this place, and what is added to its times.
    pub fn file(&self, index: usize) -> (&Input, i64) {
        let shift = match (self.overview.files[index].anchor, self.origin) {
            (Anchor::Given(time), Some(origin)) => time.saturating_sub(origin),
            (Anchor::Epoch, Some(origin)) => origin.saturating_neg(),
            _ => 0,
        };
        (&self.inputs[index], shift)
    }

    /// The last time in the earlier files of this one's recording.
    pub fn earlier_until(&self, index: usize) -> Option<i64> {
        let files = &self.overview.files;
        let earlier = files[..index]
            .iter()
            .filter(|it| it.recording == files[index].recording);
        let last = earlier.filter_map(|it| Some(it.range?.1)).max()?;
        last.checked_add(self.file(index).1)
    }

    /// Shows `each` the events of one file after another, and `None` at the end of each file.
    pub fn replay(&self, mut each: impl FnMut(Option<&Event<'_>>) -> Result<()>) -> Result<()> {
        // Each segment repeats its metadata: the hash of the last `args`, by recording, thread and name.
        let mut metadata = HashMap::default();
        let (mut has_clock, mut repeats) = (false, Repeats::default());
        for (index, (input, file)) in self.inputs.iter().zip(&self.overview.files).enumerate() {
            let recording = &self.recordings[file.recording];
            for (old, new) in &recording.new_pids {
                if let (Key::Label(name), true) = (old, file.pids.contains(old)) {
                    let pid = Id::Number(*new);
                    emit_metadata("process_name", (pid, pid), "name", name, &mut each)?;
                }
            }
            let (_, shift) = self.file(index);
            repeats.begin_file(&self.overview.files, index);
            let mut position = 0;
            input.read("reading", &mut |event: &Event<'_>| {
                position += 1;
                if file.repeated.contains(&position) || repeats.is_repeat(event) {
                    return Ok(());
                }
                let mut event = *event;
                if !recording.new_pids.is_empty()
                    && let Some(pid) = recording.new_pids.get(&event.thread().0.into())
                {
                    // A missing `tid` stands for the old pid, which other events may give as theirs.
                    if let (Id::Absent, old @ Id::Number(_)) = (event.tid, event.thread().1) {
                        event.tid = old;
                    }
                    event.pid = Id::Number(*pid);
                }
                if event.phase != b'M' || event.dump_time().is_some() {
                    let shifted = event.ts.map(|ts| ts.checked_add(shift).context(TOO_FAR));
                    event.ts = shifted.transpose()?;
                    event.new_id = recording.ids.replacement(&event, file.recording);
                    return each(Some(&event));
                }
                let (pid, tid) = event.thread();
                let about = (
                    file.recording,
                    Key::from(pid),
                    Key::from(tid),
                    event.name.text().into_owned(),
                );
                let args = FixedState::default().hash_one(event.args.text());
                if metadata
                    .insert(about, (args, index))
                    .is_some_and(|(a, i)| a == args && i != index)
                {
                    return Ok(());
                }
                has_clock |= event.anchor().is_some();
                match self.origin.filter(|_| event.anchor().is_some()) {
                    Some(origin) => {
                        emit_metadata(CLOCK, (pid, tid), "unix_ns", &origin.to_string(), &mut each)
                    }
                    None => each(Some(&event)),
                }
            })?;
            if let (Some(origin), false) = (self.origin, has_clock || index + 1 < self.inputs.len())
                && let Some(Key::Number(pid)) = self.overview.files[0].pids.last()
            {
                let pid = Id::Number(*pid);
                emit_metadata(CLOCK, (pid, pid), "unix_ns", &origin.to_string(), &mut each)?;
            }
            each(None)?;
        }
        Ok(())
    }
}

const TOO_FAR: &str = "the files' wall-clock anchors are too far apart for one timeline";

/// Calls `each` with a metadata event that has one argument.
fn emit_metadata(
    name: &str,
    thread: (Id<'_>, Id<'_>),
    key: &'static str,
    value: &str,
    each: impl FnOnce(Option<&Event<'_>>) -> Result<()>,
) -> Result<()> {
    let args = Value::Map(Object(vec![(key.into(), value.into())]));
    let keys = Value::Map(Object(vec![("args".into(), args)]));
    each(Some(&Event::metadata(name, thread, &keys)))
}

/// Sorts each recording's segments by their numbers, or else by their last times, among the positions
/// that they have. Returns whether any moved.
fn put_segments_in_order(inputs: &mut [Input], overview: &Overview) -> bool {
    let mut moved = false;
    for recording in 0..overview.ids.len() {
        let positions: Vec<_> = (0..inputs.len())
            .filter(|&at| overview.files[at].recording == recording)
            .collect();
        let series = segment(&inputs[positions[0]].path).map(|(stem, _)| stem);
        let is_anchored = matches!(overview.files[positions[0]].anchor, Anchor::Given(_));
        // The numbers of two series of dumps say nothing of their order.
        let number = |at: usize| {
            let (stem, number) = segment(&inputs[at].path)?;
            (Some(stem) == series || !is_anchored).then_some(number)
        };
        let mut order = positions.clone();
        if order.iter().all(|&at| number(at).is_some()) {
            order.sort_by_key(|&at| number(at));
        } else if is_anchored {
            order.sort_by_key(|&at| overview.files[at].range.map(|(_, last)| last));
        }
        moved |= order != positions;
        let blank = || Input::once("".as_ref());
        let sorted: Vec<_> = order
            .iter()
            .map(|&at| std::mem::replace(&mut inputs[at], blank()))
            .collect();
        zip(positions, sorted).for_each(|(at, input)| inputs[at] = input);
    }
    moved
}

/// The earliest anchor, so that no time turns negative. Names the files that cannot be aligned.
fn origin(inputs: &[Input], overview: &Overview) -> Option<i64> {
    for (input, file) in inputs.iter().zip(&overview.files) {
        if file.anchor == Anchor::Unknown && overview.ids.len() > 1 {
            say(&format!(
                "{}: no wall-clock anchor, so its times are left as they are",
                input.name
            ));
        }
    }
    let starts = overview.files.iter().filter_map(|file| match file.anchor {
        Anchor::Given(time) => Some(time),
        Anchor::Epoch => file.range.map(|(first, _)| first),
        Anchor::Unknown => None,
    });
    starts.min().filter(|_| {
        overview
            .files
            .iter()
            .any(|file| matches!(file.anchor, Anchor::Given(_)))
    })
}

/// Gives the next number that is no pid or tid to each pid that an earlier recording has, and finds the ids that collide.
fn keep_apart(inputs: &[Input], overview: &Overview) -> Vec<Collisions> {
    let mut in_use: BTreeSet<Key> = overview
        .files
        .iter()
        .flat_map(|file| file.pids.clone())
        .collect();
    // Perfetto takes a `tid` of 0, and we a missing one, for the thread whose `tid` is the pid.
    in_use.extend(overview.tids.iter().copied().map(Key::Number));
    let mut owners = HashMap::default();
    let (mut recordings, mut earlier) = (Vec::new(), Ids::default());
    for ids in &overview.ids {
        recordings.push(Collisions {
            new_pids: HashMap::default(),
            ids: ids.shared_with(&earlier),
        });
        earlier.add_all(ids);
    }
    for (input, file) in inputs.iter().zip(&overview.files) {
        for pid in &file.pids {
            let new_pids = &mut recordings[file.recording].new_pids;
            if *owners.entry(pid).or_insert(file.recording) != file.recording
                && !new_pids.contains_key(pid)
            {
                let mut new = if let Key::Number(old @ 1..0x7fff_0000) = pid {
                    *old
                } else {
                    1
                };
                while !in_use.insert(Key::Number(new)) {
                    new += 1;
                }
                say(&format!(
                    "{}: pid {pid} is taken, and becomes {new}",
                    input.name
                ));
                new_pids.insert(pid.clone(), new);
            }
        }
    }
    recordings
}
