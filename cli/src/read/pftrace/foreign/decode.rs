//! Packets to items that no longer depend on their sequence.

use std::collections::BTreeMap;

use ringtrace_writer::json::spell;
use ringtrace_writer::pftrace::schema::{PACKET, defaults, event, interned, legacy, owner, packet};
use ringtrace_writer::{Buffer, Object, Value};

use super::clocks::{Clocks, OwnClocks};
use super::tracks::Tracks;
use super::{Item, Skipped, kind};
use crate::read::pftrace::values::ValueReader;
use crate::read::pftrace::wire::{self, Malformed, WireField, bytes, value};

const UNDEFINED: Malformed = "it uses a text that was not defined";

#[derive(Default)]
pub struct Decoder {
    sequences: BTreeMap<u64, Sequence>,
    pub clocks: Clocks,
    pub tracks: Tracks,
    /// The present packet's items, each with its keys if it has any.
    pub ready: Vec<(Item, Option<Buffer>)>,
    pub skipped: Skipped,
    /// The events that lack a text or a clock, and the places where the writer lost packets.
    pub unusable: u64,
    pub losses: u64,
}

#[derive(Default)]
struct Sequence {
    clocks: OwnClocks,
    state: IncrementalState,
    is_known: bool,
    /// Packets are lost, so the state is not to be trusted until it is cleared.
    is_broken: bool,
}

#[derive(Default)]
struct IncrementalState {
    clock: Option<u64>,
    track: u64,
    /// The tracks of the extra integers and doubles.
    extra_tracks: [Vec<u64>; 2],
    /// By their field in `InternedData`, and their number.
    texts: BTreeMap<(u32, u64), String>,
    /// The latest value of each counter whose samples are steps.
    sums: BTreeMap<u64, i64>,
    /// From a `ThreadDescriptor` outside a track.
    thread: [i64; 2],
    micros: i64,
}

/// The fields of a `TrackEvent`.
#[derive(Default)]
struct Fields<'a> {
    kind: u64,
    track: Option<u64>,
    name: Option<WireField<'a>>,
    categories: Vec<WireField<'a>>,
    legacy: &'a [u8],
    sample: Option<(u8, u64)>,
    micros: Option<WireField<'a>>,
    /// The flows that go on, and those that end.
    flows: [Vec<u64>; 2],
    /// For integers and for doubles.
    extra_tracks: [Vec<u64>; 2],
    extra_values: [Vec<u64>; 2],
}

impl<'a> Fields<'a> {
    fn of(message: &'a [u8], skipped: &mut Skipped) -> Result<Self, Malformed> {
        let mut it = Self::default();
        wire::fields(message, |field| {
            match field.number {
                event::TYPE => it.kind = field.value,
                event::TRACK => it.track = Some(field.value),
                event::NAME_ID | event::NAME => it.name = Some(field),
                event::CATEGORY_ID | event::CATEGORY => it.categories.push(field),
                event::LEGACY => it.legacy = field.bytes,
                event::INTEGER => it.sample = Some((kind::INTEGER, field.value)),
                event::DOUBLE => it.sample = Some((kind::DOUBLE, field.value)),
                event::MICROS | event::MICROS_STEP => it.micros = Some(field),
                event::FLOWS | event::OLD_FLOWS => {
                    field.add_to(&mut it.flows[0], field.number == event::FLOWS)?
                }
                event::ENDING_FLOWS => field.add_to(&mut it.flows[1], true)?,
                event::OLD_ENDING_FLOWS => field.add_to(&mut it.flows[1], false)?,
                event::EXTRA_INTEGER_TRACKS => field.add_to(&mut it.extra_tracks[0], false)?,
                event::EXTRA_DOUBLE_TRACKS => field.add_to(&mut it.extra_tracks[1], false)?,
                event::EXTRA_INTEGERS => field.add_to(&mut it.extra_values[0], false)?,
                event::EXTRA_DOUBLES => field.add_to(&mut it.extra_values[1], true)?,
                event::ARGUMENT => {}
                _ => skipped.add("typed field"),
            }
            Ok(())
        })?;
        Ok(it)
    }
}

impl Decoder {
    pub fn note_damage(&mut self) {
        (self.sequences.values_mut()).for_each(|sequence| sequence.is_broken = true);
    }

