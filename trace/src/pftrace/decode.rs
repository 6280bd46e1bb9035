//! Packets to events that no longer depend on their sequence.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use ringtrace::__private::counted;
use ringtrace_writer::pftrace::STATELESS;
use ringtrace_writer::pftrace::schema::{
    PACKET, defaults, event, interned, legacy, owner, packet, private,
};
use ringtrace_writer::{Object, Value};

use super::clocks::{Clocks, OwnClocks};
use super::packets::{describe, unpack};
use super::tracks::Tracks;
use super::values::ValueReader;
use super::wire::{self, Malformed, Stop, WireField, bytes, value};
use crate::json::{self, Json};
use crate::{Field, Flaw, Flaws, Phase, TraceEvent};

const UNDEFINED: Malformed = "it uses a name that was not defined";

/// Where an event goes. A track may be described later in the file, so this does not yet name the thread.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub track: u64,
    /// The `pid` and the `tid` that it has without a track, or 0.
    pub thread: [i64; 2],
    /// For a sample: its counter's track.
    pub counter: u64,
    pub form: Form,
}

/// How a packet gives its event.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Form {
    /// In Perfetto's own terms: a slice's begin or end, an instant, a sample or a flow.
    #[default]
    Typed,
    /// With the phase and the ids of Chrome's format.
    Legacy,
    /// As JSON, which has its thread too.
    Whole,
}

/// How many things of each kind were passed over.
#[derive(Default)]
pub struct Skipped(BTreeMap<&'static str, u64>);

impl Skipped {
    pub fn add(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }

    pub fn to_text(&self) -> String {
        Vec::from_iter(self.0.iter().map(|(what, count)| counted(*count, what))).join(", ")
    }
}

#[derive(Default)]
pub struct Decoder {
    /// Boxed, as are tracks, since a table may be half empty and a trace may have a million.
    sequences: HashMap<u64, Box<Sequence>>,
    pub clocks: Clocks,
    pub tracks: Tracks,
    /// Packets are lost, so it is no error if an event needs one.
    pub is_damaged: bool,
    pub flaws: Flaws,
    pub skipped: Skipped,
    /// The events that lack a text, a track or a clock; those whose clocks have missed a step; and the places where
    /// the writer lost packets.
    pub unusable: u64,
    pub shifted: u64,
    pub losses: u64,
}

#[derive(Default)]
struct Sequence {
    clocks: OwnClocks,
    state: IncrementalState,
    is_known: bool,
}

#[derive(Default)]
struct IncrementalState {
    /// Packets are lost since it was last cleared.
    is_broken: bool,
    clock: Option<u64>,
    track: u64,
    /// The tracks of the extra integers and doubles.
    extra_tracks: [Vec<u64>; 2],
    /// By their field in `InternedData`, and their number.
    texts: HashMap<(u32, u64), String>,
    /// The latest value of each counter whose samples are steps.
    sums: BTreeMap<u64, i64>,
    /// From a `ThreadDescriptor` outside a track.
    thread: [i64; 2],
    micros: i64,
}

/// The fields of a `TracePacket`, without its definitions.
#[derive(Default)]
struct PacketFields<'a> {
    sequence: u64,
    flags: u64,
    follows_loss: bool,
    stamp: Option<u64>,
    clock: Option<u64>,
    event: Option<&'a [u8]>,
    compressed: Option<WireField<'a>>,
    has_definitions: bool,
    /// Our private ones.
    json: Option<&'a [u8]>,
    rest: Option<&'a [u8]>,
    ids: Option<&'a [u8]>,
}

