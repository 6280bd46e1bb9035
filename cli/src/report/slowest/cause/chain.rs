//! From the largest cause of some time along its leads to the culprit.

use foldhash::{HashMap, HashSet};
use ringtrace_trace::calls::{Role, Stall, TextId};
use ringtrace_trace::spans::Span;
use ringtrace_writer::stack::{Frame, Origin};

use super::model::{Cause, Kind, Lead, Spot, Who};
use super::scene::Scene;

const MAX_LINKS: usize = 6;
/// The most leads that are followed for one link. A damaged file may have them in a circle.
const MAX_LEADS: usize = 10_000;

/// A cause, at the place where most of it was seen.
pub struct Link {
    pub kind: Kind,
    pub nanos: u64,
    pub call: Option<String>,
    pub thread: Option<String>,
    pub span: Option<String>,
    pub task: Option<String>,
    /// Innermost first.
    pub stack: Vec<String>,
    /// The frames that a person would be told of, innermost first, each with its file and line if known. One is the `place`.
    pub suspects: Vec<(String, Option<String>)>,
    pub place: Option<(String, Option<String>)>,
    /// How many samples the place rests on, and how many there are of the cause. 0 if it was seen throughout.
    pub samples: [usize; 2],
    /// The function of `std` or of a runtime that the innermost suspect called.
    pub means: Option<String>,
    /// How many separate waits were seen.
    pub waits: usize,
    /// How many others stood in the queue between this and the next link.
    pub queued: usize,
}

/// Each link waited for the next.
pub struct Chain(pub Vec<Link>);

