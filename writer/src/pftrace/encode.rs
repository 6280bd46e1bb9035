//! The encoder's state, and the one event packet that `typed` and `raw` build everything from.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::packet::{self, Owner, STATELESS};
use super::schema::{PACKET, argument, clock, event, packet as field, private};
use super::sequence::{Sequence, Sort, Tables};
use super::{args, wire};
use crate::{Arg, Buffer, Event, Kind, Text, Value};

/// The most threads, and counters, whose state is kept. Past it they are described anew.
pub const MAX_TRACKS: usize = 4096;
/// For up to 32 threads. With more, it grows in proportion, since each repeats its names.
const FRESH_START_BYTES: usize = 1 << 20;

/// The content of one event packet.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    /// `TrackEvent.type`; 0 if `legacy` has a phase.
    pub kind: u64,
    pub ts: u64,
    pub name: Option<Text<'a>>,
    pub cat: Text<'a>,
    pub args: &'a [Arg],
    pub raw_args: &'a [(Cow<'static, str>, Value)],
    /// The number fields of its `LegacyEvent`.
    pub legacy: &'a [(u32, u64)],
    /// A counter's track, and the sample.
    pub sample: Option<(u64, &'a Value)>,
    /// One of our own fields.
    pub private: Option<(u32, &'a [u8])>,
}

impl<'a> Item<'a> {
    /// An event with no name, category or arguments.
    pub fn bare(kind: u64, ts: u64) -> Self {
        Self {
            kind,
            ts,
            name: None,
            cat: Text::Static(""),
            args: &[],
            raw_args: &[],
            legacy: &[],
            sample: None,
            private: None,
        }
    }
}

/// The protobuf encoder. Its bytes mean something only after all those that it wrote before.
#[derive(Debug)]
pub struct Encoder {
    pub(super) pid: u32,
    tables: Tables,
    sequences: Vec<Sequence>,
    by_thread: HashMap<(u32, u32), usize>,
    /// The index of the sequence that was used last.
    current: usize,
    /// The tracks of the counters and the lanes that have been described.
    described: HashSet<u64>,
    /// The Unix time of `ts` 0, and whether an event has been written, after which that cannot change.
    anchor: Option<u64>,
    has_times: bool,
    /// The bytes written since all was forgotten.
    written: usize,
    /// Whether the trailer is being written, which must neither use nor change the state above.
    pub(super) in_trailer: bool,
    /// The interned keys of the present event's arguments.
    keys: Vec<Option<u16>>,
}

impl Encoder {
    /// An encoder for events of the process `pid`.
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            tables: Tables::default(),
            sequences: Vec::new(),
            by_thread: HashMap::new(),
            current: 0,
            described: HashSet::new(),
            anchor: None,
            has_times: false,
            written: 0,
            in_trailer: false,
            keys: Vec::new(),
        }
    }

    /// Starts a new file that says nothing of any process yet.
    pub fn start(&mut self, out: &mut Buffer) {
        *self = Self::new(self.pid);
        packet::stateless(out, |out| {
            wire::bytes(out, private::FORMAT, private::SIGNATURE);
            wire::number(out, field::FLAGS, field::STATE_CLEARED);
        });
    }

    /// Lets no later packet depend on an earlier one.
    pub fn forget(&mut self) {
        self.sequences.clear();
        self.by_thread.clear();
        self.described.clear();
        self.written = 0;
    }

    /// Notes that this many bytes have gone out. Now and then it starts afresh, so that damage to the file
    /// spoils the times and names of only a stretch.
    pub fn count_written(&mut self, bytes: usize) {
        self.written += bytes;
        if self.written >= FRESH_START_BYTES.max(self.sequences.len() * FRESH_START_BYTES / 32) {
            self.forget();
        }
    }

    /// Whether the track is still to be described.
    fn is_new(&mut self, track: u64) -> bool {
        if self.described.len() == MAX_TRACKS {
            self.described.clear();
        }
        self.in_trailer || self.described.insert(track)
    }

    /// False, with nothing written, for all but the usual spans of the thread that had the last event.
    #[inline(always)]
    pub(super) fn fast_span(&mut self, out: &mut Buffer, event: &Event<'_>) -> bool {
        let (
            Kind::Span { dur, .. } | Kind::State(Some(dur)),
            Text::Static(name),
            Text::Static(cat),
        ) = (event.kind, event.name, event.cat)
        else {
            return false;
        };
        let ours = |sequence: &&mut Sequence| (sequence.pid, sequence.tid) == (self.pid, event.tid);
        let Some(sequence) = self.sequences.get_mut(self.current).filter(ours) else {
            return false;
        };
        let (tables, ts) = (&self.tables, event.ts);
        if event.args.is_empty() {
            return sequence.plain_span(out, tables, [name, cat], &[], ts, ts + dur);
        }
        let window = &mut [0; _];
        let args = sequence.integers(tables, event.args, window);
        args.is_some_and(|args| sequence.plain_span(out, tables, [name, cat], args, ts, ts + dur))
    }

    /// Writes a sample of one series of a counter. `item` gives its time and category.
    pub(super) fn sample(
        &mut self,
        out: &mut Buffer,
        owner: &Owner,
        [name, series]: [&str; 2],
        value: &Value,
        item: Item<'_>,
    ) {
        let track = owner.counter_track(name, series);
        if self.is_new(track) {
            packet::describe_counter(out, owner, name, series);
        }
        self.item(
            out,
            owner,
            Item {
                kind: event::COUNTER,
                sample: Some((track, value)),
                ..item
            },
        );
    }

    /// Writes one event packet, after whatever it needs that the file does not have yet.
    pub(super) fn item(&mut self, out: &mut Buffer, owner: &Owner, item: Item<'_>) {
        let mut track = item.sample.map(|(track, _)| track);
        let (mut name_id, mut cat_id) = (None, None);
        let (mut id, mut stamp) = (STATELESS, (item.ts, Some(clock::ABSOLUTE)));
        self.has_times = true;
        self.keys.clear();
        if self.in_trailer {
            packet::describe_thread(out, owner, None);
            packet::relate_clock(out, STATELESS, clock::ABSOLUTE, self.anchor);
            track.get_or_insert_with(|| owner.thread_track());
        } else {
            self.select(out, owner);
            if owner.lane > 0 && track.is_none() && self.is_new(*track.insert(owner.lane_track())) {
                packet::describe_lane(out, owner);
            }
            let sequence = &mut self.sequences[self.current];
            let mut intern = |sort, text| sequence.intern(out, &mut self.tables, sort, text);
            name_id = item.name.and_then(|name| intern(Sort::Name, name));
            cat_id = if item.cat.is_empty() {
                None
            } else {
                intern(Sort::Category, item.cat)
            };
            let keys = item.args.iter().map(|arg| Text::Static(arg.key));
            let raw_keys = item.raw_args.iter().map(|(key, _)| Text::Runtime(key));
            self.keys
                .extend(keys.chain(raw_keys).map(|key| intern(Sort::Key, key)));
            (id, stamp) = (sequence.id, sequence.stamp(out, item.ts, self.anchor));
        }
        let mut keys = self.keys.iter().copied();
        wire::message(out, PACKET, |out| {
            wire::number(out, field::TIMESTAMP, stamp.0);
            if let Some(clock) = stamp.1 {
                wire::number(out, field::CLOCK, clock);
            }
            wire::number(out, field::SEQUENCE, id.into());
            wire::message(out, field::EVENT, |out| {
                if item.kind != 0 {
                    wire::number(out, event::TYPE, item.kind);
                }
                if let Some(name) = item.name {
                    text(out, [event::NAME_ID, event::NAME], name_id, &name);
                }
                if !item.cat.is_empty() {
                    text(
                        out,
                        [event::CATEGORY_ID, event::CATEGORY],
                        cat_id,
                        &item.cat,
                    );
                }
                if let Some(track) = track {
                    wire::number(out, event::TRACK, track);
                }
                details(out, &item, || keys.next().flatten());
            });
            if let Some((field, bytes)) = item.private {
                wire::bytes(out, field, bytes);
            }
        });
    }

    /// Makes the thread's sequence the current one.
    #[inline]
    fn select(&mut self, out: &mut Buffer, owner: &Owner) {
        let key = (owner.pid, owner.tid);
        if self
            .sequences
            .get(self.current)
            .is_some_and(|last| (last.pid, last.tid) == key)
        {
            return;
        }
        if self.sequences.len() == MAX_TRACKS && !self.by_thread.contains_key(&key) {
            self.forget();
        }
        self.current = *self.by_thread.entry(key).or_insert_with(|| {
            let id = STATELESS + 1 + self.sequences.len() as u32;
            self.sequences
                .push(Sequence::open(out, id, owner, self.anchor));
            self.sequences.len() - 1
        });
    }

    /// Gives the wall-clock time of `ts` 0, so that Perfetto lines the file up with others. Only the first counts,
    /// and only before any event.
    pub fn anchor(&mut self, out: &mut Buffer, unix_nanos: u64) {
        if !self.has_times && !self.has_anchor() {
            self.anchor = Some(unix_nanos);
            packet::relate_clock(out, STATELESS, clock::ABSOLUTE, self.anchor);
        }
    }

    /// Whether it has been given one.
    pub fn has_anchor(&self) -> bool {
        self.anchor.is_some()
    }
}