    pub fn packet(&mut self, message: &[u8]) -> Result<(), Malformed> {
        use packet::*;
        let [nested, id, flags, clears, follows_loss, stamp, clock] = wire::pick(
            message,
            [
                PACKET,
                SEQUENCE,
                FLAGS,
                CLEARS_STATE,
                FOLLOWS_LOSS,
                TIMESTAMP,
                CLOCK,
            ],
        )?;
        if nested.is_some_and(|field| {
            field.bytes.len() > 1
                && wire::pick(field.bytes, [SEQUENCE]).is_ok_and(|[it]| it.is_some())
        }) {
            return Err("it holds another packet");
        }
        let [flags, clears, follows_loss] =
            [flags, clears, follows_loss].map(|it| value(it).unwrap_or(0));
        let sequence = self.sequences.entry(value(id).unwrap_or(0)).or_default();
        // The first packet of a sequence says so too.
        if std::mem::replace(&mut sequence.is_known, true) && follows_loss != 0 {
            (self.losses, sequence.is_broken) = (self.losses + 1, true);
        }
        if flags & STATE_CLEARED != 0 || clears != 0 {
            (sequence.state, sequence.is_broken) = Default::default();
        }
        let (mut event, mut is_read) = (None, false);
        wire::fields(message, |field| {
            match field.number {
                EVENT => event = Some(field.bytes),
                INTERNED => sequence.state.intern(field.bytes)?,
                DEFAULTS => sequence.state.set_defaults(field.bytes)?,
                CLOCK_SNAPSHOT => self.clocks.snapshot(field.bytes, &mut sequence.clocks)?,
                TRACK => self.tracks.describe(field.bytes)?,
                PROCESS => _ = self.tracks.process(field.bytes)?,
                THREAD => {
                    let [micros] = wire::pick(field.bytes, [owner::FIRST_MICROS])?;
                    sequence.state.micros = value(micros).unwrap_or(0).cast_signed();
                    sequence.state.thread = self.tracks.thread(field.bytes)?;
                }
                ZSTD => self.skipped.add("zstd-compressed packet"),
                _ => return Ok(()),
            }
            is_read = true;
            Ok(())
        })?;
        // A packet of any kind moves an incremental clock.
        let clock = value(clock).or(sequence.state.clock);
        let ts =
            value(stamp).and_then(|stamp| self.clocks.time(clock, stamp, &mut sequence.clocks));
        let Some(event) = event else {
            if !is_read {
                self.skipped.add("other packet");
            }
            return Ok(());
        };
        let fields = Fields::of(event, &mut self.skipped)?;
        let ts = ts.or_else(|| sequence.state.legacy_time(fields.micros?));
        let Some(ts) = ts.filter(|_| !(sequence.is_broken && flags & NEEDS_STATE != 0)) else {
            self.unusable += 1;
            return Ok(());
        };
        let (track, thread) = (
            fields.track.unwrap_or(sequence.state.track),
            sequence.state.thread,
        );
        let item = Item {
            ts,
            track,
            thread,
            ..Item::default()
        };
        for (item, is_built_in) in sequence.state.samples(&fields, item, &self.tracks) {
            match is_built_in {
                true => self.skipped.add("thread time"),
                false => self.ready.push((item, None)),
            }
        }
        if fields.kind == event::COUNTER {
            return Ok(());
        }
        let mut values = ValueReader::default();
        let decoded = sequence.state.item(event, &fields, item, &mut values);
        (0..values.typed).for_each(|_| self.skipped.add("typed field"));
        match decoded {
            Ok(Some((item, keys))) => {
                // An arrow comes while its slice is open.
                let at = self.ready.len();
                for (kind, ids) in [kind::FLOW, kind::ENDING_FLOW]
                    .into_iter()
                    .zip(&fields.flows)
                {
                    self.ready.extend(ids.iter().map(|&value| {
                        (
                            Item {
                                kind,
                                value,
                                ..item
                            },
                            None,
                        )
                    }));
                }
                let is_end = matches!(item.kind, kind::END | b'E');
                self.ready.insert(
                    if is_end { self.ready.len() } else { at },
                    (item, Some(keys)),
                );
            }
            Ok(None) => self.skipped.add("other event"),
            Err(UNDEFINED) => self.unusable += 1,
            Err(cause) => return Err(cause),
        }
        Ok(())
    }
}

impl IncrementalState {
    fn intern(&mut self, message: &[u8]) -> Result<(), Malformed> {
        use interned::{CATEGORIES, ID, KEYS, NAMES, STRINGS, TEXT};
        wire::fields(message, |entry| {
            if matches!(entry.number, CATEGORIES | NAMES | KEYS | STRINGS) {
                let [id, text] = wire::pick(entry.bytes, [ID, TEXT])?;
                let text = String::from_utf8_lossy(bytes(text)).into_owned();
                self.texts
                    .insert((entry.number, value(id).unwrap_or(0)), text);
            }
            Ok(())
        })
    }

    fn set_defaults(&mut self, message: &[u8]) -> Result<(), Malformed> {
        let [clock, event] = wire::pick(message, [packet::CLOCK, defaults::EVENT])?;
        // `TrackEventDefaults` has the numbers of `TrackEvent`.
        let fields = Fields::of(bytes(event), &mut Skipped::default())?;
        (self.clock, self.track) = (value(clock), fields.track.unwrap_or(0));
        self.extra_tracks = fields.extra_tracks;
        Ok(())
    }

    fn legacy_time(&mut self, micros: WireField<'_>) -> Option<i64> {
        let mut time = micros.value.cast_signed();
        if micros.number == event::MICROS_STEP {
            time = time.checked_add(self.micros)?;
            self.micros = time;
        }
        time.checked_mul(1000)
    }