impl<'a> PacketFields<'a> {
    #[inline(always)]
    fn of(message: &'a [u8]) -> Result<Self, Malformed> {
        use packet::*;
        let mut it = Self::default();
        wire::fields(
            message,
            #[inline(always)]
            |field| {
                match field.number {
                    SEQUENCE => it.sequence = field.value,
                    FLAGS => it.flags |= field.value,
                    CLEARS_STATE => it.flags |= STATE_CLEARED * field.value.min(1),
                    FOLLOWS_LOSS => it.follows_loss = field.value != 0,
                    TIMESTAMP => it.stamp = Some(field.value),
                    CLOCK => it.clock = Some(field.value),
                    EVENT => it.event = Some(field.bytes),
                    DEFLATED | ZSTD => it.compressed = Some(field),
                    INTERNED
                    | DEFAULTS
                    | CLOCK_SNAPSHOT
                    | TRACK
                    | PROCESS
                    | THREAD
                    | private::FORMAT => it.has_definitions = true,
                    private::JSON => it.json = Some(field.bytes),
                    private::REST => it.rest = Some(field.bytes),
                    private::IDS => it.ids = Some(field.bytes),
                    // A damaged length has taken in the next packet. Perfetto's own field 1 has no sequence.
                    PACKET if matches!(wire::pick(field.bytes, [SEQUENCE]), Ok([Some(_)])) => {
                        return Err("it holds another packet");
                    }
                    _ => {}
                }
                Ok(())
            },
        )?;
        Ok(it)
    }
}

/// The fields of a `TrackEvent`.
#[derive(Default)]
struct EventFields<'a> {
    kind: u64,
    track: Option<u64>,
    name: Option<WireField<'a>>,
    /// The first, and any further ones.
    categories: (Option<WireField<'a>>, Vec<WireField<'a>>),
    legacy: &'a [u8],
    has_args: bool,
    /// It has more than a type, a track, and the numbers of a name and a category.
    has_more: bool,
    /// Whether it is a double, and its bits.
    sample: (bool, u64),
    micros: Option<WireField<'a>>,
    /// The flows that go on, and those that end.
    flows: [Vec<u64>; 2],
    /// For integers and for doubles.
    extra_tracks: [Vec<u64>; 2],
    extra_values: [Vec<u64>; 2],
}

impl<'a> EventFields<'a> {
    #[inline(always)]
    fn read(&mut self, message: &'a [u8], skipped: &mut Skipped) -> Result<(), Malformed> {
        use event::*;
        wire::fields(
            message,
            #[inline(always)]
            |field| {
                self.has_more |= match field.number {
                    CATEGORY_ID => self.categories.0.is_some(),
                    number => !matches!(number, TYPE | TRACK | NAME_ID),
                };
                match field.number {
                    TYPE => self.kind = field.value,
                    TRACK => self.track = Some(field.value),
                    NAME_ID | NAME => self.name = Some(field),
                    CATEGORY_ID | CATEGORY if self.categories.0.is_none() => {
                        self.categories.0 = Some(field)
                    }
                    CATEGORY_ID | CATEGORY => self.categories.1.push(field),
                    LEGACY => self.legacy = field.bytes,
                    INTEGER | DOUBLE => self.sample = (field.number == DOUBLE, field.value),
                    MICROS | MICROS_STEP => self.micros = Some(field),
                    FLOWS | OLD_FLOWS => field.add_to(&mut self.flows[0], field.number == FLOWS)?,
                    ENDING_FLOWS => field.add_to(&mut self.flows[1], true)?,
                    OLD_ENDING_FLOWS => field.add_to(&mut self.flows[1], false)?,
                    EXTRA_INTEGER_TRACKS => field.add_to(&mut self.extra_tracks[0], false)?,
                    EXTRA_DOUBLE_TRACKS => field.add_to(&mut self.extra_tracks[1], false)?,
                    EXTRA_INTEGERS => field.add_to(&mut self.extra_values[0], false)?,
                    EXTRA_DOUBLES => field.add_to(&mut self.extra_values[1], true)?,
                    ARGUMENT => self.has_args = true,
                    _ => skipped.add("typed field"),
                }
                Ok(())
            },
        )
    }
}

