//! Packets to events, with the tracks, names and clocks that earlier packets have defined.

use std::collections::BTreeMap;
use std::rc::Rc;

use ringtrace_writer::pftrace::schema::{
    VALUE_SUFFIX, argument, clock, defaults, event, interned, legacy, owner, packet, private, track,
};
use ringtrace_writer::pftrace::{STATELESS, Sort};
use ringtrace_writer::{Object, Value};

use super::values::ValueReader;
use super::wire::{self, Malformed, WireField};
use crate::read::event::{Event, Id};
use crate::read::field::Field;

const NO_TRACK: Malformed = "its track was not described";

#[derive(Default)]
pub struct State {
    sequences: BTreeMap<u64, Sequence>,
    tracks: BTreeMap<u64, Track>,
    /// Whether the start of the file is lost. An event whose sequence or track began there is then
    /// `skipped`, and no error.
    pub start_is_lost: bool,
    pub skipped: u64,
    /// Finished events, for the caller to take.
    pub ready: Vec<Decoded>,
}

#[derive(Default)]
struct Sequence {
    clock: Option<u64>,
    track: Option<u64>,
    clocks: BTreeMap<u64, u64>,
    /// Interned texts, for each [`Sort`].
    texts: [BTreeMap<u64, Rc<str>>; 3],
}

#[derive(Default)]
struct Track {
    /// A counter's name.
    name: Rc<str>,
    /// A thread's `pid` and `tid`.
    thread: Option<Rc<[Value; 2]>>,
    /// The spans that have begun, outermost first, each with the ended spans inside it that began
    /// at the same time. Those must come after it, because of two equal `X` events a viewer takes
    /// the first for the outer one.
    open: Vec<(Decoded, Vec<Decoded>)>,
}

/// An event that owns its values, since a span has to wait for its end.
pub struct Decoded {
    pub offset: u64,
    pub values: ValueReader,
    phase: u8,
    ts: u64,
    dur: Option<u64>,
    thread: Option<Rc<[Value; 2]>>,
    name: Option<Rc<str>>,
    cat: Option<Rc<str>>,
    /// A map of all other keys.
    keys: Value,
}

impl Decoded {
    /// `None` if its embedded JSON, or its thread's, is damaged.
    #[inline]
    pub fn event(&self) -> Option<Event<'_>> {
        let [pid, tid] = self.thread.as_deref().filter(|_| !self.values.damaged)?;
        let mut event = Event {
            keys: Field::Typed(&self.keys),
            offset: self.offset,
            phase: self.phase,
            ts: self.ts.try_into().ok(),
            dur: self.dur.and_then(|dur| dur.try_into().ok()),
            pid: Id::new(Field::Typed(pid)),
            tid: Id::new(Field::Typed(tid)),
            name: self.name.as_deref().map_or(Field::Absent, Field::Str),
            cat: Field::Str(self.cat.as_deref().unwrap_or("")),
            ..Event::default()
        };
        event
            .keys
            .members(|key, value| event.set(key.unquoted(), value));
        Some(event)
    }
}

fn bytes(field: Option<WireField<'_>>) -> &[u8] {
    field.map_or(&[], |field| field.bytes)
}

fn value(field: Option<WireField<'_>>) -> Option<u64> {
    field.map(|field| field.value)
}

fn map_of(key: &'static str, value: Value) -> Value {
    Value::Map(Object(vec![(key.into(), value)]))
}

