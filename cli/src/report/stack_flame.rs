//! A trace's stacks as the paths of a flame graph.

use foldhash::HashMap;
use ringtrace::__private::{Annotations, Origin, ProfileBuilder};
use ringtrace::profile::Profile;
use ringtrace_trace::calls::{Activity, Stacks, TextId};
use ringtrace_trace::spans::Threads;
use ringtrace_writer::stack::Worker;

use super::debug_files;

pub struct Flame {
    pub paths: Profile,
    pub annotations: Annotations,
}

impl Flame {
    /// Each part is a stack or none, under some labels.
    fn new(
        parts: impl Iterator<Item = (Vec<String>, Option<TextId>, u64)>,
        stacks: &Stacks,
        note: &str,
    ) -> Self {
        let (mut builder, mut functions) = (
            ProfileBuilder::<foldhash::fast::RandomState>::default(),
            HashMap::default(),
        );
        for (labels, stack, nanos) in parts.filter(|it| it.2 > 0) {
            let stack = stack.map(|it| stacks.stack(it)).unwrap_or_default();
            let mut frames = Vec::from_iter(stack.suspects().rev());
            frames.extend(stack.place().filter(|_| frames.is_empty()));
            let mut path = None;
            for name in labels
                .iter()
                .map(String::as_str)
                .chain(frames.iter().map(|it| it.name))
            {
                let function = *functions
                    .entry(name.to_owned())
                    .or_insert_with(|| builder.function(name, "", 0));
                path = Some(builder.path(path, function));
            }
            path.into_iter()
                .for_each(|path| builder.add(path, 0, nanos));
        }
        let warnings = Vec::from_iter(debug_files::advice(&stacks.texts).map(String::from));
        Self {
            paths: builder.finish(Origin::Samples),
            annotations: Annotations {
                notes: vec![note.into()],
                warnings,
                marks: Vec::new(),
            },
        }
    }

    /// Those of the `chosen` threads. A wait for work is left out, and so is the sleep of a thread without spans.
    pub fn of_trace(stacks: &Stacks, threads: &Threads, chosen: &[bool]) -> Self {
        let mut sums = HashMap::<_, u64>::default();
        for it in stacks.all().filter(|it| chosen[it.thread as usize]) {
            let (call, nanos) = match it.activity {
                Activity::Running { weight, .. } => (None, weight),
                Activity::Napping { weight, call } => (Some(call), weight),
                Activity::Blocked { call, .. } => (Some(call), it.end.abs_diff(it.start)),
                Activity::Waking => continue,
            };
            let sum = sums.entry((it.thread, call, it.stack)).or_default();
            *sum = sum.saturating_add(nanos);
        }
        let part = |((thread, call, stack), nanos)| {
            let (frames, call) = (stacks.stack(stack), Option::map(call, |it| stacks.text(it)));
            let is_dozing = call == Some("sleep") && !stacks.has_spans(thread);
            let waits_for_work = (is_dozing
                || matches!(call, Some("futex" | "epoll" | "accept" | "sigwait")))
                && !frames.is_locking()
                && frames.worker(true) != Some(Worker::Busy);
            let labels = vec![
                call.map_or("[running]", |_| "[blocked]").into(),
                format!("[thread {}]", stacks.name(thread, threads)),
            ];
            (!waits_for_work).then_some((labels, Some(stack), nanos))
        };
        Self::new(
            sums.into_iter().filter_map(part),
            stacks,
            "Stacks, without those of threads that wait for work",
        )
    }

    /// Each cause of a call has a label and its time, of which each stack has a part.
    pub fn of_call(
        causes: impl Iterator<Item = (&'static str, u64, Vec<(TextId, u64)>)>,
        stacks: &Stacks,
    ) -> Self {
        let parts = causes.flat_map(|(label, nanos, parts)| {
            let rest = parts
                .iter()
                .fold(nanos, |rest, it| rest.saturating_sub(it.1));
            let parts = parts
                .into_iter()
                .map(|(stack, nanos)| (Some(stack), nanos))
                .chain([(None, rest)]);
            parts.map(move |(stack, nanos)| (vec![format!("[{label}]")], stack, nanos))
        });
        Self::new(
            parts,
            stacks,
            "One call. Above a wait are the stacks of whoever it waited for.",
        )
    }
}