/// A text by its number if it has one, and else in full.
#[inline]
fn text(out: &mut Buffer, [by_number, in_full]: [u32; 2], number: Option<u16>, text: &str) {
    match number {
        Some(number) => wire::number(out, by_number, number.into()),
        None => wire::bytes(out, in_full, text),
    }
}

/// The sample, the legacy fields and the arguments. `next_key` gives their keys' numbers in turn.
fn details(out: &mut Buffer, item: &Item<'_>, mut next_key: impl FnMut() -> Option<u16>) {
    match item.sample {
        Some((_, Value::Int(value))) => wire::number(out, event::INTEGER, value.cast_unsigned()),
        Some((_, Value::Float(value))) => wire::double(out, event::DOUBLE, *value),
        _ => {}
    }
    if !item.legacy.is_empty() {
        wire::message(out, event::LEGACY, |out| {
            item.legacy
                .iter()
                .for_each(|(field, value)| wire::number(out, *field, *value));
        });
    }
    let args = item.args.iter().map(|arg| (arg.key, &arg.value));
    for (key, value) in args.chain(item.raw_args.iter().map(|(key, value)| (&**key, value))) {
        wire::message(out, event::ARGUMENT, |out| {
            text(out, [argument::KEY_ID, argument::KEY], next_key(), key);
            args::write(out, value, 0);
        });
    }
}
