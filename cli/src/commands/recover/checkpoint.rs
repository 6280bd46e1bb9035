//! A black box's checkpoint, whose layout is at the top of the library's `black_box/checkpoint.rs`.

use std::collections::HashMap;

use ringtrace::__private::{Detail, Frame, TrackState, UnpairedEvent};
use ringtrace_core::clock::Segment;
use ringtrace_core::record::tickets::Ticket;
use ringtrace_writer::{Arg, FilePosition, Value};
use serde_json::{Value as Json, from_value};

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

pub(super) struct Checkpoint {
    pub pid: u32,
    pub origin: u64,
    pub mark: FilePosition,
    pub clock: Segment,
    pub rings: HashMap<u64, u64>,
    pub states: Vec<TrackState>,
    pub unpaired: Vec<(Ticket, UnpairedEvent)>,
}

/// `None` if the bytes are not a checkpoint.
pub(super) fn decode(bytes: &[u8]) -> Option<Checkpoint> {
    let mut stored: serde_json::Map<String, Json> = serde_json::from_slice(bytes).ok()?;
    let mut take = |key| stored.remove(key);
    let [start, nanos, slope] = from_value(take("clock")?).ok()?;
    let state = |(tid, name, last, reported, frames): StoredTrack| {
        let mut state = TrackState::new(tid);
        (state.name, state.last, state.reported) = (name.map(Into::into), last, reported);
        state.frames = frames.into_iter().map(load).collect::<Option<_>>()?;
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
