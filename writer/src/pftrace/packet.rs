//! The packets that describe tracks and clocks. None depends on an earlier one.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use super::schema::{PACKET, clock, owner, packet, private, track};
use super::wire;
use crate::json::spell;
use crate::{Buffer, Object, Value};

/// The sequence of the packets that need no state.
pub const STATELESS: u32 = 1;

/// A thread of a process.
#[derive(Clone, Debug)]
pub struct Owner {
    pub pid: u32,
    pub tid: u32,
    /// If those two are stand-ins: the real ones.
    pub real: Option<Box<[Value; 2]>>,
    /// Which of its tracks is meant; 0 is its own.
    pub lane: u32,
}

/// The same number for the same key, so that a track's id needs no state. Never 0.
pub fn hash(key: impl Hash) -> u64 {
    full_hash(key) >> 8 | 1
}

pub fn full_hash(key: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(key)
}

impl Owner {
    pub fn new(pid: u32, tid: u32) -> Self {
        Self {
            pid,
            tid,
            real: None,
            lane: 0,
        }
    }

    fn process_track(&self) -> u64 {
        hash((0, self.pid))
    }

    pub fn thread_track(&self) -> u64 {
        hash((1, self.pid, self.tid))
    }

    pub fn lane_track(&self) -> u64 {
        hash((3, self.pid, self.tid, self.lane))
    }

    pub fn counter_track(&self, name: &str, series: &str) -> u64 {
        hash((2, self.pid, name, series))
    }
}

/// A packet of the stateless sequence.
pub fn stateless(out: &mut Buffer, fill: impl FnOnce(&mut Buffer)) {
    wire::message(out, PACKET, |out| {
        wire::number(out, packet::SEQUENCE, STATELESS.into());
        fill(out);
    });
}

/// An event that only our own reader sees.
pub fn hidden(out: &mut Buffer, event: &Object) {
    stateless(out, |out| {
        wire::message(out, private::JSON, |out| spell::object(out, event))
    });
}

pub fn describe_process(out: &mut Buffer, process: &Owner, name: Option<&str>) {
    stateless(out, |out| {
        wire::message(out, packet::TRACK, |out| {
            wire::number(out, track::UUID, process.process_track());
            wire::message(out, track::PROCESS, |out| {
                wire::number(out, owner::PID, process.pid.into());
                if let Some(name) = name {
                    wire::bytes(out, owner::PROCESS_NAME, name);
                }
            });
        });
    });
}

pub fn describe_thread(out: &mut Buffer, thread: &Owner, name: Option<&str>) {
    // Perfetto takes a string id in JSON for a name.
    let label = |index: usize| thread.real.as_deref()?[index].as_str();
    if let Some(process) = label(0) {
        describe_process(out, thread, Some(process));
    }
    let name = name.or(label(1));
    stateless(out, |out| {
        if let Some([pid, tid]) = thread.real.as_deref() {
            let [pid, tid] = [pid, tid].map(spell::to_string);
            wire::bytes(out, private::IDS, format!(r#","pid":{pid},"tid":{tid}"#));
        }
        wire::message(out, packet::TRACK, |out| {
            wire::number(out, track::UUID, thread.thread_track());
            wire::message(out, track::THREAD, |out| {
                wire::number(out, owner::PID, thread.pid.into());
                wire::number(out, owner::TID, thread.tid.into());
                if let Some(name) = name {
                    wire::bytes(out, owner::THREAD_NAME, name);
                }
            });
        });
    });
}

/// A counter of the process, named as Perfetto names one from JSON.
pub fn describe_counter(out: &mut Buffer, process: &Owner, name: &str, series: &str) {
    describe_process(out, process, None);
    stateless(out, |out| {
        wire::message(out, packet::TRACK, |out| {
            wire::number(out, track::UUID, process.counter_track(name, series));
            wire::number(out, track::PARENT, process.process_track());
            wire::bytes(out, track::NAME, format!("{name} {series}"));
            wire::message(out, track::COUNTER, |_| {});
        });
    });
}

/// A further track of the thread, for spans that do not nest on its own.
pub fn describe_lane(out: &mut Buffer, thread: &Owner) {
    stateless(out, |out| {
        wire::message(out, packet::TRACK, |out| {
            wire::number(out, track::UUID, thread.lane_track());
            wire::number(out, track::PARENT, thread.thread_track());
            wire::bytes(out, track::NAME, "overlapping");
        });
    });
}

/// Starts a sequence's own clock `id` at the trace's `ts` 0, which is this Unix time if there is an `anchor`.
#[cold]
pub fn relate_clock(out: &mut Buffer, sequence: u32, id: u64, anchor: Option<u64>) {
    let base = anchor.map_or((clock::BOOTTIME, 0), |time| (clock::REALTIME, time));
    wire::message(out, PACKET, |out| {
        wire::number(out, packet::SEQUENCE, sequence.into());
        wire::message(out, packet::CLOCK_SNAPSHOT, |out| {
            for (id, reading) in [base, (id, 0)] {
                wire::message(out, clock::CLOCKS, |out| {
                    wire::number(out, clock::ID, id);
                    wire::number(out, clock::TIMESTAMP, reading);
                    if (clock::FIRST_OWN..clock::ABSOLUTE).contains(&id) {
                        wire::number(out, clock::IS_INCREMENTAL, 1);
                    }
                });
            }
            wire::number(out, clock::PRIMARY, base.0);
        });
    });
}
