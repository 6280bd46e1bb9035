//! Divides the time that a span does not spend in its children into its own and unknown.
//!
//! That time is unknown where the trace may lack children:
//!
//! - In a gap, which the files do not cover.
//! - In a hole, where events were dropped. A dropped span may have lasted long after the hole, so that goes on until
//!   the innermost span around the hole ends.
//! - As far as a minimum duration left spans out. Earlier releases did not add those up, and all may be theirs.

use foldhash::{HashMap, HashSet};
use ringtrace_writer::chrome::{FILTER, HAS_SUMS};
use serde::{Deserialize, Serialize};

use crate::{Id, TraceEvent};

/// A span's time outside its children, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Time {
    pub own: u64,
    /// It may belong to children that were dropped or filtered out.
    pub missing: u64,
    /// The files do not cover it.
    pub uncovered: u64,
}

impl Time {
    pub fn unknown(&self) -> u64 {
        self.missing.saturating_add(self.uncovered)
    }

    #[inline]
    pub fn add(&mut self, other: Self) {
        self.own = self.own.saturating_add(other.own);
        self.missing = self.missing.saturating_add(other.missing);
        self.uncovered = self.uncovered.saturating_add(other.uncovered);
    }
}

/// How far a span's time has been divided. It carries a span from one file to the next.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    /// The end of its last child that has ended.
    pub(super) until: Option<i64>,
    /// The start of a child that is open, and the time until which that was seen. A later file may lack it.
    pub(super) open_child: Option<(i64, i64)>,
    time: Time,
    has_hole: bool,
    /// Of the time that has been booked as its own, this much was in children that the walk does not see.
    pub in_other_children: u64,
}

impl Account {
    /// Books the time from `start` to `end`, in which the span has no child.
    #[inline(always)]
    pub(super) fn book(&mut self, mut start: i64, end: i64, unseen: &Unseen<'_>) {
        if let Some((child, seen_until)) = self.open_child.take_if(|(child, _)| *child <= end)
            && child < end
        {
            start = start.max(seen_until);
            self.until = self.until.max(Some(seen_until));
        }
        if start < end {
            let later = &unseen.gaps[unseen.gaps.partition_point(|gap| gap.1 <= start)..];
            let gaps = later.iter().take_while(|gap| gap.0 < end);
            let uncovered: u64 = gaps
                .map(|gap| gap.1.min(end).abs_diff(gap.0.max(start)))
                .sum();
            self.has_hole |= Some(start) <= unseen.hole_until;
            let covered = match self.has_hole || unseen.lacks_sums {
                true => &mut self.time.missing,
                false => &mut self.time.own,
            };
            *covered += end.abs_diff(start) - uncovered;
            self.time.uncovered += uncovered;
        }
    }

    /// `filtered` is the time in the children that a minimum duration left out.
    #[inline(always)]
    pub(super) fn close(self, filtered: u64) -> Time {
        let Time {
            own,
            missing,
            uncovered,
        } = self.time;
        let excess = self.in_other_children.saturating_sub(own);
        let own = own.saturating_sub(self.in_other_children);
        let filtered = filtered.min(own);
        let (own, missing) = (own - filtered, missing.saturating_sub(excess) + filtered);
        Time {
            own,
            missing,
            uncovered,
        }
    }
}

/// What the trace lacks of the track that the walk is on.
#[derive(Default)]
pub(super) struct Unseen<'a> {
    /// In order, and apart.
    gaps: &'a [(i64, i64)],
    lacks_sums: bool,
    /// The end of the latest hole.
    pub hole_until: Option<i64>,
}

/// What a trace says that it lacks, by process.
#[derive(Default)]
pub(super) struct Omissions {
    gaps: HashMap<Id, Vec<(i64, i64)>>,
    lack_sums: HashSet<Id>,
}

impl Omissions {
    /// Takes any event that has no time. The gap at a file's start is its [`Window`](super::Window)'s business.
    pub fn note(&mut self, event: &TraceEvent<'_>) {
        if let Some(gap) = event.gap().filter(|gap| gap.0 > i64::MIN) {
            self.add_gaps(event.process(), &[gap]);
        } else if event.is_metadata(FILTER)
            && event.args.get("min_duration_ns").count() > Some(0)
            && !event.args.get(HAS_SUMS).is_given()
        {
            self.lack_sums.insert(event.process());
        }
    }

    pub fn add_gaps(&mut self, process: Id, more: &[(i64, i64)]) {
        let gaps = self.gaps.entry(process).or_default();
        gaps.extend(more);
        gaps.sort();
        gaps.dedup_by(|later, earlier| {
            (later.0 <= earlier.1)
                .then(|| earlier.1 = earlier.1.max(later.1))
                .is_some()
        });
    }

    pub fn of(&self, process: &Id) -> Unseen<'_> {
        Unseen {
            gaps: self.gaps.get(process).map_or(&[], Vec::as_slice),
            lacks_sums: self.lack_sums.contains(process),
            hole_until: None,
        }
    }
}
