//! The reading side's state at the end of a write, as JSON.
//!
//! ```text
//! { "pid", "origin": the wall-clock time of ts 0, "len": the good bytes of the trace,
//!   "unexplained": events lost without a marker, "clock": [ticks, nanos there, slope],
//!   "rings": [[serial, records read]], "lanes": [[tid, name, last time, drops reported, [frame]]],
//!   "halves": [[ticket, tag, tid, anchored, frame]] }
//! frame: [name, cat, ts, cleared, [[key, value]], null or a block's [owner, [the bytes of its fields], stamp's bits]]
//! value: a boolean, an integer, a string, or [a float's bits]
//! ```

use ringtrace_core::clock;
use ringtrace_core::record::tickets::Ticket;
use ringtrace_writer::{Arg, FilePosition, Kind, Value};
use serde_json::{Value as Json, json};

use crate::collect::collector::Collector;
use crate::collect::frame::Frame;
use crate::collect::live::ThisProcess;
use crate::collect::pairs::UnpairedEvent;
use crate::collect::reader::Reader;
use crate::collect::track_state::TrackState;
use crate::os;

pub(super) fn encode(collector: &Collector<ThisProcess>, mark: FilePosition) -> Vec<u8> {
    let clock = clock::segment_at(clock::ticks());
    let state = |state: &TrackState| {
        let frames: Vec<_> = state.frames.iter().map(store).collect();
        json!([
            state.tid,
            state.name.as_deref(),
            state.last,
            state.reported,
            frames
        ])
    };
    let unpaired = |(ticket, unpaired): (Ticket, &UnpairedEvent)| {
        json!([
            ticket.0,
            unpaired.tag,
            unpaired.tid,
            unpaired.anchored,
            store(&unpaired.frame)
        ])
    };
    let checkpoint = json!({
        "pid": os::pid(),
        "origin": clock::unix_origin(),
        "len": mark.len,
        "unexplained": mark.unexplained,
        "clock": [clock.start, clock.nanos, clock.slope],
        "rings": collector.readers().iter().flat_map(Reader::positions).collect::<Vec<_>>(),
        "lanes": collector.states().map(state).collect::<Vec<_>>(),
        "halves": collector.decoder.pairs.waiting().map(unpaired).collect::<Vec<_>>(),
    });
    checkpoint.to_string().into_bytes()
}

fn store(frame: &Frame) -> Json {
    let event = frame.event(Kind::Instant, 0);
    let arg = |Arg { key, value }: &Arg| match value {
        Value::Bool(flag) => json!([key, flag]),
        Value::Int(int) => json!([key, int]),
        Value::Float(float) => json!([key, [float.to_bits()]]),
        text => json!([key, text.as_str()]),
    };
    let args: Vec<_> = event.args.iter().map(arg).collect();
    let block = frame.detail.as_ref().filter(|detail| detail.is_block);
    let block =
        block.map(|detail| json!([detail.owner, detail.fields, detail.stamp.map(f64::to_bits)]));
    json!([
        *event.name,
        *event.cat,
        frame.ts,
        frame.cleared,
        args,
        block
    ])
}
