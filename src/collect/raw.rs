//! Raw events and blocks, from their frames.

use ringtrace_writer::{Kind, Object, Value, chrome};

use super::context::Context;
use super::frame::Frame;

pub(super) fn phase(frame: &Frame) -> &str {
    let given = frame
        .detail
        .as_ref()
        .and_then(|detail| detail.phase.as_deref());
    given.unwrap_or(if frame.is_block() { "B" } else { "i" })
}

/// The event itself, or a block's `B`, which was recorded on the track `tid`.
pub(super) fn first(frame: &Frame, tid: u32, context: &impl Context) -> Object {
    let stamp = frame.detail.as_ref().and_then(|detail| detail.stamp);
    let ts = stamp.map_or(Value::Time(frame.ts.cast_signed()), Value::micros);
    let mut event = common_keys(frame, phase(frame), ts, [context.pid(), tid]);
    match &frame.detail {
        Some(detail) if !detail.fields.is_empty() => match context.fields(&detail.fields) {
            Some(fields) => event.0.extend(fields.0),
            None => context.malformed(),
        },
        // A block that was cut has marks in place of its fields.
        Some(detail) if detail.bytes_cut().is_some() => {
            event.push("args", chrome::arguments(&detail.args))
        }
        _ if matches!(phase(frame), "i" | "I") => event.push("s", "t"),
        _ => {}
    }
    event
}

/// A block's `E`. It repeats the name and the category: DevTools needs them.
pub(super) fn end(frame: &Frame, ts: u64, owner: [u32; 2]) -> Object {
    common_keys(frame, "E", Value::Time(ts.cast_signed()), owner)
}

fn common_keys(frame: &Frame, phase: &str, ts: Value, owner: [u32; 2]) -> Object {
    let given = frame.detail.as_ref().and_then(|detail| detail.owner);
    let labels = frame.event(Kind::Raw, 0);
    chrome::object(&labels.name, &labels.cat, phase, given.unwrap_or(owner), ts)
}
