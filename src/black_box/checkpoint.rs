//! The reading side's state at the end of a write, as JSON.
//!
//! ```text
//! { "pid", "origin": the wall-clock time of ts 0, "len": the good bytes of the trace,
//!   "unexplained": events lost without a marker, "clock": [ticks, nanos there, slope],
//!   "rings": [[serial, records read]], "lanes": [[tid, name, last time, drops reported, [frame]]],
//!   "halves": [[ticket, tag, tid, anchored, frame]],
//!   "pinned", which may be lacking: [[tid, ts]] of the frames that a minimum duration must keep }
//! frame: [name, cat, ts, cleared, [[key, value]], null or a block's [owner, [the bytes of its fields], stamp's bits]]
//! value: a boolean, an integer, a string, or [a float's bits]
//! ```

use std::collections::HashMap;

use ringtrace_core::clock::{self, Segment};
use ringtrace_core::record::tickets::Ticket;
use ringtrace_writer::{Arg, FilePosition, Kind, Value};
use serde_json::{Value as Json, from_value, json};

use crate::collect::collector::Collector;
use crate::collect::frame::{Detail, Frame};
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
    let pinned = collector.states().flat_map(|state| {
        // A poll is judged by its task's age, which is not stored.
        let is_pinned =
            |frame: &&Frame| frame.pinned || frame.event(Kind::Instant, 0).age_micros > 0;
        (state.frames.iter().filter(is_pinned)).map(|frame| (state.tid, frame.ts))
    });
    let checkpoint = json!({
        "pid": os::pid(),
        "origin": clock::unix_origin(),
        "len": mark.len,
        "unexplained": mark.unexplained,
        "clock": [clock.start, clock.nanos, clock.slope],
        "rings": collector.readers().iter().flat_map(Reader::positions).collect::<Vec<_>>(),
        "lanes": collector.states().map(state).collect::<Vec<_>>(),
        "halves": collector.decoder.pairs.waiting().map(unpaired).collect::<Vec<_>>(),
        "pinned": pinned.collect::<Vec<_>>(),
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

type Block = (Option<[u32; 2]>, Json, Option<u64>);
type StoredFrame = (
    String,
    String,
    u64,
    bool,
    Vec<(String, Json)>,
    Option<Block>,
);
type StoredTrack = (u32, Option<String>, u64, u64, Vec<StoredFrame>);
type StoredUnpaired = (u64, u8, u32, bool, StoredFrame);

/// What a checkpoint holds.
#[allow(missing_docs)]
pub struct Checkpoint {
    pub pid: u32,
    pub origin: u64,
    pub mark: FilePosition,
    pub clock: Segment,
    pub rings: HashMap<u64, u64>,
    pub states: Vec<TrackState>,
    pub unpaired: Vec<(Ticket, UnpairedEvent)>,
}

/// `None` if the bytes are not a checkpoint.
pub fn decode(bytes: &[u8]) -> Option<Checkpoint> {
    let mut stored: serde_json::Map<String, Json> = serde_json::from_slice(bytes).ok()?;
    let mut take = |key| stored.remove(key);
    let [start, nanos, slope] = from_value(take("clock")?).ok()?;
    let pinned: Vec<(u32, u64)> = take("pinned").map_or(Ok(Vec::new()), from_value).ok()?;
    let state = |(tid, name, last, reported, frames): StoredTrack| {
        let mut state = TrackState::new(tid);
        (state.name, state.last, state.reported) = (name.map(Into::into), last, reported);
        state.frames = frames.into_iter().map(load).collect::<Option<_>>()?;
        for frame in &mut state.frames {
            frame.pinned = pinned.contains(&(tid, frame.ts));
        }
        Some(state)
    };
    let unpaired = |(ticket, tag, tid, anchored, frame): StoredUnpaired| {
        Some((
            Ticket(ticket),
            UnpairedEvent {
                tag,
                tid,
                anchored,
                frame: load(frame)?,
            },
        ))
    };
    Some(Checkpoint {
        pid: from_value(take("pid")?).ok()?,
        origin: take("origin")?.as_u64()?,
        mark: FilePosition {
            len: take("len")?.as_u64()?,
            unexplained: take("unexplained")?.as_u64()?,
        },
        clock: Segment {
            start,
            len: u64::MAX - start,
            nanos,
            slope,
        },
        rings: from_value::<Vec<_>>(take("rings")?)
            .ok()?
            .into_iter()
            .collect(),
        states: from_value::<Vec<_>>(take("lanes")?)
            .ok()?
            .into_iter()
            .map(state)
            .collect::<Option<_>>()?,
        unpaired: from_value::<Vec<_>>(take("halves")?)
            .ok()?
            .into_iter()
            .map(unpaired)
            .collect::<Option<_>>()?,
    })
}

fn load((name, cat, ts, cleared, args, block): StoredFrame) -> Option<Frame> {
    let arg = |(key, value): (String, Json)| {
        let value = match value {
            Json::Bool(flag) => Value::Bool(flag),
            Json::String(text) => Value::Str(text),
            Json::Array(bits) => Value::Float(f64::from_bits(bits.first()?.as_u64()?)),
            other => Value::Int(other.as_i64()?),
        };
        // Recovery runs once, in a process that then ends.
        Some(Arg {
            key: key.leak(),
            value,
        })
    };
    let mut detail = Detail {
        name,
        cat,
        args: args.into_iter().map(arg).collect::<Option<_>>()?,
        ..Detail::default()
    };
    if let Some((owner, fields, stamp)) = block {
        detail = Detail {
            is_block: true,
            owner,
            fields: match fields {
                Json::String(version_1) => version_1.into_bytes(),
                bytes => from_value(bytes).ok()?,
            },
            stamp: stamp.map(f64::from_bits),
            ..detail
        };
    }
    Some(Frame {
        cleared,
        ..Frame::new("", "", ts, Some(Box::new(detail)))
    })
}
