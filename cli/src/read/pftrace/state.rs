//! Packets to JSON events, with what earlier packets have defined.

use std::collections::BTreeMap;

use super::args;
use super::wire::{self, Field, Malformed};
use ringtrace_writer::Buffer;
use ringtrace_writer::json::{SEPARATOR, spell};
use ringtrace_writer::pftrace::Sort;
use ringtrace_writer::pftrace::schema::{
    VALUE_SUFFIX, argument, clock, defaults, event, interned, legacy, owner, packet, private, track,
};

#[derive(Default)]
pub struct State {
    sequences: BTreeMap<u64, Sequence>,
    tracks: BTreeMap<u64, Track>,
    /// The event being put together.
    line: Buffer,
    lines: Lines,
}

#[derive(Default)]
struct Sequence {
    clock: Option<u64>,
    track: Option<u64>,
    clocks: BTreeMap<u64, u64>,
    /// Interned texts as JSON, for each [`Sort`].
    texts: [BTreeMap<u64, Box<[u8]>>; 3],
}

#[derive(Default)]
struct Track {
    /// As JSON: a thread's `pid` and `tid` keys, or a counter's name.
    text: Vec<u8>,
    /// The spans that have begun, outermost first.
    open: Vec<Begun>,
}

/// A span that becomes an `X` at its end, or else a `B`.
struct Begun {
    ts: u64,
    /// The event with a `B` at `phase_at`, and without its closing brace.
    line: Vec<u8>,
    phase_at: usize,
    /// The events of spans in it that began at the same time. They come after it, because of two
    /// equal `X` events a viewer takes the first for the outer one.
    tied: Vec<u8>,
}

/// Puts the commas between events.
#[derive(Default)]
struct Lines {
    started: bool,
}

impl Lines {
    fn add(&mut self, out: &mut Buffer, text: &[u8]) {
        out.put(if std::mem::replace(&mut self.started, true) {
            SEPARATOR
        } else {
            b"\n"
        });
        out.put(text);
    }
}

fn bytes(field: Option<Field<'_>>) -> &[u8] {
    field.map_or(&[], |field| field.bytes)
}

fn value(field: Option<Field<'_>>) -> Option<u64> {
    field.map(|field| field.value)
}

