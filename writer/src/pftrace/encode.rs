//! Events to packets.

use std::collections::{HashMap, HashSet};

use super::packet::{self, Owner, STATELESS};
use super::schema::{PACKET, argument, clock, event, legacy, packet as field, private};
use super::sequence::{Sequence, Sort, Tables};
use super::{Part, args, wire};
use crate::{Arg, Buffer, Event, Kind, Process, Text, Value, json, parse};

/// The most threads, and counters, whose state is kept. Past it they are described anew.
const MAX_TRACKS: usize = 4096;

/// The content of one event packet.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    /// `TrackEvent.type`; 0 if `legacy` has a phase.
    pub kind: u64,
    pub ts: u64,
    pub name: Option<Text<'a>>,
    pub cat: Text<'a>,
    pub args: &'a [Arg],
    /// An object of further arguments.
    pub json_args: parse::Value<'a>,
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
            json_args: parse::Value::default(),
            legacy: &[],
            sample: None,
            private: None,
        }
    }
}

/// The protobuf encoder. Its bytes mean something only after all those that it wrote before.
#[derive(Debug)]
pub struct Encoder {
    pid: u32,
    tables: Tables,
    sequences: Vec<Sequence>,
    by_thread: HashMap<(u32, u32), usize>,
    /// The index of the sequence that was used last.
    current: usize,
    last_id: u32,
    /// The tracks of the counters that have been described.
    counters: HashSet<u64>,
    /// Whether the tail is being written, which must neither use nor change the state above.
    in_tail: bool,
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
            last_id: STATELESS,
            counters: HashSet::new(),
            in_tail: false,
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

    /// Starts a new file with the process's metadata.
    pub fn header(&mut self, out: &mut Buffer, process: &Process) {
        self.start(out);
        self.by_way_of_json(out, |json, text| json.header(text, process));
    }

    /// Lets no later packet depend on an earlier one.
    pub fn forget(&mut self) {
        self.sequences.clear();
        self.by_thread.clear();
        self.counters.clear();
    }

    /// Appends an event in packets that stand alone, and that no later one depends on.
    pub fn provisional(&mut self, out: &mut Buffer, event: &Event<'_>) {
        self.in_tail = true;
        self.any_event(out, *event);
        self.in_tail = false;
    }

    /// Appends an event.
    #[inline(always)]
    pub fn event(&mut self, out: &mut Buffer, event: &Event<'_>) {
        if !self.quick_span(out, event) {
            self.any_event(out, *event);
        }
    }

