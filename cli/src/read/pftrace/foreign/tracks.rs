//! The tracks that a trace describes, and the threads and processes that they belong to.

use std::collections::BTreeMap;

use ringtrace_writer::pftrace::schema::{counter, owner, track};

use crate::read::pftrace::wire::{self, Malformed, WireField, value};

/// A circle of parents is cut here.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy)]
pub struct Counter {
    /// The SDK's own measure of a thread's time or instructions, which comes with every event.
    pub is_built_in: bool,
    pub is_incremental: bool,
    pub unit: i64,
}

#[derive(Default)]
pub struct Track {
    pub name: Option<String>,
    parent: Option<u64>,
    pid: Option<i64>,
    pub tid: Option<i64>,
    pub counter: Option<Counter>,
}

#[derive(Default)]
pub struct Tracks {
    all: BTreeMap<u64, Track>,
    /// By `pid`, and by `tid` too for a thread.
    pub names: BTreeMap<(i64, Option<i64>), String>,
}

fn text(field: Option<WireField<'_>>) -> Option<String> {
    field
        .map(|field| field.text().into_owned())
        .filter(|text| !text.is_empty())
}

impl Tracks {
    /// Takes a `TrackDescriptor`. A later one for the same track adds to the earlier.
    pub fn describe(&mut self, message: &[u8]) -> Result<(), Malformed> {
        use track::{COUNTER, NAME, PARENT, PROCESS, STATIC_NAME, THREAD, UUID};
        let [uuid, name, static_name, parent, process, thread, counter] = wire::pick(
            message,
            [UUID, NAME, STATIC_NAME, PARENT, PROCESS, THREAD, COUNTER],
        )?;
        let name = text(name.or(static_name));
        let pid = process
            .map(|process| self.process(process.bytes))
            .transpose()?;
        let thread = thread.map(|thread| self.thread(thread.bytes)).transpose()?;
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
            track.counter = Some(Counter {
                is_built_in: built_in != 0,
                is_incremental: steps != 0,
                unit: unit.max(1).cast_signed(),
            });
        }
        Ok(())
    }

    /// Takes a `ProcessDescriptor`, and returns its `pid`.
    pub fn process(&mut self, message: &[u8]) -> Result<i64, Malformed> {
        let [pid, name] = wire::pick(message, [owner::PID, owner::PROCESS_NAME])?;
        let pid = value(pid).unwrap_or(0).cast_signed();
        self.names
            .extend(text(name).map(|name| ((pid, None), name)));
        Ok(pid)
    }

    /// Takes a `ThreadDescriptor`, and returns its `pid` and `tid`.
    pub fn thread(&mut self, message: &[u8]) -> Result<[i64; 2], Malformed> {
        let [pid, tid, name] = wire::pick(message, [owner::PID, owner::TID, owner::THREAD_NAME])?;
        let [pid, tid] = [pid, tid].map(|id| value(id).unwrap_or(0).cast_signed());
        self.names
            .extend(text(name).map(|name| ((pid, Some(tid)), name)));
        Ok([pid, tid])
    }

    pub fn get(&self, uuid: u64) -> Option<&Track> {
        self.all.get(&uuid)
    }

    /// The `pid` and the `tid` of the nearest track at or above this one that has a process.
    pub fn owner(&self, uuid: u64) -> Option<(i64, Option<i64>)> {
        let mut upwards =
            std::iter::successors(self.get(uuid), |track| self.get(track.parent?)).take(MAX_DEPTH);
        upwards.find_map(|track| Some((track.pid?, track.tid)))
    }
}