/// The JSON object for the keys of a private field, which has a comma before each.
fn object_of(keys: &[u8]) -> Option<Vec<u8>> {
    let object = [b"{", keys.strip_prefix(b",").unwrap_or(keys), b"}"].concat();
    Json::parse(&object).is_some().then_some(object)
}

impl Decoder {
    pub fn note_damage(&mut self) {
        self.is_damaged = true;
        (self.sequences.values_mut()).for_each(|sequence| sequence.state.is_broken = true);
    }

    /// Shows `out` the events of the packet at `offset`. One whose JSON is damaged has no time.
    #[inline]
    pub fn packet(
        &mut self,
        message: &[u8],
        offset: u64,
        out: &mut impl FnMut(&Tracks, Place, &mut TraceEvent<'_>) -> Result<()>,
    ) -> Result<(), Stop> {
        let packet = PacketFields::of(message)?;
        match packet.compressed {
            Some(field) => unpack(field, &mut |it| {
                self.plain_packet(it, &PacketFields::of(it)?, offset, out)
            }),
            None => self.plain_packet(message, &packet, offset, out),
        }
    }

    fn plain_packet(
        &mut self,
        message: &[u8],
        packet: &PacketFields<'_>,
        offset: u64,
        out: &mut impl FnMut(&Tracks, Place, &mut TraceEvent<'_>) -> Result<()>,
    ) -> Result<(), Stop> {
        let (sequence, is_ours) = (
            self.sequences.entry(packet.sequence).or_default(),
            self.tracks.are_ours,
        );
        // The first packet of a sequence says so too.
        if std::mem::replace(&mut sequence.is_known, true) && packet.follows_loss {
            (self.losses, sequence.state.is_broken) = (self.losses + 1, true);
        }
        if packet.flags & packet::STATE_CLEARED != 0 {
            sequence.state = IncrementalState::default();
        }
        if packet.has_definitions {
            sequence.define(message, packet.ids, &mut self.clocks, &mut self.tracks)?;
        }
        // A packet of any kind moves an incremental clock.
        let (state, clock) = (&mut sequence.state, packet.clock);
        let ts = (packet.stamp).and_then(|it| {
            self.clocks
                .time(clock.or(state.clock), it, &mut sequence.clocks)
        });
        let mut damaged =
            || (self.flaws).add(Flaw::Damage, || describe(offset, "its JSON does not parse"));
        let mut place = Place::default();
        let message = match (packet.json, packet.event) {
            (Some([]), _) => return Ok(()),
            (Some(json), _) => {
                place.form = Form::Whole;
                let event = json::read::parse(json).ok_or_else(damaged).ok();
                return Ok(event.map_or(Ok(()), |it| {
                    out(&self.tracks, place, &mut TraceEvent { offset, ..it })
                })?);
            }
            (_, Some(event)) => event,
            _ => {
                (!packet.has_definitions).then(|| self.skipped.add("other packet"));
                return Ok(());
            }
        };

        let mut fields = EventFields::default();
        fields.read(message, &mut self.skipped)?;
        let ts = ts.or_else(|| state.legacy_time(fields.micros?));
        place.counter = fields.track.unwrap_or(state.track);
        // Our samples say which thread took them.
        let is_own_sample = is_ours && fields.kind == event::COUNTER;
        (place.track, place.thread) = (
            if is_own_sample {
                state.track
            } else {
                place.counter
            },
            state.thread,
        );
        let lacks_state = match is_ours {
            true => {
                self.tracks.get(place.counter).is_none()
                    || state.track == 0 && packet.sequence != u64::from(STATELESS)
            }
            false => state.is_broken && packet.flags & packet::NEEDS_STATE != 0,
        };
        if ts.is_none() || lacks_state {
            self.unusable += u64::from(!is_ours || fields.kind != event::END);
            let is_expected = !is_ours || self.is_damaged;
            return Ok(is_expected
                .then_some(())
                .ok_or("its track or its clock was not described")?);
        }
        self.shifted += u64::from(
            is_ours && state.is_broken && state.clock.is_some() && fields.kind != event::END,
        );
        // Most packets are a slice's edge with at most a numbered name and category.
        if !fields.has_more
            && packet.rest.is_none()
            && matches!(fields.kind, event::BEGIN | event::END)
        {
            let text = |sort, id: Option<WireField<'_>>, absent| match id {
                Some(id) => state.texts.get(&(sort, id.value)).map(|it| Field::Str(it)),
                None => Some(absent),
            };
            if let Some(name) = text(interned::NAMES, fields.name, Field::Absent)
                && let Some(cat) = text(interned::CATEGORIES, fields.categories.0, Field::Str(""))
            {
                let phase = if fields.kind == event::BEGIN {
                    Phase::Begin
                } else {
                    Phase::End
                };
                let mut event = TraceEvent {
                    phase,
                    ts,
                    offset,
                    name,
                    cat,
                    ..TraceEvent::default()
                };
                return Ok(out(&self.tracks, place, &mut event)?);
            }
        }
        let mut event = TraceEvent {
            ts,
            offset,
            ..TraceEvent::default()
        };
        let mut emit = |place, event: &TraceEvent<'_>| out(&self.tracks, place, &mut { *event });

        let mut samples = Vec::new();
        if fields.kind == event::COUNTER || fields.extra_values.iter().any(|it| !it.is_empty()) {
            samples = state.samples(&fields, place, &self.tracks, &mut self.skipped);
        }
        let texts = |sort, id| match state.texts.get(&(sort, id)) {
            None if is_ours && state.is_broken => Ok("[Name lost]"),
            text => text.map(String::as_str).ok_or(UNDEFINED),
        };
        let mut values = ValueReader {
            texts: &texts,
            is_damaged: false,
            typed: 0,
        };
        let content = match Content::of(message, &fields, is_ours, &mut place, &mut values) {
            Err(UNDEFINED) if !is_ours => {
                self.unusable += 1;
                return Ok(());
            }
            content => content?,
        };
        (0..values.typed).for_each(|_| self.skipped.add("typed field"));
        event.cat = Field::Str(&content.cat);
        for (place, args) in &samples {
            let (phase, args) = (Phase::Counter, Field::Packed(args));
            emit(
                *place,
                &TraceEvent {
                    phase,
                    args,
                    ..event
                },
            )?;
        }
        if content.phase == Phase::Missing {
            (fields.kind != event::COUNTER).then(|| self.skipped.add("other event"));
            return Ok(());
        }
        (event.phase, event.name) = (
            content.phase,
            content.name.as_deref().map_or(Field::Absent, Field::Str),
        );
        event.args = content.args.as_deref().map_or(Field::Absent, Field::Packed);
        let rest = packet.rest.map(object_of);
        match (&rest, &content.keys) {
            (Some(Some(rest)), _) => event.set_rest(Field::Json(rest)),
            (_, Some(keys)) => event.set_rest(Field::Packed(keys)),
            _ => {}
        }
        if values.is_damaged || rest == Some(None) {
            damaged();
            event.ts = None;
        }

        // An arrow comes while its slice is open.
        let is_end = event.phase == Phase::End;
        (!is_end).then(|| emit(place, &event)).transpose()?;
        for (phase, ids) in [Phase::FlowStep, Phase::FlowEnd]
            .into_iter()
            .zip(&fields.flows)
        {
            for id in ids.iter().map(|id| Field::Int(id.cast_signed())) {
                let place = Place {
                    form: Form::Typed,
                    ..place
                };
                emit(
                    place,
                    &TraceEvent {
                        phase,
                        ts,
                        id,
                        offset,
                        ..TraceEvent::default()
                    },
                )?;
            }
        }
        is_end.then(|| emit(place, &event)).transpose()?;
        Ok(())
    }
}

/// What a `TrackEvent` says, in the terms of Chrome's format. Its `args` and its further `keys` are packed.
#[derive(Default)]
struct Content<'a> {
    /// `Missing` for a sample, and for an event of an unknown type.
    phase: Phase,
    name: Option<Cow<'a, str>>,
    cat: Cow<'a, str>,
    args: Option<Vec<u8>>,
    keys: Option<Vec<u8>>,
}