    /// False, with nothing written, for all but the usual spans of the thread that had the last event.
    #[inline(always)]
    fn quick_span(&mut self, out: &mut Buffer, event: &Event<'_>) -> bool {
        let (Kind::Span { dur, .. }, Text::Static(name), Text::Static(cat)) =
            (event.kind, event.name, event.cat)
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

    #[inline(never)]
    fn any_event(&mut self, out: &mut Buffer, event: Event<'_>) {
        let Event {
            name,
            cat,
            tid,
            ts,
            args,
            ..
        } = event;
        let pid = self.pid;
        let on = |tid| Owner::new(pid, tid);
        let named = |kind, ts| Item {
            name: Some(name),
            cat,
            ..Item::bare(kind, ts)
        };
        let of_async = |phase: u8, id| [(legacy::PHASE, phase.into()), (legacy::LOCAL_ID, id)];
        match event.kind {
            Kind::Span { .. } | Kind::Open { .. } => {
                self.item(
                    out,
                    &on(tid),
                    Item {
                        args,
                        ..named(event::BEGIN, ts)
                    },
                );
                if let Some(dur) = event.duration() {
                    self.item(out, &on(tid), Item::bare(event::END, ts + dur));
                }
            }
            Kind::Instant => self.item(
                out,
                &on(tid),
                Item {
                    args,
                    ..named(event::INSTANT, ts)
                },
            ),
            Kind::Counter(value) => self.counter(out, &event, &json::counter_value(value)),
            Kind::Gauge(value) => self.counter(out, &event, &Value::Float(value)),
            Kind::Async { id, .. } | Kind::AsyncOpen { id } => {
                self.item(
                    out,
                    &on(tid),
                    Item {
                        args,
                        legacy: &of_async(b'b', id),
                        ..named(0, ts)
                    },
                );
                if let Kind::Async { dur, end_tid, .. } = event.kind {
                    let legacy = &of_async(b'e', id);
                    self.item(
                        out,
                        &on(end_tid),
                        Item {
                            legacy,
                            ..named(0, ts + dur)
                        },
                    );
                }
            }
            Kind::Arrow { id, to_tid, to_ts } => {
                for (phase, tid, ts) in [(b's', tid, ts), (b'f', to_tid, to_ts)] {
                    let legacy = &[
                        (legacy::PHASE, phase.into()),
                        (legacy::ID, id),
                        (legacy::BIND_TO_ENCLOSING, 1),
                    ];
                    self.item(
                        out,
                        &on(tid),
                        Item {
                            legacy,
                            ..named(0, ts)
                        },
                    );
                }
            }
            Kind::Dropped(_) | Kind::ThreadName => {
                self.by_way_of_json(out, |json, text| json.event(text, &event));
            }
            Kind::Raw(line) => self.raw(out, line.as_bytes(), Part::Whole),
            Kind::Block { begin, end, .. } => {
                self.raw(out, begin.as_bytes(), Part::Whole);
                self.raw(out, end.as_bytes(), Part::Whole);
            }
        }
    }

    fn counter(&mut self, out: &mut Buffer, event: &Event<'_>, value: &Value) {
        let item = Item {
            cat: event.cat,
            ..Item::bare(0, event.ts)
        };
        self.sample(
            out,
            &Owner::new(self.pid, event.tid),
            [&event.name, "value"],
            value,
            item,
        );
    }

    /// For rare events, so that one encoder says what they hold.
    fn by_way_of_json(
        &mut self,
        out: &mut Buffer,
        write: impl FnOnce(&mut json::Encoder, &mut Buffer),
    ) {
        let mut text = Buffer::default();
        write(&mut json::Encoder::new(self.pid), &mut text);
        for line in text.split(|byte| *byte == b'\n').skip(1) {
            self.raw(out, line.strip_suffix(b",").unwrap_or(line), Part::Whole);
        }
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
        if self.counters.len() == MAX_TRACKS {
            self.counters.clear();
        }
        if self.in_tail || self.counters.insert(track) {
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
        let (mut id, mut stamp) = (STATELESS, (item.ts, None));
        self.keys.clear();
        if self.in_tail {
            packet::describe_thread(out, owner, None);
            track.get_or_insert_with(|| owner.thread_track());
        } else {
            self.select(out, owner);
            let sequence = &mut self.sequences[self.current];
            let mut intern = |sort, text| sequence.intern(out, &mut self.tables, sort, text);
            name_id = item.name.and_then(|name| intern(Sort::Name, name));
            cat_id = if item.cat.is_empty() {
                None
            } else {
                intern(Sort::Category, item.cat)
            };
            self.keys.extend(
                item.args
                    .iter()
                    .map(|arg| intern(Sort::Key, Text::Static(arg.key))),
            );
            item.json_args.members(|key, _| {
                let key = key.text();
                self.keys.push(sequence.intern(
                    out,
                    &mut self.tables,
                    Sort::Key,
                    Text::Runtime(&key),
                ));
            });
            (id, stamp) = (sequence.id, sequence.stamp(out, item.ts));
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
            self.last_id = self.last_id.checked_add(1).unwrap_or(STATELESS + 1);
            self.sequences
                .push(Sequence::open(out, self.last_id, owner));
            self.sequences.len() - 1
        });
    }

    /// Tells Perfetto the wall-clock time of `ts` 0.
    pub(super) fn anchor(out: &mut Buffer, unix_nanos: u64) {
        packet::relate_clock(out, STATELESS, clock::REALTIME, unix_nanos);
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
    let key_fields = [argument::KEY_ID, argument::KEY];
    for arg in item.args {
        wire::message(out, event::ARGUMENT, |out| {
            text(out, key_fields, next_key(), arg.key);
            args::write(out, &arg.value);
        });
    }
    item.json_args.members(|key, value| {
        wire::message(out, event::ARGUMENT, |out| {
            text(out, key_fields, next_key(), &key.text());
            args::write_json(out, value, 0);
        });
    });
}
