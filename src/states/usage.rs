//! What the scheduler has counted for a thread, and the states that two such readings suggest.

use std::fs::File;
use std::io::Read;

use ringtrace_core::clock;
use ringtrace_core::record::os_thread::CpuReading;
use ringtrace_writer::chrome::state::{BLOCKED, PREEMPTED, RUNNING};

use super::timeline::Timeline;
use crate::os;

/// The two clocks of a reading are not read at one moment. A shorter difference between them is no state.
const SHORTEST: u64 = 20_000;

/// The CPU time of a thread of this process; with 0, of the calling one.
pub(super) fn cpu_nanos(os_tid: u64) -> Option<u64> {
    /// The kernel's `CPUCLOCK_SCHED | CPUCLOCK_PERTHREAD_MASK`.
    const OF_THREAD: libc::clockid_t = 2 | 4;
    os::read_clock(!libc::clockid_t::try_from(os_tid).ok()? << 3 | OF_THREAD)
}

/// How long it has waited for a CPU, likewise. The kernel adds each wait when it is over.
pub(super) fn ready_nanos(os_tid: u64) -> Option<u64> {
    schedstat(os_tid, 1)
}

/// How often it has been given a CPU.
pub(super) fn switches(os_tid: u64) -> Option<u64> {
    schedstat(os_tid, 2)
}

/// The file is opened each time, since the program may close any descriptor that is kept.
fn schedstat(os_tid: u64, field: usize) -> Option<u64> {
    let file = match os_tid {
        0 => File::open("/proc/thread-self/schedstat"),
        _ => File::open(format!("/proc/self/task/{os_tid}/schedstat")),
    };
    let (mut file, mut line) = (file.ok()?, [0; 64]);
    let length = file.read(&mut line);
    os::close(file);
    let line = str::from_utf8(&line[..length.ok()?]).ok()?;
    line.split_whitespace().nth(field)?.parse().ok()
}

#[derive(Clone, Copy)]
pub(super) struct Usage {
    /// When it was read.
    pub time: u64,
    pub cpu: u64,
    pub ready: Option<u64>,
}

impl From<CpuReading> for Usage {
    fn from(CpuReading { ticks, cpu_nanos }: CpuReading) -> Self {
        Self {
            time: clock::segment_at(ticks).nanos_at(ticks),
            cpu: cpu_nanos,
            ready: None,
        }
    }
}

impl Usage {
    /// `None` if the thread is gone. One that has not run since `before` costs one system call.
    pub fn read(os_tid: u64, before: Option<Self>) -> Option<Self> {
        let (cpu, time) = (cpu_nanos(os_tid)?, clock::clock_nanos());
        let unchanged = before.filter(|before| before.cpu == cpu);
        let ready = (unchanged.and_then(|it| it.ready)).or_else(|| ready_nanos(os_tid));
        Some(Self { time, cpu, ready })
    }

    /// Extends `timeline` from `before` to this reading. How much of each state there was is known, but not
    /// their order: the state that the thread was in is taken to go on first.
    pub fn estimate(self, before: Self, timeline: &mut Timeline) {
        let length = self.time.saturating_sub(before.time);
        let ran = match self.cpu.saturating_sub(before.cpu) {
            ran @ 1.. if ran + SHORTEST > length => length,
            ran => ran,
        };
        let ready = self.ready.zip(before.ready);
        let waited = ready.map_or(0, |(now, before)| now.saturating_sub(before));
        let was_running = timeline.state().is_none_or(|state| state == RUNNING);
        let mut enter = |state, start| timeline.enter(state, start, length.max(1));
        if ran == 0 {
            enter(BLOCKED, before.time);
        } else if was_running {
            enter(RUNNING, before.time);
            let stopped = before.time + ran;
            if waited > 0 && stopped < self.time {
                enter(PREEMPTED, stopped);
            }
            if stopped + waited + SHORTEST <= self.time {
                enter(BLOCKED, stopped + waited);
            }
        } else {
            enter(BLOCKED, before.time);
            let resumed = self.time - ran;
            // This reaches back past `before` for a wait that was under way then.
            enter(PREEMPTED, resumed.saturating_sub(waited));
            enter(RUNNING, resumed);
        }
    }
}

#[test]
fn estimates_keep_the_time_in_each_state() {
    const MS: u64 = 1_000_000;
    // Every 10 ms: the CPU time, and the time ready.
    let readings = [
        (0, 0),
        (10, 0),
        (14, 0),
        (14, 0),
        (14, 0),
        (17, 12),
        (22, 17),
        (22, 17),
    ];
    let usage = |index: usize| Usage {
        time: index as u64 * 10 * MS,
        cpu: readings[index].0 * MS,
        ready: Some(readings[index].1 * MS),
    };
    let mut timeline = Timeline::new(1);
    (1..readings.len()).for_each(|index| usage(index).estimate(usage(index - 1), &mut timeline));
    timeline.end(70 * MS);
    let ended = timeline.ended.iter();
    let states: Vec<_> = ended
        .map(|(it, end)| (it.state, it.start / MS, end / MS))
        .collect();
    let expected = [
        (RUNNING, 0, 14),
        (BLOCKED, 14, 35),
        (PREEMPTED, 35, 47),
        (RUNNING, 47, 55),
        (PREEMPTED, 55, 60),
        (BLOCKED, 60, 70),
    ];
    assert_eq!(states, expected);
    assert!(
        timeline
            .ended
            .iter()
            .all(|(it, _)| it.resolution == 10 * MS)
    );
}