impl State {
    pub fn packet(&mut self, message: &[u8], out: &mut Buffer) -> Result<(), Malformed> {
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
                private::JSON => json = Some(field.bytes),
                private::REST => rest = Some(field.bytes),
                private::IDS => ids = Some(field.bytes),
                _ => {}
            }
            Ok(())
        })?;
        if let Some(json @ [_, ..]) = json {
            self.lines.add(out, json);
        }
        let Some(content) = content else {
            return Ok(());
        };
        let sequence = self.sequences.entry(id).or_default();
        match content.number {
            packet::TRACK => self.describe(content.bytes, ids),
            packet::DEFAULTS => sequence.restart(content.bytes),
            packet::INTERNED => sequence.intern(content.bytes),
            _ => {
                if let Some(clock @ clock::FIRST_OWN..) = clock.or(sequence.clock) {
                    let last = sequence.clocks.entry(clock).or_default();
                    *last = last.saturating_add(stamp);
                    stamp = *last;
                }
                if json.is_some() {
                    return Ok(());
                }
                self.event(id, stamp, content.bytes, rest, out)
            }
        }
    }

    fn describe(&mut self, message: &[u8], ids: Option<&[u8]>) -> Result<(), Malformed> {
        let [uuid, name, thread] = wire::pick(message, [track::UUID, track::NAME, track::THREAD])?;
        let text = &mut self.line;
        text.truncate(0);
        if let Some(ids) = ids {
            text.put(ids);
        } else if let Some(thread) = thread {
            let [pid, tid] = wire::pick(thread.bytes, [owner::PID, owner::TID])?;
            for (key, id) in [(br#","pid":"#, pid), (br#","tid":"#, tid)] {
                text.put(key);
                spell::integer(text, value(id).unwrap_or(0));
            }
        } else {
            let name = bytes(name);
            args::read_string(
                text,
                name.strip_suffix(VALUE_SUFFIX.as_bytes()).unwrap_or(name),
            );
        }
        self.tracks
            .entry(value(uuid).ok_or("a track has no id")?)
            .or_default()
            .text = text.to_vec();
        Ok(())
    }

    fn event(
        &mut self,
        sequence: u64,
        ts: u64,
        message: &[u8],
        rest: Option<&[u8]>,
        out: &mut Buffer,
    ) -> Result<(), Malformed> {
        use event::{CATEGORY, CATEGORY_ID, DOUBLE, INTEGER, LEGACY, NAME, NAME_ID, TRACK, TYPE};
        const NO_TRACK: Malformed = "its track was not described";
        let [
            kind,
            name_id,
            cat_id,
            legacy,
            track,
            name,
            cat,
            integer,
            double,
        ] = wire::pick(
            message,
            [
                TYPE,
                NAME_ID,
                CATEGORY_ID,
                LEGACY,
                TRACK,
                NAME,
                CATEGORY,
                INTEGER,
                DOUBLE,
            ],
        )?;
        let (kind, sequence) = (value(kind).unwrap_or(0), &self.sequences[&sequence]);
        let (line, track) = (&mut self.line, value(track));
        let thread = track
            .filter(|_| kind != event::COUNTER)
            .or(sequence.track)
            .ok_or(NO_TRACK)?;
        line.truncate(0);
        if kind == event::END {
            let open = &mut self.tracks.get_mut(&thread).ok_or(NO_TRACK)?.open;
            let mut span = open.pop().ok_or("it ends no span")?;
            span.line[span.phase_at] = b'X';
            line.put(&span.line);
            line.put(br#","dur":"#);
            spell::micros(line, ts.saturating_sub(span.ts));
            line.put(b"}");
            line.put(&span.tied);
            match open.last_mut().filter(|outer| outer.ts == span.ts) {
                Some(outer) => outer.tied.extend([SEPARATOR, line].concat()),
                None => self.lines.add(out, line),
            }
            return Ok(());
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
        line.put(b"{");
        if kind == event::COUNTER {
            line.put(br#""name":"#);
            line.put(
                &track
                    .and_then(|track| self.tracks.get(&track))
                    .ok_or(NO_TRACK)?
                    .text,
            );
            line.put(b",");
        } else if name_id.or(name).is_some() {
            line.put(br#""name":"#);
            sequence.text(line, Sort::Name, name_id, name)?;
            line.put(b",");
        }
        line.put(br#""cat":"#);
        sequence.text(line, Sort::Category, cat_id, cat)?;
        line.put(br#","ph":""#);
        let phase_at = line.len();
        line.put(&[phase, b'"']);
        let thread = self.tracks.get_mut(&thread).ok_or(NO_TRACK)?;
        line.put(&thread.text);
        line.put(br#","ts":"#);
        spell::micros(line, ts);
        if let Some(rest) = rest {
            line.put(rest);
        } else if let Some(id) = value(local_id) {
            line.put(br#","id2":{"local":"#);
            spell::hex_id(line, id);
            line.put(b"}");
        } else if let Some(id) = value(id) {
            line.put(br#","id":"#);
            spell::integer(line, id);
            line.put(br#","bp":"e""#);
        } else if kind == event::INSTANT {
            line.put(br#","s":"t""#);
        }
        if kind == event::COUNTER {
            line.put(br#","args":{"value":"#);
            match value(double) {
                Some(bits) => spell::float(line, f64::from_bits(bits)),
                None => spell::integer(line, value(integer).unwrap_or(0).cast_signed()),
            }
            line.put(b"}");
        }
        sequence.arguments(line, message)?;
        if kind == event::BEGIN {
            thread.open.push(Begun {
                ts,
                line: line.to_vec(),
                phase_at,
                tied: Vec::new(),
            });
        } else {
            line.put(b"}");
            self.lines.add(out, line);
        }
        Ok(())
    }

    /// Writes the spans that never ended.
    pub fn finish(&mut self, out: &mut Buffer) {
        for span in self
            .tracks
            .values_mut()
            .flat_map(|track| track.open.drain(..))
        {
            self.lines
                .add(out, &[&span.line, b"}".as_slice(), &span.tied].concat());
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
                let mut json = Buffer::default();
                args::read_string(&mut json, bytes(text));
                self.texts[sort.index()].insert(value(id).unwrap_or(0), json[..].into());
            }
            Ok(())
        })
    }

    /// Writes a text that is given by its number or in full.
    fn text(
        &self,
        line: &mut Buffer,
        sort: Sort,
        number: Option<Field<'_>>,
        in_full: Option<Field<'_>>,
    ) -> Result<(), Malformed> {
        match value(number).map(|number| self.texts[sort.index()].get(&number)) {
            Some(known) => line.put(known.ok_or("it uses a name that was not defined")?),
            None => args::read_string(line, bytes(in_full)),
        }
        Ok(())
    }

    fn arguments(&self, line: &mut Buffer, event: &[u8]) -> Result<(), Malformed> {
        let start = line.len();
        wire::fields(event, |field| {
            if field.number != event::ARGUMENT {
                return Ok(());
            }
            line.put(if line.len() == start {
                br#","args":{"#
            } else {
                b","
            });
            let [number, in_full] = wire::pick(field.bytes, [argument::KEY_ID, argument::KEY])?;
            self.text(line, Sort::Key, number, in_full)?;
            line.put(b":");
            args::read(line, field.bytes, 0)
        })?;
        if line.len() > start {
            line.put(b"}");
        }
        Ok(())
    }
}
