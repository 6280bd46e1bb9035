//! Items, in the order of their times, to Chrome events as JSON.
//!
//! A slice of a thread's own track becomes an `X`. One of any other track becomes an async span, with the track as
//! its id.

use anyhow::Result;
use foldhash::HashMap;
use ringtrace_writer::json::spell;
use ringtrace_writer::pftrace::schema::VALUE_SUFFIX;
use ringtrace_writer::{Buffer, Object, Value, chrome};

use super::tracks::Tracks;
use super::{Item, Skipped, kind};
use crate::read::{Field, Json};
use crate::spool::SpoolReader;

type Out<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// Where an event goes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Place {
    thread: [i64; 2],
    /// Its track, unless that is the thread's own.
    other_track: Option<u64>,
}

/// A slice that has begun.
struct Begun {
    item: Item,
    keys: Vec<u8>,
    /// The slices and arrows in it that began at the same time. They come after it, since on a tie a viewer goes by
    /// the file's order.
    tied: Vec<Buffer>,
}

pub struct Emitter<'a> {
    tracks: &'a Tracks,
    skipped: &'a mut Skipped,
    open: HashMap<Place, Vec<Begun>>,
    /// The number of the arrow that each flow is drawing, and how many there have been.
    flows: HashMap<u64, u64>,
    arrows: u64,
    stray_ends: u64,
}

/// An event with these `keys`, and then with `more`.
fn spell_event(phase: u8, place: Place, ts: i64, keys: &[u8], more: &[(&str, Value)]) -> Buffer {
    let mut out = Buffer::default();
    out.put(&[b"{\"ph\":\"", &[phase][..], b"\"", keys].concat());
    let [pid, tid] = place.thread.map(Value::Int);
    for (key, value) in [("pid", pid), ("tid", tid), ("ts", Value::Time(ts))]
        .iter()
        .chain(more)
    {
        out.put(b",");
        spell::member(&mut out, key, value);
    }
    out.put(b"}");
    out
}

fn map_of(key: &'static str, value: Value) -> Value {
    Value::Map(Object(vec![(key.into(), value)]))
}

/// An async event of the place's track.
fn spell_async(phase: u8, place: Place, ts: i64, keys: &[u8]) -> Buffer {
    let id = Value::Str(format!("{:#x}", place.other_track.unwrap_or(0)));
    spell_event(phase, place, ts, keys, &[("id2", map_of("local", id))])
}

impl<'a> Emitter<'a> {
    pub fn new(tracks: &'a Tracks, skipped: &'a mut Skipped) -> Self {
        let (open, flows) = Default::default();
        Self {
            tracks,
            skipped,
            open,
            flows,
            arrows: 0,
            stray_ends: 0,
        }
    }

    pub fn metadata(&self, anchor: Option<i64>, out: Out<'_>) -> Result<()> {
        for (&(pid, tid), name) in &self.tracks.names {
            let place = Place {
                thread: [pid, tid.unwrap_or(pid)],
                other_track: None,
            };
            let what = tid.map_or("process_name", |_| "thread_name");
            let keys = [
                ("name", what.into()),
                ("args", map_of("name", name.as_str().into())),
            ];
            out(&spell_event(b'M', place, 0, b"", &keys))?;
        }
        let pid = self
            .tracks
            .names
            .keys()
            .next()
            .map_or(0, |(pid, _)| *pid as u32);
        let clock = anchor.map(|anchor| spell::to_string(&Value::Map(chrome::clock(pid, anchor))));
        clock.map_or(Ok(()), |clock| out(clock.as_bytes()))
    }

    fn place(&self, item: &Item) -> Place {
        let owner = self.tracks.owner(item.track);
        let thread = owner.map_or(item.thread, |(pid, tid)| [pid, tid.unwrap_or(pid)]);
        let is_threads = match item.track {
            0 if owner.is_none() => item.thread != [0; 2],
            track => self
                .tracks
                .get(track)
                .is_some_and(|track| track.tid.is_some()),
        };
        Place {
            thread,
            other_track: (!is_threads).then_some(item.track),
        }
    }

    pub fn item(&mut self, item: &Item, spool: &mut SpoolReader, out: Out<'_>) -> Result<()> {
        let (place, ts) = (self.place(item), item.ts);
        let is_async = place.other_track.is_some();
        match item.kind {
            kind::INTEGER | kind::DOUBLE => return out(&self.sample(item, place)),
            kind::FLOW | kind::ENDING_FLOW => return self.flow(item, place, out),
            _ => {}
        }
        let keys = spool.get(item.value)?;
        match item.kind {
            kind::BEGIN | b'B' => {
                if is_async {
                    out(&spell_async(b'b', place, ts, keys))?;
                }
                let (keys, tied) = (keys.to_vec(), Vec::new());
                self.open.entry(place).or_default().push(Begun {
                    item: *item,
                    keys,
                    tied,
                });
                Ok(())
            }
            kind::END | b'E' => self.end(place, ts, &keys[item.label_bytes as usize..], out),
            kind::INSTANT if is_async => out(&spell_async(b'n', place, ts, keys)),
            kind::INSTANT => out(&spell_event(b'i', place, ts, keys, &[("s", "t".into())])),
            b'S' => out(&spell_event(b'b', place, ts, keys, &[])),
            b'F' => out(&spell_event(b'e', place, ts, keys, &[])),
            phase => out(&spell_event(phase, place, ts, keys, &[])),
        }
    }

