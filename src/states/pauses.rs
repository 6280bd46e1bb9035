//! Notices that the whole process stood still: it was stopped, frozen or held by a debugger, or so was its
//! virtual machine. The sign is that the writer lost time in which it neither ran, nor waited for a CPU,
//! nor wrote.

use std::time::Duration;

use ringtrace_core::clock;
use ringtrace_writer::chrome::state::PAUSED;

use super::timeline::Timeline;
use super::usage;
use crate::profile::model::nanos;

/// A shorter delay is no pause.
const SHORTEST: u64 = 50_000_000;

#[derive(Default)]
pub(super) struct Pauses {
    /// From the first pause on.
    pub timeline: Option<Timeline>,
    /// When the latest pass began, and when the latest pause ended.
    pass_began: u64,
    last_ended: u64,
    /// What [`accounted`] was at the begin of the pass.
    accounted: u64,
}

/// How long the writer has run or waited for a CPU.
fn accounted() -> u64 {
    usage::cpu_nanos(0).unwrap_or(0) + usage::ready_nanos(0).unwrap_or(0)
}

impl Pauses {
    pub fn begin_pass(&mut self) {
        (self.pass_began, self.accounted) = (clock::clock_nanos(), accounted());
    }

    /// The writer has just spent this long with nothing to wait for.
    pub fn note_delay(&mut self, delay: Duration) {
        if nanos(delay) < SHORTEST {
            return;
        }
        let (now, explained) = (
            clock::clock_nanos(),
            accounted().saturating_sub(self.accounted),
        );
        if nanos(delay).saturating_sub(explained) >= SHORTEST {
            let start = now.saturating_sub(nanos(delay)).max(self.last_ended);
            // It began at some time after the pass did.
            let resolution = start.saturating_sub(self.pass_began).max(explained).max(1);
            let timeline = self.timeline.get_or_insert_with(|| Timeline::new(0));
            timeline.enter(PAUSED, start, resolution);
            self.last_ended = timeline.end(now.saturating_sub(explained));
        }
    }
}
