//! The tracks that a trace describes, and the threads and processes that they belong to.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ringtrace_writer::pftrace::schema::{counter, owner, track};
use ringtrace_writer::{Value, chrome};

use super::wire::{self, Malformed, WireField, value};
use crate::{Field, TraceEvent, Visitor};

/// A circle of parents is cut here.
const MAX_DEPTH: usize = 64;

#[derive(Default)]
pub struct Track {
    pub name: Option<Box<str>>,
    parent: Option<u64>,
    pid: Option<i64>,
    pub tid: Option<i64>,
    /// Where those two are stand-ins: a JSON object with the real ones.
    pub real_ids: Option<Box<[u8]>>,
    /// It is the SDK's own counter of a thread's time or instructions, which comes with every event.
    pub is_built_in: bool,
    /// A counter's samples are steps.
    pub is_incremental: bool,
    pub unit: i64,
}

#[derive(Default)]
pub struct Tracks {
    pub are_ours: bool,
    all: HashMap<u64, Box<Track>>,
    /// By `pid`, and by `tid` too for a thread. Our own traces have these as events.
    names: BTreeMap<(i64, Option<i64>), Box<str>>,
}

fn text(field: Option<WireField<'_>>) -> Option<Box<str>> {
    field
        .filter(|it| !it.bytes.is_empty())
        .map(|it| it.text().into())
}

impl Tracks {
    /// Takes a `TrackDescriptor`. A later one for the same track adds to the earlier.
    pub fn describe(&mut self, message: &[u8]) -> Result<&mut Track, Malformed> {
        use track::{COUNTER, NAME, PARENT, PROCESS, STATIC_NAME, THREAD, UUID};
        let wanted = [UUID, NAME, STATIC_NAME, PARENT, PROCESS, THREAD, COUNTER];
        let [uuid, name, static_name, parent, process, thread, counter] =
            wire::pick(message, wanted)?;
        let name = text(name.or(static_name));
        let pid = process.map(|it| self.process(it.bytes)).transpose()?;
        let thread = thread.map(|it| self.thread(it.bytes)).transpose()?;
        let (pid, tid) = thread.map_or((pid, None), |[pid, tid]| (Some(pid), Some(tid)));
        if let (Some(pid), Some(name)) = (pid, &name) {
            self.names.entry((pid, tid)).or_insert_with(|| name.clone());
        }
        let track = self.all.entry(value(uuid).unwrap_or(0)).or_default();
        track.name = name.or(track.name.take());
        (track.pid, track.tid) = (pid.or(track.pid), tid.or(track.tid));
        track.parent = value(parent).or(track.parent);
        if let Some(field) = counter {
            let wanted = [counter::BUILT_IN, counter::IS_INCREMENTAL, counter::UNIT];
            let [built_in, steps, unit] =
                wire::pick(field.bytes, wanted)?.map(|it| value(it).unwrap_or(0));
            (track.is_built_in, track.is_incremental) = (built_in != 0, steps != 0);
            track.unit = unit.cast_signed();
        }
        Ok(track)
    }

    /// Takes a `ProcessDescriptor`, and returns its `pid`.
    pub fn process(&mut self, message: &[u8]) -> Result<i64, Malformed> {
        let [pid, name] = wire::pick(message, [owner::PID, owner::PROCESS_NAME])?;
        let pid = value(pid).unwrap_or(0).cast_signed();
        (self.names).extend(text(name).map(|name| ((pid, None), name)));
        Ok(pid)
    }

    /// Takes a `ThreadDescriptor`, and returns its `pid` and `tid`.
    pub fn thread(&mut self, message: &[u8]) -> Result<[i64; 2], Malformed> {
        let [pid, tid, name] = wire::pick(message, [owner::PID, owner::TID, owner::THREAD_NAME])?;
        let [pid, tid] = [pid, tid].map(|id| value(id).unwrap_or(0).cast_signed());
        let name = text(name.filter(|_| !self.are_ours));
        self.names.extend(name.map(|name| ((pid, Some(tid)), name)));
        Ok([pid, tid])
    }

    #[inline]
    pub fn get(&self, uuid: u64) -> Option<&Track> {
        self.all.get(&uuid).map(|track| &**track)
    }

    /// The nearest track at or above this one that has a process, with its `pid` and `tid`.
    #[inline(always)]
    pub fn owner(&self, uuid: u64) -> Option<(&Track, [i64; 2])> {
        let mut track = self.get(uuid)?;
        for _ in 0..MAX_DEPTH {
            match track.pid {
                Some(pid) => return Some((track, [pid, track.tid.unwrap_or(pid)])),
                None => track = self.get(track.parent?)?,
            }
        }
        None
    }

    /// Shows `out` the events for the names, and for the Unix time of `ts` 0.
    pub fn metadata(&self, anchor: Option<i64>, out: &mut impl Visitor) -> anyhow::Result<()> {
        let mut emit = |what, thread: [i64; 2], key, text: &str| {
            let args = Value::of(key, text).pack();
            out.event(&TraceEvent::metadata(
                what,
                thread.map(Field::Int),
                Field::Packed(&args),
            ))
        };
        for (&(pid, tid), name) in &self.names {
            let what = tid.map_or("process_name", |_| "thread_name");
            emit(what, [pid, tid.unwrap_or(pid)], "name", name)?;
        }
        let pid = self.names.keys().next().map_or(0, |(pid, _)| *pid);
        anchor.map_or(Ok(()), |it| {
            emit(chrome::CLOCK, [pid; 2], "unix_ns", &it.to_string())
        })
    }
}