impl State {
    /// Takes the packet at `offset`. Returns the event that it holds as JSON text, or no bytes.
    pub fn packet<'a>(&mut self, message: &'a [u8], offset: u64) -> Result<&'a [u8], Malformed> {
        let (mut id, mut stamp, mut clock) = (0, 0, None);
        let (mut content, mut json, mut rest, mut ids) = (None, None, None, None);
        wire::fields(message, |field| {
            match field.number {
                packet::SEQUENCE => id = field.value,
                packet::TIMESTAMP => stamp = field.value,
                packet::CLOCK => clock = Some(field.value),
                packet::EVENT | packet::INTERNED | packet::DEFAULTS | packet::TRACK => {
                    content = Some(field)
                }
                private::JSON => json = Some(field),
                private::REST => rest = Some(field.bytes),
                private::IDS => ids = Some(field.bytes),
                _ => {}
            }
            Ok(())
        })?;
        let Some(content) = content else {
            return Ok(bytes(json));
        };
        let sequence = self.sequences.entry(id).or_default();
        match content.number {
            packet::TRACK => self.describe(content.bytes, ids)?,
            packet::DEFAULTS => sequence.restart(content.bytes)?,
            packet::INTERNED => sequence.intern(content.bytes)?,
            _ => {
                if let Some(clock @ clock::FIRST_OWN..) = clock.or(sequence.clock) {
                    let last = sequence.clocks.entry(clock).or_default();
                    *last = last.saturating_add(stamp);
                    stamp = *last;
                }
                if json.is_none() {
                    self.event(id, stamp, content.bytes, rest, offset)?;
                }
            }
        }
        Ok(bytes(json))
    }

    fn describe(&mut self, message: &[u8], ids: Option<&[u8]>) -> Result<(), Malformed> {
        let [uuid, name, thread] = wire::pick(message, [track::UUID, track::NAME, track::THREAD])?;
        let uuid = value(uuid).ok_or("a track has no id")?;
        let track = self.tracks.entry(uuid).or_default();
        if let Some(ids) = ids {
            let mut values = ValueReader::default();
            let ids = values.members(ids);
            let ids = ["pid", "tid"].map(|key| ids.get(key).clone());
            track.thread = (!values.damaged).then(|| ids.into());
        } else if let Some(thread) = thread {
            let ids = wire::pick(thread.bytes, [owner::PID, owner::TID])?;
            track.thread = Some(ids.map(|id| Value::count(value(id).unwrap_or(0))).into());
        } else {
            let name = String::from_utf8_lossy(bytes(name));
            track.name = name.strip_suffix(VALUE_SUFFIX).unwrap_or(&name).into();
        }
        Ok(())
    }

    fn event(
        &mut self,
        sequence_id: u64,
        ts: u64,
        message: &[u8],
        rest: Option<&[u8]>,
        offset: u64,
    ) -> Result<(), Malformed> {
        let (mut kind, mut track, mut legacy, mut has_args) = (0, None, None, false);
        let (mut name, mut cat, mut sample) = (None, None, Value::Int(0));
        wire::fields(message, |field| {
            match field.number {
                event::TYPE => kind = field.value,
                event::TRACK => track = Some(field.value),
                event::NAME_ID | event::NAME => name = Some(field),
                event::CATEGORY_ID | event::CATEGORY => cat = Some(field),
                event::LEGACY => legacy = Some(field),
                event::INTEGER => sample = Value::Int(field.value.cast_signed()),
                event::DOUBLE => sample = Value::Float(f64::from_bits(field.value)),
                event::ARGUMENT => has_args = true,
                _ => {}
            }
            Ok(())
        })?;
        let sequence = &self.sequences[&sequence_id];
        if self.start_is_lost
            && (track.is_some_and(|track| !self.tracks.contains_key(&track))
                || (sequence.track.is_none() && sequence_id != u64::from(STATELESS)))
        {
            self.skipped += u64::from(kind != event::END);
            return Ok(());
        }
        let thread = track.filter(|_| kind != event::COUNTER).or(sequence.track);
        let thread = thread.ok_or(NO_TRACK)?;
        if kind == event::END {
            return self.end_span(thread, ts);
        }

        let [phase, id, local_id] =
            wire::pick(bytes(legacy), [legacy::PHASE, legacy::ID, legacy::LOCAL_ID])?;
        let phase = match (kind, value(phase).map(u8::try_from)) {
            (event::BEGIN, _) => b'B',
            (event::INSTANT, _) => b'i',
            (event::COUNTER, _) => b'C',
            (_, Some(Ok(phase))) if phase.is_ascii_alphabetic() => phase,
            _ => return Err("its event is of an unknown type"),
        };
        let name = if kind == event::COUNTER {
            let counter = track.and_then(|track| self.tracks.get(&track));
            Some(Rc::clone(&counter.ok_or(NO_TRACK)?.name))
        } else {
            sequence.text(Sort::Name, name, event::NAME_ID)?
        };
        let cat = sequence.text(Sort::Category, cat, event::CATEGORY_ID)?;
        let track = self.tracks.get_mut(&thread).ok_or(NO_TRACK)?;

        let (mut values, mut keys) = (ValueReader::default(), Object::default());
        if let Some(rest) = rest {
            keys = values.members(rest);
        } else if let Some(id) = value(local_id) {
            keys.push("id2", map_of("local", Value::Str(format!("{id:#x}"))));
        } else if let Some(id) = value(id) {
            keys.push("id", Value::Verbatim(id.to_string()));
            keys.push("bp", "e");
        } else if kind == event::INSTANT {
            keys.push("s", "t");
        }
        if kind == event::COUNTER {
            keys.push("args", map_of("value", sample));
        }
        if has_args {
            keys.push("args", sequence.arguments(message, &mut values)?);
        }
        let decoded = Decoded {
            offset,
            values,
            phase,
            ts,
            dur: None,
            thread: track.thread.clone(),
            name,
            cat,
            keys: Value::Map(keys),
        };
        if kind == event::BEGIN {
            track.open.push((decoded, Vec::new()));
        } else {
            self.ready.push(decoded);
        }
        Ok(())
    }

    fn end_span(&mut self, thread: u64, ts: u64) -> Result<(), Malformed> {
        let open = &mut self.tracks.get_mut(&thread).ok_or(NO_TRACK)?.open;
        let (mut span, mut tied) = open.pop().ok_or("it ends no span")?;
        (span.phase, span.dur) = (b'X', Some(ts.saturating_sub(span.ts)));
        let queue = match open.last_mut() {
            Some((outer, tied)) if outer.ts == span.ts => tied,
            _ => &mut self.ready,
        };
        queue.push(span);
        queue.append(&mut tied);
        Ok(())
    }

    /// Makes the spans that never ended ready, as `B` events.
    pub fn finish(&mut self) {
        for (span, tied) in self
            .tracks
            .values_mut()
            .flat_map(|track| track.open.drain(..))
        {
            self.ready.push(span);
            self.ready.extend(tied);
        }
    }
}

