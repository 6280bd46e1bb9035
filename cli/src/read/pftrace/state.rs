//! Packets to events, with the tracks, names and clocks that earlier packets have defined.

use std::collections::BTreeMap;
use std::rc::Rc;

use ringtrace_writer::pftrace::schema::{
    PACKET, VALUE_SUFFIX, clock, defaults, event, interned, legacy, owner, packet, private, track,
};
use ringtrace_writer::pftrace::{MAX_TRACKS, STATELESS, Sort};
use ringtrace_writer::{Object, Value};

use super::values::ValueReader;
use super::wire::{self, Malformed, WireField, bytes, value};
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
    /// Whether packets in the middle are lost. The same then holds, and the events whose clocks have missed a step
    /// are `shifted`.
    is_damaged: bool,
    pub shifted: u64,
    pub is_version_1: bool,
    /// Finished events, for the caller to take.
    pub ready: Vec<Decoded>,
}

#[derive(Default)]
struct Sequence {
    clock: Option<u64>,
    track: Option<u64>,
    clocks: BTreeMap<u64, u64>,
    is_shifted: bool,
    /// Interned texts, for each [`Sort`].
    texts: [BTreeMap<u64, Rc<str>>; 3],
}

#[derive(Default)]
struct Track {
    /// A counter's name.
    name: Option<Rc<str>>,
    thread: Option<Thread>,
    /// The spans that have begun, outermost first, each with the ended spans inside it that began
    /// at the same time. Those must come after it, because of two equal `X` events a viewer takes
    /// the first for the outer one.
    open: Vec<(Decoded, Vec<Decoded>)>,
}

/// A `pid` and a `tid`.
#[derive(Clone)]
enum Thread {
    Numbers([u32; 2]),
    Other(Rc<[Value; 2]>),
}

/// An event that owns its values, since a span has to wait for its end.
pub struct Decoded {
    pub offset: u64,
    pub values: ValueReader,
    phase: u8,
    ts: u64,
    dur: Option<u64>,
    thread: Option<Thread>,
    name: Option<Rc<str>>,
    cat: Option<Rc<str>>,
    /// A map of all other keys.
    keys: Value,
}

impl Decoded {
    /// `None` if its embedded JSON, or its thread's, is damaged.
    #[inline]
    pub fn event(&self) -> Option<Event<'_>> {
        let [pid, tid] = match self.thread.as_ref().filter(|_| !self.values.damaged)? {
            Thread::Numbers(ids) => ids.map(|id| Id::Number(id.into())),
            Thread::Other(ids) => ids.each_ref().map(|id| Id::new(Field::Typed(id))),
        };
        let mut event = Event {
            keys: Field::Typed(&self.keys),
            offset: self.offset,
            phase: self.phase,
            ts: self.ts.try_into().ok(),
            dur: self.dur.and_then(|dur| dur.try_into().ok()),
            pid,
            tid,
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
                private::FORMAT => self.is_version_1 = field.bytes == private::SIGNATURE_1,
                // A damaged length has taken in the next packet.
                PACKET => return Err("it holds another packet"),
                _ => {}
            }
            Ok(())
        })?;
        let Some(content) = content else {
            return Ok(bytes(json));
        };
        if content.number == packet::DEFAULTS {
            self.forget_old_sequence(id);
        }
        let has_steps = clock != Some(clock::ABSOLUTE) || self.is_version_1 || self.start_is_lost;
        let sequence = self.sequences.entry(id).or_default();
        match content.number {
            packet::TRACK => self.describe(content.bytes, ids)?,
            packet::DEFAULTS => sequence.restart(content.bytes)?,
            packet::INTERNED => sequence.intern(content.bytes)?,
            _ => {
                if let Some(clock @ clock::FIRST_OWN..) =
                    clock.or(sequence.clock).filter(|_| has_steps)
                {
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

    /// Frees what a sequence that starts again has held. Version 1 gave each a new id, and used only the latest.
    fn forget_old_sequence(&mut self, id: u64) {
        let is_crowded = self.sequences.len() > 2 * MAX_TRACKS;
        let mut all = self.sequences.range(u64::from(STATELESS) + 1..);
        let old = all
            .next()
            .filter(|_| is_crowded)
            .map_or(id, |(oldest, _)| *oldest);
        let track = self.sequences.remove(&old).and_then(|old| old.track);
        if let Some(track) = track.and_then(|track| self.tracks.get_mut(&track)) {
            track.open.shrink_to_fit();
        }
    }

    /// Some packets are lost here. Any open span's end may be among them, and the next end would then be the wrong one.
    pub fn note_damage(&mut self) {
        self.is_damaged = true;
        (self.sequences.values_mut()).for_each(|sequence| sequence.is_shifted = true);
        for (_, tied) in (self.tracks.values_mut()).flat_map(|track| track.open.drain(..)) {
            self.ready.extend(tied);
        }
    }

    fn describe(&mut self, message: &[u8], ids: Option<&[u8]>) -> Result<(), Malformed> {
        let wanted = [
            track::UUID,
            track::NAME,
            track::THREAD,
            track::PARENT,
            track::COUNTER,
        ];
        let [uuid, name, thread, parent, counter] = wire::pick(message, wanted)?;
        let uuid = value(uuid).ok_or("a track has no id")?;
        let of_parent = value(parent).and_then(|parent| self.tracks.get(&parent)?.thread.clone());
        let track = self.tracks.entry(uuid).or_default();
        if let Some(ids) = ids {
            let mut values = ValueReader::default();
            let ids = values.members(ids);
            let ids = ["pid", "tid"].map(|key| ids.get(key).clone());
            track.thread = (!values.damaged).then(|| Thread::Other(ids.into()));
        } else if let Some(thread) = thread {
            let ids = wire::pick(thread.bytes, [owner::PID, owner::TID])?;
            track.thread = Some(Thread::Numbers(ids.map(|id| value(id).unwrap_or(0) as u32)));
        } else if counter.is_none() {
            track.thread = of_parent;
        } else {
            let name = String::from_utf8_lossy(bytes(name));
            track.name = Some(name.strip_suffix(VALUE_SUFFIX).unwrap_or(&name).into());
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
        if (self.start_is_lost || self.is_damaged)
            && (track
                .or(sequence.track)
                .is_some_and(|track| !self.tracks.contains_key(&track))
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

        self.shifted += u64::from(sequence.is_shifted && sequence.clock.is_some());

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
            counter.ok_or(NO_TRACK)?.name.clone()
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
        let Some((mut span, mut tied)) = open.pop() else {
            self.skipped += 1;
            return self.is_damaged.then_some(()).ok_or("it ends no span");
        };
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
        self.interned(sort, id.value).map(Some)
    }

    #[inline]
    fn interned(&self, sort: Sort, id: u64) -> Result<Rc<str>, Malformed> {
        let known = self.texts[sort.index()].get(&id).cloned();
        let known = known.or_else(|| self.is_shifted.then(|| "[Name lost]".into()));
        known.ok_or("it uses a name that was not defined")
    }

    fn arguments(&self, event: &[u8], values: &mut ValueReader) -> Result<Value, Malformed> {
        let keys = |_, id| self.interned(Sort::Key, id).map(|key| key.to_string());
        values.arguments(event, &keys)
    }
}