    fn end(&mut self, place: Place, ts: i64, further_keys: &[u8], out: Out<'_>) -> Result<()> {
        let stack = self.open.entry(place).or_default();
        let Some(mut begun) = stack.pop() else {
            self.stray_ends += 1;
            return Ok(());
        };
        let (start, label) = (begun.item.ts, begun.item.label_bytes as usize);
        if place.other_track.is_some() {
            if stack.is_empty() {
                self.open.remove(&place);
            }
            return out(&spell_async(
                b'e',
                place,
                ts,
                &[&begun.keys[..label], further_keys].concat(),
            ));
        }
        if !further_keys.is_empty() {
            add_arguments(&mut begun.keys, label, further_keys);
        }
        let dur = [("dur", Value::Time(ts.saturating_sub(start)))];
        let mut events = [spell_event(b'X', place, start, &begun.keys, &dur)]
            .into_iter()
            .chain(begun.tied);
        match stack.last_mut() {
            Some(outer) if outer.item.ts == start => outer.tied.extend(events),
            _ => events.try_for_each(|event| out(&event))?,
        }
        Ok(())
    }

    fn sample(&self, item: &Item, place: Place) -> Buffer {
        let track = self.tracks.get(item.track);
        let unit = track
            .and_then(|track| track.counter)
            .map_or(1, |it| it.unit);
        let value = match item.kind {
            kind::INTEGER => Value::Int(item.value.cast_signed().saturating_mul(unit)),
            _ => Value::Float(f64::from_bits(item.value) * unit as f64),
        };
        let name = track.and_then(|track| track.name.as_deref()).unwrap_or("");
        let name = name.strip_suffix(VALUE_SUFFIX).unwrap_or(name);
        let mut keys = vec![
            ("name", name.into()),
            ("cat", "".into()),
            ("args", map_of("value", value)),
        ];
        // In JSON a counter is its process's, so a thread's needs an id.
        if let Some((_, Some(tid))) = self.tracks.owner(item.track) {
            keys.push(("id", Value::Str(tid.to_string())));
        }
        spell_event(b'C', place, item.ts, b"", &keys)
    }

    fn flow(&mut self, item: &Item, place: Place, out: Out<'_>) -> Result<()> {
        if place.other_track.is_some() {
            self.skipped.add("async arrow end");
            return Ok(());
        }
        let (phase, arrow) = match (self.flows.get(&item.value).copied(), item.kind) {
            (Some(arrow), kind::FLOW) => (b't', arrow),
            (Some(arrow), _) => {
                self.flows.remove(&item.value);
                (b'f', arrow)
            }
            (None, kind::FLOW) => {
                self.arrows += 1;
                self.flows.insert(item.value, self.arrows);
                (b's', self.arrows)
            }
            (None, _) => return Ok(()),
        };
        let keys = [("id", Value::count(arrow)), ("bp", "e".into())];
        let event = spell_event(
            phase,
            place,
            item.ts,
            br#","name":"flow","cat":"flow""#,
            &keys,
        );
        match self.open.get_mut(&place).and_then(|stack| stack.last_mut()) {
            Some(begun) if begun.item.ts == item.ts => begun.tied.push(event),
            _ => out(&event)?,
        }
        Ok(())
    }

    /// Emits the threads' slices that never ended. Returns how many ends had no begin.
    pub fn finish(self, out: Out<'_>) -> Result<u64> {
        let mut open = Vec::from_iter(self.open);
        open.retain(|(place, _)| place.other_track.is_none());
        open.sort_by_key(|(place, _)| *place);
        for (place, stack) in open {
            for Begun { item, keys, tied } in stack {
                out(&spell_event(b'B', place, item.ts, &keys, &[]))?;
                tied.iter().try_for_each(|event| out(event))?;
            }
        }
        Ok(self.stray_ends)
    }
}

/// Adds the arguments among the keys of an end to those of its begin, which follow the `label`.
fn add_arguments(keys: &mut Vec<u8>, label: usize, of_end: &[u8]) {
    let object = |keys: &[u8]| [br#"{"":0"#, keys, b"}"].concat();
    let (begin, end) = (object(&keys[label..]), object(of_end));
    let [first, last] = [&begin, &end].map(|text| Field::Json(Json(text)).get("args"));
    let mut text = Buffer::default();
    Json(&begin).members(|key, value| {
        if !matches!(key.unquoted(), b"" | b"args") {
            text.put(&[b",", key.0, b":", value.0].concat());
        }
    });
    text.put(b",");
    spell::member(&mut text, "args", &first.merged_with(last));
    keys.splice(label.., text.iter().copied());
}
