//! Where each thread is, by the latest of its stacks.

use std::collections::BTreeMap;

use ringtrace_trace::{Phase, TraceEvent};
use ringtrace_writer::chrome::state::RUNNING;
use ringtrace_writer::stack::{CALL, Origin, STACK, STATE, Stack, WAKING, Worker};

const MAX_THREADS: usize = 1000;
/// How many functions of a stack are shown.
const SHOWN_FRAMES: usize = 3;

pub struct Place {
    /// When it blocked, if it still is.
    pub since: Option<i64>,
    pub doing: String,
    pub is_idle: bool,
}

/// By the `tid` of their rows.
#[derive(Default)]
pub struct Places(pub BTreeMap<i64, Place>);

impl Places {
    pub fn add(&mut self, event: &TraceEvent<'_>) {
        let (text, state) = (event.args.get(STACK).text(), event.args.get(STATE).text());
        let Some(tid) = event
            .tid
            .scaled(0)
            .filter(|_| event.args.get(STACK).is_given() && state != WAKING)
        else {
            return;
        };
        let (stack, call) = (Stack::parse(&text), event.args.get(CALL).text());
        let is_idle = matches!(stack.worker(state != RUNNING), Some(Worker::Idle { .. }));
        let mut frames = Vec::from_iter(stack.suspects().take(SHOWN_FRAMES));
        frames.extend(stack.place().filter(|_| frames.is_empty()));
        let frames = frames.iter().map(|it| match it.origin {
            Origin::Own(place) => format!("{} ({place})", it.name),
            _ => it.name.to_owned(),
        });
        let doing = match &*call {
            _ if state == RUNNING => "running".into(),
            "futex" if stack.is_locking() => "waiting for a lock".into(),
            "futex" => "waiting".into(),
            "sleep" => "sleeping".into(),
            call => format!("blocked on {call}"),
        };
        let doing = if is_idle {
            "idle".into()
        } else {
            format!("{doing} in {}", Vec::from_iter(frames).join(" < "))
        };
        if self.0.len() < MAX_THREADS || self.0.contains_key(&tid) {
            self.0.insert(
                tid,
                Place {
                    since: event.ts.filter(|_| event.phase == Phase::Begin),
                    doing,
                    is_idle,
                },
            );
        }
    }
}
