//! What a task's time went on: its polls, and between them a wait for something and then one for a worker.

use ringtrace_trace::calls::{Activity, Sighting, TaskId, Wake};
use ringtrace_trace::spans::Span;
use ringtrace_writer::stack::{Frame, Origin, Worker};

use super::model::{Cause, Kind, Lead, Spot, Who};
use super::scene::Scene;

/// A shorter time between two polls is not looked into, in nanoseconds.
const SHORTEST: u64 = 1_000_000;
/// How far from a task's note of its wake the waker's stack may be.
const WAKE_SLACK: i64 = 500_000;
/// How long a queue of tasks may take to pass, once it moves.
const BURST: i64 = 20_000_000;
/// Children below this level are not followed.
const MAX_DEPTH: usize = 32;

/// A time between two polls of a task.
#[derive(Clone, Copy)]
struct Gap<'a> {
    task: TaskId,
    start: i64,
    end: i64,
    /// The poll that ends it, or else the one before.
    poll: &'a Span,
    depth: usize,
}

impl Scene<'_> {
    pub(super) fn of_task(&self, task: TaskId, start: i64, end: i64, depth: usize) -> Vec<Cause> {
        let extent = self.extents[task as usize].unwrap_or((start, end));
        let (mut reached, end, mut causes) = (start.max(extent.0), end.min(extent.1), Vec::new());
        let polls = self.timeline.polls(task);
        for poll in &polls[polls.partition_point(|it| it.end <= reached)..] {
            if reached < poll.start.min(end) {
                causes.extend(self.of_gap(Gap {
                    task,
                    start: reached,
                    end: poll.start.min(end),
                    poll,
                    depth,
                }));
            }
            reached = reached.max(poll.start);
            if reached >= end {
                return causes;
            }
            causes.extend(self.of_thread(poll.thread, reached, poll.end.min(end).max(reached)));
            reached = reached.max(poll.end);
        }
        if let Some(poll) = polls.last().filter(|_| reached < end) {
            causes.extend(self.of_gap(Gap {
                task,
                start: reached,
                end,
                poll,
                depth,
            }));
        }
        causes
    }

    fn of_gap(&self, mut gap: Gap<'_>) -> Vec<Cause> {
        let (mut causes, wake) = (Vec::new(), self.wake_before(gap));
        let spot = Spot {
            span: Some(self.tasks.task(self.innermost(gap)).name),
            ..Spot::default()
        };
        let cause = |kind, start: i64, end: i64, leads| Cause {
            leads,
            ..Cause::new(kind, end.abs_diff(start), spot)
        };
        if gap.end.abs_diff(gap.start) < SHORTEST {
            let kind = if self.stacks.is_empty() {
                Kind::Unknown
            } else {
                Kind::Awaiting
            };
            return vec![cause(kind, gap.start, gap.end, Vec::new())];
        }
        if let Some((wake, time)) = wake {
            let woken = time.clamp(gap.start, gap.end);
            causes.push(cause(
                Kind::Ready,
                woken,
                gap.end,
                self.busy_workers(gap.poll.thread, woken, gap.end),
            ));
            gap.end = woken;
            if let Some((kind, who, spot)) = self.waker(gap, wake, time) {
                causes.push(cause(
                    kind,
                    gap.start,
                    woken,
                    vec![Lead {
                        who,
                        start: gap.start,
                        end: woken,
                        spot,
                    }],
                ));
                return causes;
            }
        }
        // Going back from the end: the child that ends last, and before its start the next.
        let mut children = self.awaited_children(gap);
        while gap.start < gap.end {
            let child = children.find(|(_, (start, _))| *start < gap.end);
            let own_start = child.map_or(gap.start, |(_, (_, end))| end.min(gap.end));
            if own_start < gap.end {
                let (busy_since, was_free) = self.last_free(gap.poll.thread, own_start, gap.end);
                let leads = self.busy_workers(gap.poll.thread, busy_since, gap.end);
                let (kind, rest) = match (leads.is_empty(), was_free) {
                    (false, _) => (Kind::NoWorker, Kind::Awaiting),
                    (true, true) => (Kind::Awaiting, Kind::Awaiting),
                    (true, false) => (Kind::Unknown, Kind::Unknown),
                };
                causes.extend([
                    cause(kind, busy_since, gap.end, leads),
                    cause(rest, own_start, busy_since, Vec::new()),
                ]);
            }
            let Some((child, (start, _))) = child else {
                break;
            };
            causes.extend(self.of_task(child, gap.start, own_start, gap.depth + 1));
            gap.end = start;
        }
        causes
    }

    /// Those that lived in the gap and that the task may have waited for, the last to end first.
    fn awaited_children(
        &self,
        gap: Gap<'_>,
    ) -> impl Iterator<Item = (TaskId, (i64, i64))> + use<'_> {
        let Gap {
            task,
            start,
            end,
            depth,
            ..
        } = gap;
        let (all, last) = (
            self.children.get(&task).filter(|_| depth < MAX_DEPTH),
            self.extents[task as usize].map(|it| it.1),
        );
        let lives = all
            .into_iter()
            .flatten()
            .filter_map(|id| Some((*id, self.extents[*id as usize]?)));
        let during = lives
            .take_while(move |it| it.1.1 > start)
            .filter(move |it| it.1.0 < end);
        during.filter(move |(child, life)| {
            Some(life.1) <= last || self.timeline.poller(*child) == Some(task)
        })
    }

    /// The task, or the descendant that it waited for all through the gap.
    fn innermost(&self, gap: Gap<'_>) -> TaskId {
        let child = self
            .awaited_children(gap)
            .next()
            .filter(|(_, life)| life.0 <= gap.start && gap.end <= life.1);
        child.map_or(gap.task, |(task, _)| {
            self.innermost(Gap {
                task,
                depth: gap.depth + 1,
                ..gap
            })
        })
    }

    /// The wake that ended the gap, and its time. A traced future inside the poll may have seen it.
    fn wake_before(&self, gap: Gap<'_>) -> Option<(Wake, i64)> {
        let poll = Some(gap.poll).filter(|it| it.start >= gap.end)?;
        self.timeline
            .beginning(poll.thread, poll.start, poll.end)
            .find_map(|it| {
                let wake = self.tasks.wakes.get(&it.first)?;
                Some((*wake, it.start.saturating_sub_unsigned(wake.ready)))
            })
    }

    /// Who woke the task, unless that was a runtime or the task's own family.
    fn waker(&self, gap: Gap<'_>, wake: Wake, time: i64) -> Option<(Kind, Who, Spot)> {
        let thread = wake
            .os_tid
            .and_then(|it| self.stacks.thread(self.process(gap.poll.thread), it))?;
        let near = self.stacks.between(
            thread,
            time.saturating_sub(WAKE_SLACK),
            time.saturating_add(WAKE_SLACK),
        );
        let sighting = near
            .filter(|it| it.activity == Activity::Waking && it.futex.is_none())
            // Not every wake leaves a stack, and one of the runtime's may be near.
            .filter(|it| self.stacks.stack(it.stack).suspects().next().is_some())
            .filter(|it| {
                self.span_around(thread, it.end, it.end) == self.span_around(thread, time, time)
            })
            .min_by_key(|it| it.end.abs_diff(time));
        let bare = Spot {
            thread: Some(thread),
            span: self.span_around(thread, time, time),
            ..Spot::default()
        };
        let spot = sighting.map_or(bare, |it| self.spot(it, 0));
        let polled = self
            .timeline
            .around(thread, time, time)
            .filter_map(|it| self.timeline.task_of(it));
        let is_kin = |task| self.descends(task, gap.task) || self.descends(gap.task, task);
        let unseen = sighting.filter(|it| self.is_of_unseen_task(it));
        match (polled.last().or(wake.by), unseen) {
            (Some(task), _) => (!is_kin(task)).then_some((Kind::Task, Who::Task(task), spot)),
            (_, Some(own)) => Some((
                Kind::Task,
                Who::Seen(Kind::Unknown),
                self.spot(self.first_of_burst(own, gap.start), 0),
            )),
            _ => (thread != gap.poll.thread
                && !self.workers.contains(&thread)
                && self.stacks.by_thread.contains_key(&thread))
            .then_some((Kind::Thread, Who::Thread(thread), spot)),
        }
    }

    /// Whether a task that has no span wakes another here.
    fn is_of_unseen_task(&self, wake: &Sighting) -> bool {
        let mut around = self.timeline.around(wake.thread, wake.end, wake.end);
        wake.activity == Activity::Waking
            && wake.futex.is_none()
            && self.role(wake).is_some()
            && around.all(|it| self.timeline.task_of(it).is_none())
            && self.stacks.stack(wake.stack).suspects().next().is_some()
    }

    /// Such a task may itself have stood in the queue. Then the queue began to move with an earlier wake by the same means.
    fn first_of_burst<'s>(&'s self, wake: &'s Sighting, start: i64) -> &'s Sighting {
        let means = |it: &Sighting| {
            self.stacks
                .stack(it.stack)
                .0
                .into_iter()
                .take_while(Frame::is_plumbing)
                .filter(|it| it.origin == Origin::Other)
                .last()
        };
        let from = wake.end.saturating_sub(BURST).max(start.midpoint(wake.end));
        let earlier = self
            .pool(wake.thread)
            .flat_map(|it| self.stacks.between(it, from, wake.end));
        let alike = earlier.filter(|it| {
            self.is_of_unseen_task(it) && means(it).is_some() && means(it) == means(wake)
        });
        alike.min_by_key(|it| it.end).unwrap_or(wake)
    }

    /// The workers of the runtime that `thread` is one of, as far as their names tell.
    fn pool(&self, thread: u32) -> impl Iterator<Item = u32> {
        let stem = |it| {
            self.stacks
                .name(it, &self.index.threads)
                .replace(|c: char| c.is_ascii_digit(), "")
        };
        let own = stem(thread);
        let others = self
            .others(thread)
            .filter(move |it| self.workers.contains(it) && stem(*it) == own);
        [thread].into_iter().chain(others)
    }

    /// When a worker was last seen waiting for timers and I/O in this time, or else its start; and whether one was.
    fn last_free(&self, thread: u32, start: i64, end: i64) -> (i64, bool) {
        let last = |worker| {
            let mut all = self.stacks.between(worker, start, end);
            all.rfind(|it| match (self.role(it), it.activity) {
                (Some(role), _) => role == Worker::Idle { drives: true },
                // The thread is outside any runtime that is known, as in `block_on`, and waits to be woken.
                (None, Activity::Blocked { call, .. } | Activity::Napping { call, .. }) => {
                    matches!(self.stacks.text(call), "futex" | "epoll")
                        && !self.stacks.stack(it.stack).is_locking()
                }
                _ => false,
            })
        };
        let last = self
            .pool(thread)
            .filter_map(last)
            .map(|it| it.end.min(end))
            .max();
        (last.unwrap_or(start), last.is_some())
    }

    /// The workers that kept a task from being polled on `thread` in this time. None, if they were not seen to be busy for most of it.
    fn busy_workers(&self, thread: u32, start: i64, end: i64) -> Vec<Lead> {
        let length = end.abs_diff(start);
        if length < SHORTEST {
            return Vec::new();
        }
        let is_busy = |worker: &u32| {
            let causes = self
                .of_thread(*worker, start, end)
                .into_iter()
                .filter(|it| it.kind != Kind::Unknown);
            causes.fold(0, |sum, it| it.nanos.saturating_add(sum)) > length / 2
        };
        let (mut busy, free): (Vec<_>, Vec<_>) = self.pool(thread).partition(is_busy);
        // The task waited for this worker, though another was free.
        if !free.is_empty() && busy.contains(&thread) {
            busy = vec![thread];
        }
        busy.into_iter()
            .map(|it| Lead {
                who: Who::Thread(it),
                start,
                end,
                spot: Spot {
                    thread: Some(it),
                    ..Spot::default()
                },
            })
            .collect()
    }
}
