//! Events kept in memory, as they are.

use crate::{Arg, Event, Kind, Object, Text};

/// An event without what it borrows. That is in the log's other lists, in the same order.
struct Entry {
    kind: Kind,
    /// `None` for a run-time text.
    labels: [Option<&'static str>; 2],
    ts: u64,
    tid: u32,
    args: u32,
    age_micros: u32,
    raw: u8,
    pinned: bool,
}

/// A list of events. A span without arguments takes 80 bytes.
#[derive(Default)]
pub struct EventLog {
    entries: Vec<Entry>,
    texts: Vec<Box<str>>,
    args: Vec<Arg>,
    raw: Vec<Object>,
    size: usize,
}

/// A place in an [`EventLog`]. The default is its start.
#[derive(Clone, Default)]
pub(crate) struct Cursor {
    entry: usize,
    text: usize,
    arg: usize,
    raw: usize,
}

impl EventLog {
    /// Roughly the memory that `event` would take.
    pub(crate) fn size_of(event: &Event<'_>) -> usize {
        let text = |text| match text {
            Text::Static(_) => 0,
            Text::Runtime(text) => size_of::<Box<str>>() + text.len(),
        };
        let args = event.args.iter().map(Arg::size);
        let raw = (event.raw.iter()).map(|raw| size_of::<Object>() + raw.heap_size());
        size_of::<Entry>() + text(event.name) + text(event.cat) + args.chain(raw).sum::<usize>()
    }

    /// Adds a copy of `event`.
    pub fn push(&mut self, event: &Event<'_>) {
        self.size += Self::size_of(event);
        let labels = [event.name, event.cat].map(|text| match text {
            Text::Static(text) => Some(text),
            Text::Runtime(text) => {
                self.texts.push(text.into());
                None
            }
        });
        self.args.extend_from_slice(event.args);
        self.raw.extend_from_slice(event.raw);
        self.entries.push(Entry {
            kind: event.kind,
            labels,
            ts: event.ts,
            tid: event.tid,
            args: event.args.len() as u32,
            raw: event.raw.len() as u8,
            pinned: event.pinned,
            age_micros: event.age_micros,
        });
    }

    /// Roughly the memory that its events take.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Frees the room that it has for further events.
    pub fn shrink(&mut self) {
        self.entries.shrink_to_fit();
        self.texts.shrink_to_fit();
        self.args.shrink_to_fit();
        self.raw.shrink_to_fit();
    }

    /// Its events, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = Event<'_>> {
        let mut cursor = Cursor::default();
        std::iter::from_fn(move || self.next(&mut cursor))
    }

    pub(crate) fn next(&self, cursor: &mut Cursor) -> Option<Event<'_>> {
        fn take<'a, T>(list: &'a [T], at: &mut usize, count: usize) -> &'a [T] {
            *at += count;
            &list[*at - count..*at]
        }
        let entry = self.entries.get(cursor.entry)?;
        cursor.entry += 1;
        let [name, cat] = entry.labels.map(|label| match label {
            Some(text) => Text::Static(text),
            None => Text::Runtime(&take(&self.texts, &mut cursor.text, 1)[0]),
        });
        Some(Event {
            name,
            cat,
            args: take(&self.args, &mut cursor.arg, entry.args as usize),
            raw: take(&self.raw, &mut cursor.raw, entry.raw.into()),
            pinned: entry.pinned,
            age_micros: entry.age_micros,
            ..Event::new(entry.kind, entry.tid, entry.ts)
        })
    }
}