impl Sequence {
    fn restart(&mut self, message: &[u8]) -> Result<(), Malformed> {
        let [clock, event] = wire::pick(message, [packet::CLOCK, defaults::EVENT])?;
        let [track] = wire::pick(bytes(event), [defaults::TRACK])?;
        *self = Self {
            clock: value(clock),
            track: value(track),
            ..Self::default()
        };
        Ok(())
    }

    fn intern(&mut self, message: &[u8]) -> Result<(), Malformed> {
        wire::fields(message, |entry| {
            let sorts = [Sort::Category, Sort::Name, Sort::Key];
            if let Some(sort) = sorts.into_iter().find(|sort| *sort as u32 == entry.number) {
                let [id, text] = wire::pick(entry.bytes, [interned::ID, interned::TEXT])?;
                let text = String::from_utf8_lossy(bytes(text)).into();
                self.texts[sort.index()].insert(value(id).unwrap_or(0), text);
            }
            Ok(())
        })
    }

    /// The text of `field`: an interned one if its number is `by_id`, and else its own bytes.
    #[inline]
    fn text(
        &self,
        sort: Sort,
        field: Option<WireField<'_>>,
        by_id: u32,
    ) -> Result<Option<Rc<str>>, Malformed> {
        let Some(id) = field.filter(|field| field.number == by_id) else {
            return Ok(field.map(|field| field.text().into()));
        };
        let known = self.texts[sort.index()].get(&id.value).cloned();
        known.ok_or("it uses a name that was not defined").map(Some)
    }

    fn arguments(&self, event: &[u8], values: &mut ValueReader) -> Result<Value, Malformed> {
        let mut args = Object::default();
        wire::fields(event, |field| {
            if field.number == event::ARGUMENT {
                let [id, in_full] = wire::pick(field.bytes, [argument::KEY_ID, argument::KEY])?;
                let key = self.text(Sort::Key, id.or(in_full), argument::KEY_ID)?;
                let key = key.as_deref().unwrap_or("").to_owned();
                args.push(key, values.annotation(field.bytes, 0)?);
            }
            Ok(())
        })?;
        Ok(Value::Map(args))
    }
}
