//! The JSON lines of raw events and blocks.

use ringtrace_writer::Buffer;
use ringtrace_writer::json::{open_object, spell};

use super::frame::{ARGS_DROPPED, BYTES_DROPPED, Detail, Frame};

/// Which line of a frame.
#[derive(Clone, Copy)]
pub(super) enum Line {
    /// The event itself, or a block's `B`.
    First,
    /// A block's `E`, at this time. It repeats the name and the category: DevTools needs them.
    End(u64),
}

pub(super) fn phase(frame: &Frame) -> &str {
    let given = frame
        .detail
        .as_ref()
        .and_then(|detail| detail.phase.as_deref());
    given.unwrap_or(if frame.is_block() { "B" } else { "i" })
}

/// Writes a line into `out`, in place of what it held. `owner` is the `pid` and `tid` of the track.
pub(super) fn line<'a>(out: &'a mut Buffer, frame: &Frame, line: Line, owner: [u32; 2]) -> &'a str {
    let detail = frame.detail.as_deref();
    let [pid, tid] = detail.and_then(|detail| detail.owner).unwrap_or(owner);
    let names = frame.event(ringtrace_writer::Kind::Instant, tid);
    let (ph, ts, stamp, fields) = match line {
        Line::First => (
            phase(frame),
            frame.ts,
            detail.and_then(|detail| detail.stamp),
            detail.map_or("", |detail| &detail.fields),
        ),
        Line::End(ts) => ("E", ts, None, ""),
    };
    out.truncate(0);
    open_object(out, &names.name, &names.cat, ph, pid);
    spell::integer(out, tid);
    out.put(br#","ts":"#);
    match stamp {
        Some(micros) => spell::float_micros(out, micros),
        None => spell::micros(out, ts),
    }
    let is_bare_instant = fields.is_empty() && matches!(ph, "i" | "I");
    out.put(if is_bare_instant {
        br#","s":"t""#
    } else {
        fields.as_bytes()
    });
    if let (Line::First, Some(bytes)) = (line, detail.and_then(Detail::bytes_cut)) {
        let marks = format!(r#","args":{{"{ARGS_DROPPED}":true,"{BYTES_DROPPED}":{bytes}}}"#);
        out.put(marks.as_bytes());
    }
    out.put(b"}");
    str::from_utf8(out).unwrap_or_default()
}
