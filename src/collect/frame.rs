//! An event's name, category and arguments, read out of its records and kept while it is open.

use ringtrace_writer::{Arg, Event, Kind, Text, Value};

use super::context::Context;
use ringtrace_core::record::slot::{BYTES_IN_PART, Slot, part, part_slots};
use ringtrace_core::record::task;

/// The argument of a span that lost some of its own.
const ARGS_DROPPED: &str = "ringtrace.args_dropped";
/// Beside it, on a span that was cut: how much it lost, as [`Detail::size`] counts.
const BYTES_DROPPED: &str = "ringtrace.bytes_dropped";
/// The arguments of a span that lost all of its own.
pub(super) static NO_ARGS_LEFT: [Arg; 1] = [Arg {
    key: ARGS_DROPPED,
    value: Value::Bool(true),
}];

/// What is kept of the spans that stay open on all threads together, and what is shown of those in the
/// `tracing` layer's table. The writer holds it about four times over, since it is in the file's trailer.
pub(crate) const MAX_OPEN_BYTES: usize = 16 << 20;
/// What a cut leaves of a name or a category that was made at run time.
pub(crate) const CUT_LABEL_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub struct Frame {
    pub name: &'static str,
    pub cat: &'static str,
    pub ts: u64,
    /// A minimum duration must keep it: it anchors an arrow, or an earlier file shows it open.
    pub pinned: bool,
    /// It began before a `clear_trace`, so its end is discarded.
    pub cleared: bool,
    pub detail: Option<Box<Detail>>,
}

/// What an event's parts say.
#[derive(Clone, Debug, Default)]
pub struct Detail {
    /// Takes the place of the frame's, unless it is empty.
    pub name: String,
    /// Likewise.
    pub cat: String,
    pub args: Vec<Arg>,
    pub ticket: u64,
    /// The ticks and the track of a begin that was recorded later.
    pub since: Option<(u64, u32)>,
    /// The same for an end.
    pub until: Option<(u64, u32)>,
    /// A minimum duration applies to this whole async span.
    pub may_be_filtered: bool,
    /// For a poll: the ticks at which its task's life began, or 0, and the task's age at the poll's begin.
    pub life_began: u64,
    pub age_micros: u32,
    /// For the end of a task's life: the share of it that was between polls.
    pub awaiting: Option<f64>,
    pub is_block: bool,
    /// The rest is for raw events: `pid` and `tid`, `ph`, the optional keys as a packed object, and the caller's `ts`.
    pub owner: Option<[u32; 2]>,
    pub phase: Option<String>,
    pub fields: Vec<u8>,
    pub stamp: Option<f64>,
}

impl Frame {
    #[inline(always)]
    pub fn new(
        name: &'static str,
        cat: &'static str,
        ts: u64,
        detail: Option<Box<Detail>>,
    ) -> Self {
        Self {
            name,
            cat,
            ts,
            pinned: false,
            cleared: false,
            detail,
        }
    }

    /// Holds the place of a span whose begin is lost, so that its end closes no other.
    pub fn unknown() -> Self {
        Self {
            cleared: true,
            ..Self::new("", "", 0, None)
        }
    }

    #[inline(always)]
    pub fn name(&self) -> Text<'_> {
        match &self.detail {
            Some(detail) if !detail.name.is_empty() => Text::Runtime(&detail.name),
            _ => Text::Static(self.name),
        }
    }

    #[inline(always)]
    pub fn event(&self, kind: Kind, tid: u32) -> Event<'_> {
        let mut event = Event {
            name: self.name(),
            cat: Text::Static(self.cat),
            pinned: self.pinned,
            ..Event::new(kind, tid, self.ts)
        };
        if let Some(detail) = &self.detail {
            (event.args, event.age_micros) = (&detail.args, detail.age_micros);
            event.site_name = self.name;
            if !detail.cat.is_empty() {
                event.cat = Text::Runtime(&detail.cat);
            }
        }
        event
    }

    pub fn is_block(&self) -> bool {
        self.detail.as_ref().is_some_and(|detail| detail.is_block)
    }

    pub fn add_args(&mut self, args: impl IntoIterator<Item = Arg>) {
        for arg in args {
            self.detail.get_or_insert_default().set(arg);
        }
    }

    /// Says how much of a task's life of `dur` was between polls, if that `share` is known.
    pub fn note_awaiting(&mut self, share: Option<f64>, dur: u64) {
        self.add_args(share.map(|share| Arg {
            key: task::AWAITING,
            value: Value::count((dur as f64 * share) as u64),
        }));
    }

    pub fn note_lost_args(&mut self) {
        self.add_args(NO_ARGS_LEFT.clone());
    }

    /// Roughly the memory that it holds beyond what every frame does.
    pub fn size(&self) -> usize {
        self.detail.as_ref().map_or(0, |detail| detail.size())
    }

    /// Cuts it if it is larger than `room`, and returns the size that it then has.
    pub fn fit(&mut self, room: usize) -> usize {
        if let Some(detail) = self.detail.as_mut().filter(|detail| detail.size() > room) {
            detail.cut();
        }
        self.size()
    }
}

/// How many records the event at the start of `slots` takes. `None` if it may go on past their end,
/// which `complete` rules out.
#[inline]
pub(super) fn extent(slots: &[Slot], complete: bool) -> Option<usize> {
    let mut len = 1;
    if slots[0].has_parts() {
        while let Some(part) = slots.get(len).filter(|slot| slot.is_part()) {
            len += part_slots(part.text_len());
        }
        if len >= slots.len() && !complete {
            return None;
        }
    }
    Some(len.min(slots.len()))
}