/// Each cause of a call, with its time and the stacks that this divides among.
pub type Picture = Vec<(&'static str, u64, Vec<(TextId, u64)>)>;

impl Scene<'_> {
    fn of_call(&self, call: &Span) -> Vec<Cause> {
        let paused = self
            .states
            .paused(Some(self.process(call.thread)), call.start, call.end);
        match self.tasks.of(call).0 {
            _ if paused > call.nanos() / 2 => {
                vec![Cause::new(Kind::Paused, paused, Spot::default())]
            }
            Role::Life(task) => self.of_task(task, call.start, call.end, 0),
            _ if call.is_async() => Vec::new(),
            _ => self.of_thread(call.thread, call.start, call.end),
        }
    }

    pub fn explain_call(&self, call: &Span, median: Option<&Span>) -> Chain {
        let usual = median.map(Span::nanos);
        let unknown = || Cause::new(Kind::Unknown, call.nanos(), Spot::default());
        self.chain(
            self.largest(self.of_call(call), usual)
                .unwrap_or_else(unknown),
        )
    }

    pub fn explain_stall(&self, stall: &Stall) -> Chain {
        let unknown = || {
            Cause::new(
                Kind::Unknown,
                stall.end.abs_diff(stall.start),
                Spot::default(),
            )
        };
        self.chain(
            self.largest(
                self.of_thread(stall.thread, stall.start, stall.end),
                Some(0),
            )
            .unwrap_or_else(unknown),
        )
    }

    /// Where all of a call's time went: its own stacks, and for a wait those of whoever was waited for.
    pub fn picture(&self, call: &Span) -> Picture {
        let part = |cause: Cause| {
            let mut stacks = Vec::new();
            self.spread(&cause, cause.nanos as f64, MAX_LINKS, &mut stacks);
            (cause.kind.doing(), cause.nanos, stacks)
        };
        Cause::merged(self.of_call(call), self.stacks)
            .into_iter()
            .map(part)
            .collect()
    }

    /// Divides `nanos` among the stacks at the ends of a cause's leads, up to so many `links` away.
    fn spread(&self, cause: &Cause, nanos: f64, links: usize, stacks: &mut Vec<(TextId, u64)>) {
        let behind = if links > 0 {
            Cause::merged(self.behind(cause).0, self.stacks)
        } else {
            Vec::new()
        };
        let whole = behind.iter().fold(1.0, |sum, it| sum + it.nanos as f64);
        behind
            .iter()
            .for_each(|it| self.spread(it, nanos * it.nanos as f64 / whole, links - 1, stacks));
        let own = cause
            .spots
            .iter()
            .filter(|_| behind.is_empty())
            .filter_map(|it| Some((it.stack?, it.nanos as f64)));
        let weights = own.clone().fold(1.0, |sum, it| sum + it.1);
        stacks.extend(own.map(|(stack, weight)| (stack, (nanos * weight / weights) as u64)));
    }

    /// Work waits for a CPU in proportion to its length. So where the work alone makes a call slow, it is the cause of both.
    fn largest(&self, causes: Vec<Cause>, usual: Option<u64>) -> Option<Cause> {
        let mut causes = Cause::merged(causes, self.stacks);
        let of = |kind| {
            causes
                .iter()
                .find(|it| it.kind == kind)
                .map_or(0, |it| it.nanos)
        };
        let (running, preempted) = (of(Kind::Running), of(Kind::Preempted));
        let factor = match usual {
            Some(usual) if running / 2 > usual => 10,
            Some(_) => 1,
            None => 2,
        };
        let is_work = running.saturating_mul(factor) >= preempted;
        let weight = |cause: &Cause| match cause.kind {
            Kind::Running if is_work => running.saturating_add(preempted),
            _ => cause.nanos,
        };
        causes.sort_by_key(|it| std::cmp::Reverse(weight(it)));
        causes.into_iter().next()
    }

    fn chain(&self, first: Cause) -> Chain {
        let (mut links, mut next) = (Vec::new(), Some(first));
        while let Some(cause) = next.filter(|_| links.len() < MAX_LINKS) {
            let (behind, queued) = self.behind(&cause);
            links.push(Link {
                queued,
                ..self.link(&cause)
            });
            next = self.largest(behind, Some(0));
        }
        Chain(links)
    }

    /// What those did who were waited for, and how many of them were passed over since they stood in the same queue.
    fn behind(&self, cause: &Cause) -> (Vec<Cause>, usize) {
        let (mut leads, mut behind, mut queued) = (cause.leads.clone(), Vec::new(), 0);
        let is_queue = matches!(cause.kind, Kind::Lock | Kind::Task);
        // Waits that end at about the same time can seem to lead to each other.
        let mut followed = HashSet::default();
        for at in 0..MAX_LEADS {
            let Some(&lead) = leads.get(at) else { break };
            if !followed.insert((lead.spot.thread, lead.start, lead.end)) {
                continue;
            }
            let (waits, rest): (Vec<_>, Vec<_>) = self
                .follow(lead)
                .into_iter()
                .partition(|it| is_queue && it.kind == cause.kind && !it.leads.is_empty());
            queued += usize::from(!waits.is_empty());
            leads.extend(waits.into_iter().flat_map(|it| it.leads));
            behind.extend(rest);
        }
        (behind, queued)
    }

    fn follow(
        &self,
        Lead {
            who,
            start,
            end,
            spot,
        }: Lead,
    ) -> Vec<Cause> {
        let length = end.saturating_sub(start).max(0).cast_unsigned();
        let (mut causes, task) = match who {
            _ if length == 0 => return Vec::new(),
            Who::Thread(thread) => (self.of_thread(thread, start, end), None),
            Who::Task(task) => (
                self.of_task(task, start, end, 0),
                Some(self.tasks.task(task).name),
            ),
            Who::Seen(kind) => return vec![Cause::new(kind, length, spot)],
        };
        causes.retain(|it| it.kind != Kind::Unknown);
        if causes
            .iter()
            .fold(0, |sum, it| it.nanos.saturating_add(sum))
            < length / 10
        {
            causes = vec![Cause::new(Kind::Unknown, length, spot)];
        }
        for found in causes.iter_mut().flat_map(|it| &mut it.spots) {
            found.task = task;
            // A task that is not being polled has no stack, so the one at which it ended the wait is the nearest that is known.
            if found.thread.is_none() {
                (found.thread, found.stack) = (spot.thread, spot.stack);
            }
        }
        causes
    }

    /// Goes in from the outermost suspects along the heaviest calls, while those keep much of the weight.
    fn link(&self, cause: &Cause) -> Link {
        let parsed = |spot: &Spot| {
            spot.stack
                .map(|it| self.stacks.stack(it))
                .unwrap_or_default()
        };
        let outwards_in = |spot| (spot, Vec::from_iter(parsed(spot).suspects().rev()));
        let mut spots = Vec::from_iter(
            cause
                .spots
                .iter()
                .filter(|it| it.stack.is_some())
                .map(outwards_in),
        );
        let (whole, mut depth) = (
            spots
                .iter()
                .fold(0, |sum, it| it.0.nanos.saturating_add(sum)),
            0,
        );
        while let Some((name, weight)) = heaviest(
            spots
                .iter()
                .filter_map(|(spot, frames)| Some((frames.get(depth)?.name, spot.nanos))),
        ) && weight >= whole / if depth == 0 { 5 } else { 3 }
        {
            spots.retain(|(_, frames)| frames.get(depth).is_some_and(|it| it.name == name));
            depth += 1;
        }
        let key = |spot: &Spot| (spot.thread, spot.span, spot.task, spot.stack);
        let best = match spots.is_empty() {
            true => heaviest(cause.spots.iter().map(|it| (key(it), it.nanos))),
            false => heaviest(spots.iter().map(|it| (key(it.0), it.0.nanos))),
        };
        let ((thread, span, task, stack), _) = best.unwrap_or_default();
        let mut stack = parsed(&Spot {
            stack,
            ..Spot::default()
        });
        // The frames further in are those of a minority.
        let mut extra = stack.suspects().count().saturating_sub(depth);
        if depth == 0 && extra > 0 {
            stack.0.clear();
        }
        while extra > 0 && !stack.0.is_empty() {
            extra -= usize::from(!stack.0.remove(0).is_plumbing());
        }
        let owned = |frame: Frame<'_>| {
            let place = if let Origin::Own(place) = frame.origin {
                Some(place.to_owned())
            } else {
                None
            };
            (frame.name.to_owned(), place)
        };
        let name = |number| self.index.names.text(number).to_owned();
        Link {
            kind: cause.kind,
            nanos: cause.nanos,
            call: if let Kind::Blocked(call) = cause.kind {
                Some(self.stacks.text(call).into())
            } else {
                None
            },
            thread: thread.map(|it| self.stacks.name(it, &self.index.threads)),
            span: span.map(name),
            task: task.map(name),
            stack: stack.0.iter().map(|it| it.name.to_owned()).collect(),
            suspects: stack.suspects().map(owned).collect(),
            place: stack.place().map(owned),
            samples: if cause
                .spots
                .iter()
                .all(|it| it.is_sample || it.stack.is_none())
            {
                [
                    spots.len(),
                    cause.spots.iter().filter(|it| it.is_sample).count(),
                ]
            } else {
                [0; 2]
            },
            means: (stack.0.iter().take_while(|it| it.is_plumbing()))
                .filter(|it| !it.name.contains("drop_in_place"))
                .last()
                .map(|it| it.name.to_owned()),
            waits: spots.iter().filter(|it| !it.0.is_sample).count(),
            queued: 0,
        }
    }
}

/// The key with the largest sum, and that sum.
fn heaviest<K: Copy + Ord + std::hash::Hash>(
    weights: impl Iterator<Item = (K, u64)>,
) -> Option<(K, u64)> {
    let mut sums = HashMap::<K, u64>::default();
    for (key, weight) in weights {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(weight);
    }
    sums.into_iter().max_by_key(|(key, sum)| (*sum, *key))
}
