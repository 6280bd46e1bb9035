//! What a thread's time went on. Its states give the amounts, and its stacks the places.

use foldhash::HashSet;
use ringtrace_trace::calls::{Activity, Sighting, TextId};
use ringtrace_writer::stack::Worker;

use super::model::{Cause, Kind, Lead, Spot, Who, overlap};
use super::scene::Scene;

/// A thread that has been woken looks blocked until it has a CPU, which takes up to about this long, in nanoseconds.
const WAKE_DELAY: i64 = 50_000_000;
/// A lock that passes through several hands does so within this time.
const HANDOVER: i64 = 10_000_000;
/// Less running time may lack samples by chance.
const SHORTEST_UNSAMPLED: u64 = 40_000_000;
/// A shorter wait for a lock is not taken for a deadlock.
const SHORTEST_DEADLOCK: u64 = 100_000_000;

impl Scene<'_> {
    /// A worker's idle time is in none of them.
    pub(super) fn of_thread(&self, thread: u32, start: i64, end: i64) -> Vec<Cause> {
        let (split, length) = (self.states.split(thread, start, end), end.abs_diff(start));
        let (mut samples, mut naps, mut waits) = (Vec::new(), Vec::new(), Vec::new());
        for sighting in self.stacks.between(thread, start, end) {
            match sighting.activity {
                Activity::Running { weight, .. } => samples.push(self.spot(sighting, weight)),
                Activity::Napping { weight, call } => naps.push((sighting, call, weight)),
                Activity::Blocked { resolution, call } => waits.push((sighting, call, resolution)),
                Activity::Waking => {}
            }
        }
        let sampled = samples
            .iter()
            .fold(0, |sum, it| it.nanos.saturating_add(sum))
            .min(length);
        let [running, _, preempted] = if split.known() > 0 {
            split.nanos
        } else {
            [sampled, 0, 0]
        };
        // With the time that has no state, in which a wait may have been seen all the same.
        let blocked = length.saturating_sub(running.saturating_add(preempted));
        let whole = Spot {
            thread: Some(thread),
            span: self.span_around(thread, start, end),
            ..Spot::default()
        };
        let on_cpu = |kind, nanos| match samples.is_empty() {
            true => Cause::new(kind, nanos, whole),
            false => Cause {
                kind,
                nanos,
                spots: samples.clone(),
                leads: Vec::new(),
            },
        };
        // Samples are of user code. They stand for the system calls between them only if they are spread over the time.
        let spread = self
            .stacks
            .between(thread, start, end)
            .filter(|it| matches!(it.activity, Activity::Running { .. }));
        let spread = spread
            .fold(None, |all, it| {
                Some((all.map_or(it.start, |(first, _)| first), it.end))
            })
            .map_or(0, |it| it.1.abs_diff(it.0));
        let is_covered = running < SHORTEST_UNSAMPLED
            || sampled.max(spread) >= running / 2
            || self.stacks.is_empty();
        let unsampled = if is_covered { 0 } else { running - sampled };
        let leads = self.rivals(thread, start, end, preempted);
        let mut causes = vec![
            on_cpu(Kind::Running, running - unsampled),
            Cause::new(Kind::InKernel, unsampled, whole),
            Cause {
                leads,
                ..on_cpu(Kind::Preempted, preempted)
            },
        ];

        // What the states have beyond the waits that were seen is at their ends, or in the naps, or unknown.
        let seen = |it: &Sighting| overlap((it.start, it.end), (start, end));
        let mut spare = waits
            .iter()
            .fold(blocked, |rest, it| rest.saturating_sub(seen(it.0)));
        let is_idle = |it| matches!(self.role(it), Some(Worker::Idle { .. }));
        for (sighting, call, resolution) in waits {
            let widest = (
                sighting.start.saturating_sub_unsigned(resolution),
                sighting.end.saturating_add_unsigned(resolution),
            );
            let more = spare.min(overlap(widest, (start, end)) - seen(sighting));
            spare -= more;
            if !is_idle(sighting) {
                causes.extend(self.of_wait(
                    sighting,
                    call,
                    (sighting.start.max(start), widest.1.min(end)),
                    seen(sighting) + more,
                ));
            }
        }
        let napped = naps.iter().fold(0.0, |sum, it| sum + it.2 as f64);
        let scale = (spare as f64 / napped).min(2.0);
        for (sighting, call, weight) in naps {
            let nanos = spare.min((weight as f64 * scale) as u64);
            spare -= nanos;
            causes.extend((!is_idle(sighting)).then(|| {
                Cause::new(
                    self.kind_of_wait(sighting, call),
                    nanos,
                    self.spot(sighting, 0),
                )
            }));
        }
        causes.push(Cause::new(Kind::Unknown, spare, whole));
        causes.retain(|it| it.nanos > 0);
        causes
    }

    fn kind_of_wait(&self, sighting: &Sighting, call: TextId) -> Kind {
        match sighting.futex {
            Some(_) if self.stacks.stack(sighting.stack).is_locking() => Kind::Lock,
            Some(_) => Kind::Thread,
            None => Kind::Blocked(call),
        }
    }

    /// The `nanos` of a wait, which ended by `end`.
    fn of_wait(
        &self,
        wait: &Sighting,
        call: TextId,
        (start, end): (i64, i64),
        nanos: u64,
    ) -> Vec<Cause> {
        let kind = self.kind_of_wait(wait, call);
        let cause = |kind, nanos, leads| Cause {
            leads,
            ..Cause::new(kind, nanos, self.spot(wait, 0))
        };
        let lead = |wake: &Sighting, start| Lead {
            who: Who::Thread(wake.thread),
            start,
            end: wake.end.min(end),
            spot: self.spot(wake, 0),
        };
        let mut wakes = self.wakes_of(wait);
        let ends_it = |wake: &&&Sighting| wake.end >= wait.end.saturating_sub(WAKE_DELAY);
        if kind != Kind::Lock {
            // A thread that waits on an address of its own is ended by any wake there.
            let is_shared = self.stacks.text(wait.stack).contains("ondvar");
            let last = wakes.last().filter(|it| !is_shared || ends_it(it));
            return vec![cause(
                kind,
                nanos,
                Vec::from_iter(last.map(|wake| lead(wake, start))),
            )];
        }
        wakes.splice(
            0..0,
            wakes
                .first()
                .and_then(|own| self.earlier_release(wait, own)),
        );
        // Each release ends one holder's turn.
        let (mut leads, mut reached) = (Vec::new(), start);
        for wake in &wakes {
            leads.extend((reached < wake.end.min(end)).then(|| lead(wake, reached)));
            reached = reached.max(wake.end.min(end));
        }
        let rest = match wakes.last().filter(ends_it) {
            Some(_) => 0,
            None => end
                .saturating_sub(reached)
                .max(0)
                .cast_unsigned()
                .min(nanos),
        };
        let rest = if leads.is_empty() { nanos } else { rest };
        let stuck = self.stuck_with(wait).map(|other| Lead {
            who: Who::Seen(Kind::Lock),
            start: reached,
            end,
            spot: self.spot(other, 0),
        });
        let of_rest = if stuck.is_some() {
            Kind::Deadlock
        } else {
            Kind::Lock
        };
        vec![
            cause(Kind::Lock, nanos - rest, leads),
            cause(of_rest, rest, Vec::from_iter(stuck)),
        ]
    }

    /// The wakes on the address of a wait, while it lasted.
    fn wakes_of(&self, wait: &Sighting) -> Vec<&Sighting> {
        let (Activity::Blocked { resolution, .. }, Some(address)) = (wait.activity, wait.futex)
        else {
            return Vec::new();
        };
        let all = self
            .wakes
            .get(&(self.process(wait.thread), address))
            .map_or(&[][..], |it| it);
        let later = all[all.partition_point(|it| it.end <= wait.start)..].iter();
        later
            .take_while(|it| it.end <= wait.end.saturating_add_unsigned(resolution))
            // Its own release comes after the wait, whose end is known only roughly.
            .take_while(|it| it.thread != wait.thread)
            .copied()
            .collect()
    }

    /// In parking_lot each thread waits on an address of its own, and whoever passes by may take a lock that has just been released.
    /// This is the first release, shortly before our `own`, to a thread that waited in the same function.
    fn earlier_release(&self, wait: &Sighting, own: &Sighting) -> Option<&Sighting> {
        self.stacks
            .text(wait.stack)
            .contains("parking_lot")
            .then_some(())?;
        let (place, from) = (
            self.stacks.stack(wait.stack).place(),
            own.end.saturating_sub(HANDOVER),
        );
        let others = self.others(wait.thread).flat_map(|it| {
            self.stacks
                .between(it, from.saturating_sub(HANDOVER), own.end)
        });
        let alike = others
            .filter(|it| it.start <= wait.start && self.stacks.stack(it.stack).place() == place);
        let releases = alike
            .flat_map(|it| self.wakes_of(it))
            .filter(|it| (from..own.end).contains(&it.end));
        releases.min_by_key(|it| it.end)
    }

    /// Another thread that waits for another lock, if neither has got its own by the end.
    fn stuck_with(&self, wait: &Sighting) -> Option<&Sighting> {
        let is_stuck = |it: &Sighting| {
            let since = self.wakes_of(it).last().map_or(it.start, |wake| wake.end);
            it.is_open
                && it.end.abs_diff(since) >= SHORTEST_DEADLOCK
                && self.stacks.stack(it.stack).is_locking()
        };
        is_stuck(wait).then_some(())?;
        let place = |it: &Sighting| self.stacks.stack(it.stack).place();
        let is_other_lock = |it: &Sighting| match self.stacks.text(it.stack).contains("parking_lot")
        {
            true => place(it) != place(wait),
            // Readers and writers of one lock wait on neighbouring words.
            false => it
                .futex
                .zip(wait.futex)
                .is_some_and(|(one, other)| one.abs_diff(other) > 4),
        };
        let last = self
            .others(wait.thread)
            .filter_map(|it| self.stacks.by_thread[&it].last());
        last.filter(|it| is_stuck(it) && is_other_lock(it))
            .min_by_key(|it| it.start.abs_diff(wait.start))
    }

    /// The samples of other threads on the CPUs that a thread was waiting for, if they account for most of its `preempted` time.
    fn rivals(&self, thread: u32, start: i64, end: i64, preempted: u64) -> Vec<Lead> {
        if preempted < HANDOVER.cast_unsigned() {
            return Vec::new();
        }
        let samples = |thread| {
            self.stacks
                .between(thread, start, end)
                .filter_map(|it| match it.activity {
                    Activity::Running { weight, cpu } => Some((it, weight, cpu?)),
                    _ => None,
                })
        };
        let mut others = Vec::from_iter(self.others(thread).flat_map(samples));
        let own = HashSet::from_iter(samples(thread).map(|it| it.2));
        others.retain(|it| own.is_empty() || own.contains(&it.2));
        let cpus = HashSet::from_iter(others.iter().map(|it| it.2))
            .len()
            .max(own.len());
        let taken = others.iter().fold(0, |sum, it| it.1.saturating_add(sum));
        let lead = |(sample, weight, _): (&Sighting, u64, _)| Lead {
            who: Who::Seen(Kind::Running),
            start: sample.end.saturating_sub_unsigned(weight),
            end: sample.end,
            spot: self.spot(sample, 0),
        };
        let is_enough = taken / cpus.max(1) as u64 >= preempted / 3 * 2;
        others.into_iter().filter(|_| is_enough).map(lead).collect()
    }
}