impl Detail {
    /// Empties it for another event, keeping the list for its arguments.
    pub fn clear(&mut self) {
        (self.name, self.cat, self.fields) = Default::default();
        self.args.clear();
        (self.since, self.until, self.awaiting) = (None, None, None);
        (self.life_began, self.age_micros) = (0, 0);
        (self.is_block, self.owner, self.phase, self.stamp) = (false, None, None, None);
    }

    /// Roughly the memory that it holds.
    pub fn size(&self) -> usize {
        let args = self.args.iter().map(Arg::size).sum::<usize>();
        self.name.len() + self.cat.len() + self.fields.len() + args
    }

    /// Frees the arguments and the end of a long name or category, and says so in their place.
    fn cut(&mut self) {
        let before = self.size();
        self.args.retain(|arg| arg.key.starts_with("ringtrace."));
        self.args.shrink_to_fit();
        self.fields = Vec::new();
        for label in [&mut self.name, &mut self.cat] {
            label.truncate(label.floor_char_boundary(CUT_LABEL_BYTES));
            label.shrink_to_fit();
        }
        self.note_cut(before - self.size());
    }

    /// Marks it as having lost `bytes` more, unless that is none.
    pub fn note_cut(&mut self, bytes: usize) {
        if bytes > 0 {
            let total = self.bytes_cut().unwrap_or(0).saturating_add(bytes as i64);
            self.set(NO_ARGS_LEFT[0].clone());
            self.set(Arg {
                key: BYTES_DROPPED,
                value: Value::Int(total),
            });
        }
    }

    pub fn bytes_cut(&self) -> Option<i64> {
        match self.args.iter().find(|arg| arg.key == BYTES_DROPPED)?.value {
            Value::Int(bytes) => Some(bytes),
            _ => None,
        }
    }

    #[inline]
    fn set(&mut self, arg: Arg) {
        match self.args.iter_mut().find(|known| known.key == arg.key) {
            Some(known) => *known = arg,
            None => self.args.push(arg),
        }
    }

    /// Takes in the records that follow a head.
    pub fn read(&mut self, mut parts: &[Slot], context: &impl Context) {
        let mut longest_name = 0;
        while let Some(first) = parts.first() {
            let Some((this, rest)) = parts.split_at_checked(part_slots(first.text_len())) else {
                return context.malformed();
            };
            parts = rest;
            let key = || context.text(first.key());
            if first.tag() == part::FIELDS {
                self.fields = bytes(this);
            } else if first.tag() == part::NAMED_BY_MESSAGE {
                longest_name = first.part_value()[0] as usize;
            } else if !self.take_part(first.tag(), key, first.part_value(), || text(this)) {
                context.malformed();
            }
        }
        if longest_name > 0
            && self.name.is_empty()
            && let Some(message) = self.args.iter().find(|arg| arg.key == "message")
            && let Some(line) = message.value.as_str().and_then(|text| text.lines().next())
        {
            self.name = line[..line.floor_char_boundary(longest_name)].into();
        }
    }

    /// Takes in one part. False if no part has this tag.
    #[inline]
    pub fn take_part(
        &mut self,
        tag: u8,
        key: impl FnOnce() -> &'static str,
        [low, high]: [u64; 2],
        text: impl FnOnce() -> String,
    ) -> bool {
        let wide = u128::from(high) << 64 | u128::from(low);
        let argument = |value| self.set(Arg { key: key(), value });
        match tag {
            part::BOOL => argument(Value::Bool(low != 0)),
            part::INT => argument(integer(wide as i128)),
            part::UINT => argument(integer(wide)),
            part::FLOAT => argument(Value::Float(f64::from_bits(low))),
            part::STR => argument(Value::Str(text())),
            part::NAME => self.name = text(),
            part::CAT => self.cat = text(),
            part::TICKET => (self.ticket, self.may_be_filtered) = (low, high != 0),
            part::SINCE => self.since = Some((low, high as u32)),
            part::UNTIL => self.until = Some((low, high as u32)),
            part::TASK => {
                let (key, value) = (task::TASK, Value::count(low));
                self.set(Arg { key, value });
                self.life_began = high;
            }
            part::AWAITING => self.awaiting = Some(low.min(high) as f64 / high.max(1) as f64),
            part::OWNER => self.owner = Some([low as u32, high as u32]),
            part::PHASE => self.phase = Some(text()),
            part::STAMP => self.stamp = Some(f64::from_bits(low)),
            _ => return false,
        }
        true
    }
}

#[inline]
fn integer<T: TryInto<i64> + ToString + Copy>(wide: T) -> Value {
    wide.try_into()
        .map_or_else(|_| Value::Str(wide.to_string()), Value::Int)
}

/// The bytes of the part that `slots` are.
pub(super) fn bytes(slots: &[Slot]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(size_of_val(slots));
    bytes.extend_from_slice(&slots[0].to_bytes()[BYTES_IN_PART..]);
    slots[1..]
        .iter()
        .for_each(|slot| bytes.extend_from_slice(&slot.to_bytes()));
    bytes.truncate(slots[0].text_len());
    bytes
}

fn text(slots: &[Slot]) -> String {
    String::from_utf8(bytes(slots))
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}