    /// The event's own sample and its extra ones, each with whether its counter is a built-in one.
    fn samples(&mut self, fields: &Fields<'_>, item: Item, tracks: &Tracks) -> Vec<(Item, bool)> {
        let (kind, value) = fields.sample.unwrap_or((kind::INTEGER, 0));
        let mut samples = Vec::from_iter((fields.kind == event::COUNTER).then_some(Item {
            kind,
            value,
            ..item
        }));
        for (at, kind) in [kind::INTEGER, kind::DOUBLE].into_iter().enumerate() {
            let given = Some(&fields.extra_tracks[at]).filter(|tracks| !tracks.is_empty());
            let pairs = given
                .unwrap_or(&self.extra_tracks[at])
                .iter()
                .zip(&fields.extra_values[at]);
            samples.extend(pairs.map(|(&track, &value)| Item {
                kind,
                track,
                value,
                ..item
            }));
        }
        let resolve = |mut sample: Item| {
            let counter = tracks.get(sample.track).and_then(|track| track.counter);
            if counter.is_some_and(|it| it.is_incremental) && sample.kind == kind::INTEGER {
                let sum = self.sums.entry(sample.track).or_default();
                *sum = sum.wrapping_add(sample.value.cast_signed());
                sample.value = sum.cast_unsigned();
            }
            (sample, counter.is_some_and(|it| it.is_built_in))
        };
        samples.into_iter().map(resolve).collect()
    }

    /// A slice's begin or end, an instant, or a legacy event, with its keys. `None` for any other.
    fn item(
        &self,
        message: &[u8],
        fields: &Fields<'_>,
        mut item: Item,
        values: &mut ValueReader,
    ) -> Result<Option<(Item, Buffer)>, Malformed> {
        let texts = |sort, id| self.texts.get(&(sort, id)).cloned().ok_or(UNDEFINED);
        let text = |sort, field: WireField<'_>| match field.number {
            event::NAME | event::CATEGORY => Ok(field.text().into_owned()),
            _ => texts(sort, field.value),
        };
        let [phase, name, pid, tid] = wire::pick(
            fields.legacy,
            [legacy::PHASE, legacy::NAME_ID, legacy::PID, legacy::TID],
        )?;
        item.kind = match (value(phase).map(u8::try_from), fields.kind) {
            (Some(Ok(phase)), _) if b"BEXiIRbenstfSF".contains(&phase) => phase,
            (None, event::BEGIN) => kind::BEGIN,
            (None, event::END) => kind::END,
            (None, event::INSTANT) => kind::INSTANT,
            _ => return Ok(None),
        };
        if let (0, Some(id)) = (item.track, value(pid)) {
            item.thread = [id.cast_signed(); 2];
        }
        item.thread[1] = value(tid).map_or(item.thread[1], u64::cast_signed);

        let mut keys = Buffer::default();
        let add = |keys: &mut Buffer, key: &str, value: &Value| {
            keys.put(b",");
            spell::member(keys, key, value);
        };
        if let Some(name) = fields.name.or(name) {
            add(&mut keys, "name", &Value::Str(text(interned::NAMES, name)?));
        }
        let categories = fields
            .categories
            .iter()
            .map(|field| text(interned::CATEGORIES, *field));
        add(
            &mut keys,
            "cat",
            &Value::Str(categories.collect::<Result<Vec<_>, _>>()?.join(",")),
        );
        item.label_bytes = keys.len() as u32;
        for (key, value) in &legacy_keys(fields.legacy, item.kind)?.0 {
            add(&mut keys, key, value);
        }
        let args = values.arguments(message, &texts)?;
        if args != Value::Map(Object::default()) {
            add(&mut keys, "args", &args);
        }
        Ok(Some((item, keys)))
    }
}

/// What a `LegacyEvent` of this phase has, as the keys that it had in JSON.
fn legacy_keys(message: &[u8], phase: u8) -> Result<Object, Malformed> {
    let (mut keys, mut scope) = (Object::default(), "t");
    wire::fields(message, |field| {
        let id = || Value::Str(format!("{:#x}", field.value));
        let scoped = |scope: &'static str| Value::Map(Object(vec![(scope.into(), id())]));
        match field.number {
            legacy::MICROS => keys.push("dur", Value::Int(field.value.cast_signed())),
            legacy::ID => keys.push("id", id()),
            legacy::LOCAL_ID => keys.push("id2", scoped("local")),
            legacy::GLOBAL_ID => keys.push("id2", scoped("global")),
            legacy::BIND_ID => keys.push("bind_id", id()),
            legacy::BIND_TO_ENCLOSING if field.value != 0 => keys.push("bp", "e"),
            legacy::FLOW_DIRECTION => {
                keys.push("flow_in", Value::Bool(field.value & legacy::FLOW_IN != 0));
                keys.push("flow_out", Value::Bool(field.value & legacy::FLOW_OUT != 0));
            }
            legacy::INSTANT_SCOPE if field.value == legacy::SCOPE_GLOBAL => scope = "g",
            legacy::INSTANT_SCOPE if field.value == legacy::SCOPE_PROCESS => scope = "p",
            _ => {}
        }
        Ok(())
    })?;
    if matches!(phase, b'i' | b'I') {
        keys.push("s", scope);
    }
    Ok(keys)
}