impl<'a> Content<'a> {
    #[inline(always)]
    fn of(
        message: &[u8],
        fields: &EventFields<'a>,
        is_ours: bool,
        place: &mut Place,
        values: &mut ValueReader<'a>,
    ) -> Result<Self, Malformed> {
        let (mut it, mut name, mut keys, mut scope) =
            (Self::default(), fields.name, Object::default(), "t");
        it.phase = match fields.kind {
            event::BEGIN => Phase::Begin,
            event::END => Phase::End,
            event::INSTANT => Phase::Instant,
            _ => Phase::Missing,
        };
        wire::fields(fields.legacy, |field| {
            let (number, hex) = (field.value.cast_signed(), || {
                Value::Str(format!("{:#x}", field.value))
            });
            match field.number {
                legacy::PHASE => (it.phase, place.form) = legacy_phase(field.value, is_ours),
                legacy::NAME_ID => name = name.or(Some(field)),
                legacy::PID if place.track == 0 => place.thread = [number; 2],
                legacy::TID => place.thread[1] = number,
                legacy::MICROS => keys.push("dur", Value::Int(number)),
                legacy::ID if is_ours => keys.push("id", Value::Verbatim(field.value.to_string())),
                legacy::ID => keys.push("id", hex()),
                legacy::LOCAL_ID => keys.push("id2", Value::of("local", hex())),
                legacy::GLOBAL_ID => keys.push("id2", Value::of("global", hex())),
                legacy::BIND_ID => keys.push("bind_id", hex()),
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
        if matches!(it.phase, Phase::Instant | Phase::OldInstant) {
            keys.push("s", scope);
        }
        let text = |sort, field: WireField<'a>| match field.number {
            event::NAME | event::CATEGORY => Ok(field.text()),
            _ => (values.texts)(sort, field.value).map(Cow::Borrowed),
        };
        it.name = name.map(|name| text(interned::NAMES, name)).transpose()?;
        it.cat = (fields.categories.0).map_or(Ok(it.cat), |cat| text(interned::CATEGORIES, cat))?;
        for cat in &fields.categories.1 {
            it.cat = format!("{},{}", it.cat, text(interned::CATEGORIES, *cat)?).into();
        }
        it.keys = (!keys.0.is_empty()).then(|| Value::Map(keys).pack());
        it.args = (fields
            .has_args
            .then(|| values.arguments(message))
            .transpose()?)
        .map(|it| it.pack());
        Ok(it)
    }
}

/// Another writer's `B` and `E` pair with its typed slices.
fn legacy_phase(letter: u64, is_ours: bool) -> (Phase, Form) {
    match u8::try_from(letter).map(Phase::of_letter) {
        Ok(phase @ (Phase::Begin | Phase::End)) if !is_ours => (phase, Form::Typed),
        Ok(Phase::OldAsyncBegin) => (Phase::AsyncBegin, Form::Legacy),
        Ok(Phase::OldAsyncEnd) => (Phase::AsyncEnd, Form::Legacy),
        Ok(phase)
            if phase.is_begin()
                || phase.is_instant()
                || phase.is_async()
                || phase.is_flow()
                || phase == Phase::End =>
        {
            (phase, Form::Legacy)
        }
        _ => (Phase::Missing, Form::Legacy),
    }
}

impl Sequence {
    /// Takes a packet's definitions. `real_ids` are those of its track.
    fn define(
        &mut self,
        message: &[u8],
        real_ids: Option<&[u8]>,
        clocks: &mut Clocks,
        tracks: &mut Tracks,
    ) -> Result<(), Malformed> {
        let state = &mut self.state;
        wire::fields(message, |field| {
            match field.number {
                packet::INTERNED => state.intern(field.bytes)?,
                packet::DEFAULTS => {
                    let [clock, event] = wire::pick(field.bytes, [packet::CLOCK, defaults::EVENT])?;
                    // `TrackEventDefaults` has the numbers of `TrackEvent`.
                    let mut fields = EventFields::default();
                    fields.read(bytes(event), &mut Skipped::default())?;
                    (state.clock, state.track) = (value(clock), fields.track.unwrap_or(0));
                    state.extra_tracks = fields.extra_tracks;
                }
                packet::CLOCK_SNAPSHOT => clocks.snapshot(field.bytes, &mut self.clocks)?,
                packet::TRACK => {
                    tracks.describe(field.bytes)?.real_ids =
                        real_ids.and_then(object_of).map(Box::from)
                }
                packet::PROCESS => _ = tracks.process(field.bytes)?,
                packet::THREAD => {
                    let [micros] = wire::pick(field.bytes, [owner::FIRST_MICROS])?;
                    state.micros = value(micros).unwrap_or(0).cast_signed();
                    state.thread = tracks.thread(field.bytes)?;
                }
                _ => {}
            }
            Ok(())
        })
    }
}

impl IncrementalState {
    fn intern(&mut self, message: &[u8]) -> Result<(), Malformed> {
        use interned::{CATEGORIES, ID, KEYS, NAMES, STRINGS, TEXT};
        wire::fields(message, |entry| {
            if matches!(entry.number, CATEGORIES | NAMES | KEYS | STRINGS) {
                let [id, text] = wire::pick(entry.bytes, [ID, TEXT])?;
                let text = String::from_utf8_lossy(bytes(text)).into_owned();
                (self.texts).insert((entry.number, value(id).unwrap_or(0)), text);
            }
            Ok(())
        })
    }

    fn legacy_time(&mut self, micros: WireField<'_>) -> Option<i64> {
        let mut time = micros.value.cast_signed();
        if micros.number == event::MICROS_STEP {
            time = time.checked_add(self.micros)?;
            self.micros = time;
        }
        time.checked_mul(1000)
    }

    /// The event's own sample and its extra ones, each with its packed arguments.
    fn samples(
        &mut self,
        fields: &EventFields<'_>,
        place: Place,
        tracks: &Tracks,
        skipped: &mut Skipped,
    ) -> Vec<(Place, Vec<u8>)> {
        let mut samples =
            Vec::from_iter((fields.kind == event::COUNTER).then_some((place, fields.sample)));
        for (at, values) in fields.extra_values.iter().enumerate() {
            let given = Some(&fields.extra_tracks[at]).filter(|tracks| !tracks.is_empty());
            for (&track, &bits) in given.unwrap_or(&self.extra_tracks[at]).iter().zip(values) {
                samples.push((
                    Place {
                        track,
                        counter: track,
                        ..place
                    },
                    (at == 1, bits),
                ));
            }
        }
        let resolve = |(place, (is_double, bits)): (Place, (bool, u64))| {
            let (track, mut number) = (tracks.get(place.counter), bits.cast_signed());
            if track.is_some_and(|it| it.is_built_in) {
                skipped.add("thread time");
                return None;
            } else if track.is_some_and(|it| it.is_incremental) && !is_double {
                let sum = self.sums.entry(place.counter).or_default();
                *sum = sum.wrapping_add(number);
                number = *sum;
            }
            let unit = track.map_or(1, |it| it.unit.max(1));
            let value = match is_double {
                true => Value::Float(f64::from_bits(bits) * unit as f64),
                false => Value::Int(number.saturating_mul(unit)),
            };
            Some((place, Value::of("value", value).pack()))
        };
        samples.into_iter().filter_map(resolve).collect()
    }
}
