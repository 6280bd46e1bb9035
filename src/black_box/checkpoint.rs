//! The reading side's state at the end of a write, as JSON.
//!
//! ```text
//! { "pid", "origin": the wall-clock time of ts 0, "len": the good bytes of the trace,
//!   "unexplained": events lost without a marker, "clock": [ticks, nanos there, slope],
//!   "rings": [[serial, records read]], "lanes": [[tid, name, last time, drops reported, [frame]]],
//!   "halves": [[ticket, tag, tid, anchored, frame]] }
//! frame: [name, cat, ts, cleared, [[key, value]], null or a block's [owner, fields, stamp's bits]]
//! value: a boolean, an integer, a string, or [a float's bits]
//! ```

use std::collections::HashMap;

use ringtrace_writer::{Arg, Kind, Mark, Value};
use serde_json::{Value as Json, from_value, json};

use crate::collect::collector::Collector;
use crate::collect::frame::{Detail, Frame};
use crate::collect::live::ThisProcess;
use crate::collect::pairs::UnpairedEvent;
use crate::collect::reader::Reader;
use crate::collect::track_state::TrackState;
use crate::os;
use ringtrace_core::clock::{self, Segment};
use ringtrace_core::record::tickets::Ticket;

type Block = (Option<[u32; 2]>, String, Option<u64>);
type StoredFrame = (
    String,
    String,
    u64,
    bool,
    Vec<(String, Json)>,
    Option<Block>,
);
type StoredLane = (u32, Option<String>, u64, u64, Vec<StoredFrame>);
type StoredHalf = (u64, u8, u32, bool, StoredFrame);

pub(super) struct Checkpoint {
    pub pid: u32,
    pub origin: u64,
    pub mark: Mark,
    pub clock: Segment,
    pub rings: HashMap<u64, u64>,
    pub lanes: Vec<TrackState>,
    pub halves: Vec<(Ticket, UnpairedEvent)>,
}

pub(super) fn encode(collector: &Collector<ThisProcess>, mark: Mark) -> Vec<u8> {
    let clock = clock::segment_at(clock::ticks());
    let lane = |lane: &TrackState| -> StoredLane {
        (
            lane.tid,
            lane.name.as_deref().map(str::to_owned),
            lane.last,
            lane.reported,
            lane.frames.iter().map(store).collect(),
        )
    };
    let half = |(ticket, half): (Ticket, &UnpairedEvent)| -> StoredHalf {
        (
            ticket.0,
            half.tag,
            half.tid,
            half.anchored,
            store(&half.frame),
        )
    };
    let checkpoint = json!({
        "pid": os::pid(),
        "origin": clock::unix_origin(),
        "len": mark.len,
        "unexplained": mark.unexplained,
        "clock": [clock.start, clock.nanos, clock.slope],
        "rings": collector.readers().iter().flat_map(Reader::positions).collect::<Vec<_>>(),
        "lanes": collector.lanes().map(lane).collect::<Vec<_>>(),
        "halves": collector.decoder.pairs.waiting().map(half).collect::<Vec<_>>(),
    });
    checkpoint.to_string().into_bytes()
}

fn store(frame: &Frame) -> StoredFrame {
    let event = frame.event(Kind::Instant, 0);
    let arg = |arg: &Arg| {
        let value = match &arg.value {
            Value::Bool(flag) => json!(flag),
            Value::Int(int) => json!(int),
            Value::Str(text) => json!(text),
            Value::Float(float) => json!([float.to_bits()]),
        };
        (arg.key.to_owned(), value)
    };
    let block = frame.detail.as_ref().filter(|detail| detail.is_block);
    let block = block.map(|detail| {
        (
            detail.owner,
            detail.fields.clone(),
            detail.stamp.map(f64::to_bits),
        )
    });
    (
        event.name.to_string(),
        event.cat.to_string(),
        frame.ts,
        frame.cleared,
        event.args.iter().map(arg).collect(),
        block,
    )
}

/// `None` if the bytes are not a checkpoint.
pub(super) fn decode(bytes: &[u8]) -> Option<Checkpoint> {
    let mut stored: serde_json::Map<String, Json> = serde_json::from_slice(bytes).ok()?;
    let mut take = |key| stored.remove(key);
    let [start, nanos, slope] = from_value(take("clock")?).ok()?;
    let lane = |(tid, name, last, reported, frames): StoredLane| {
        let mut lane = TrackState::new(tid);
        (lane.name, lane.last, lane.reported) = (name.map(Into::into), last, reported);
        lane.frames = frames.into_iter().map(load).collect::<Option<_>>()?;
        Some(lane)
    };
    let half = |(ticket, tag, tid, anchored, frame): StoredHalf| {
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
        mark: Mark {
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
        lanes: from_value::<Vec<_>>(take("lanes")?)
            .ok()?
            .into_iter()
            .map(lane)
            .collect::<Option<_>>()?,
        halves: from_value::<Vec<_>>(take("halves")?)
            .ok()?
            .into_iter()
            .map(half)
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
            fields,
            stamp: stamp.map(f64::from_bits),
            ..detail
        };
    }
    Some(Frame {
        cleared,
        ..Frame::new("", "", ts, Some(Box::new(detail)))
    })
}
