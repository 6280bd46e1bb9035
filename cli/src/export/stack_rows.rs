//! What the rows of stacks and stalls hold.

use ringtrace_trace::calls::{Activity, Sighting, Stacks, Stall};
use ringtrace_writer::chrome::state::{BLOCKED, RESOLUTION, RUNNING};
use ringtrace_writer::stack::{CALL, CPU, FUTEX, STACK, STALL, STATE, WAKING, WEIGHT};
use serde_json::json;

pub struct StackRow {
    pub kind: &'static str,
    pub name: String,
    pub thread: u32,
    pub start: i64,
    pub end: i64,
    pub is_open: bool,
    pub args: Option<String>,
}

pub fn all(stacks: &Stacks) -> impl Iterator<Item = StackRow> {
    let stack = |&Sighting {
                     thread,
                     start,
                     end,
                     is_open,
                     activity,
                     stack,
                     futex,
                 }| {
        let mut args = match activity {
            Activity::Running { weight, cpu } => {
                json!({ STATE: RUNNING, WEIGHT: weight, CPU: cpu })
            }
            Activity::Napping { weight, call } => {
                json!({ STATE: BLOCKED, WEIGHT: weight, CALL: stacks.text(call) })
            }
            Activity::Blocked { resolution, call } => {
                json!({ STATE: BLOCKED, RESOLUTION: resolution, CALL: stacks.text(call) })
            }
            Activity::Waking => json!({ STATE: WAKING }),
        };
        (args[FUTEX], args[STACK]) = (futex.into(), stacks.text(stack).into());
        let name = stacks
            .stack(stack)
            .place()
            .map_or("unknown", |it| it.name)
            .to_owned();
        StackRow {
            kind: "stack",
            name,
            thread,
            start,
            end,
            is_open,
            args: Some(args.to_string()),
        }
    };
    let stall = |&Stall {
                     thread,
                     start,
                     end,
                     is_open,
                 }| StackRow {
        kind: "stall",
        name: STALL.into(),
        thread,
        start,
        end,
        is_open,
        args: None,
    };
    stacks
        .all()
        .map(stack)
        .chain(stacks.stalls.iter().map(stall))
}
