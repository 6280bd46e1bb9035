//! What [`drain`](crate::drain) hands over.

use std::borrow::Cow;
use std::fmt::{self, Write};

pub use ringtrace_writer::RecordKind;

/// The records that were taken out of the rings at one time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// The threads that had records or drops, in the order of their tracks.
    pub threads: Vec<ThreadTrace>,
    /// Threads that were refused a track since the last drain; see [`MAX_TRACKS`](crate::MAX_TRACKS).
    pub refused_tracks: u64,
}

/// One thread's records in a [`Snapshot`].
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadTrace {
    /// Its track.
    pub track: ThreadTrack,
    /// Its name, if it has one.
    pub name: Option<String>,
    /// Oldest first. A span's begin and end may come in different snapshots.
    pub records: Vec<Record>,
    /// Its events that were refused since the last drain.
    pub dropped: u64,
}

/// One begin, end or sample, without its arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// An end has its begin's.
    pub name: Cow<'static, str>,
    /// What it is.
    pub kind: RecordKind,
    /// The admitted spans that are open around it. A begin and its end have the same.
    pub depth: u32,
    /// Its time, on the clock of [`clock_nanos`](crate::clock_nanos).
    pub nanos: u64,
}

/// A thread's number in the trace, its `tid`. Numbers start at 1 and are never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadTrack(u32);

impl ThreadTrack {
    /// The track with this number.
    pub const fn new(number: u32) -> Self {
        Self(number)
    }

    /// Its number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for ThreadTrack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("thread {}", self.0))
    }
}

impl Snapshot {
    /// The records of all threads.
    pub fn record_count(&self) -> usize {
        self.threads.iter().map(|thread| thread.records.len()).sum()
    }

    /// The refused events of all threads.
    pub fn dropped(&self) -> u64 {
        self.threads
            .iter()
            .map(|thread| thread.dropped)
            .fold(0, u64::saturating_add)
    }

    /// True if nothing was recorded, dropped or refused.
    pub fn is_empty(&self) -> bool {
        self.record_count() == 0 && self.dropped() == 0 && self.refused_tracks == 0
    }

    /// A text table with a row for each thread: its records and its drops.
    pub fn report(&self) -> String {
        let mut table = format!(
            "{:<14} {:>10} {:>10}  name\n",
            "track", "records", "dropped"
        );
        for ThreadTrace {
            track,
            name,
            records,
            dropped,
        } in &self.threads
        {
            let printable = |c: char| {
                if c.is_control() {
                    c.escape_default().to_string()
                } else {
                    c.to_string()
                }
            };
            let name: String = name
                .iter()
                .flat_map(|name| name.chars())
                .map(printable)
                .collect();
            let _ = writeln!(
                table,
                "{}",
                format!("{track:<14} {:>10} {dropped:>10}  {name}", records.len()).trim_end()
            );
        }
        if self.refused_tracks > 0 {
            let _ = writeln!(table, "threads refused a track: {}", self.refused_tracks);
        }
        table
    }
}
