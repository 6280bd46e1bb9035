//! The spans that `top` lists as open, from a program's message or from a file's trailer.

use std::borrow::Cow;

use ringtrace_writer::{Link, link};
use serde_json::Value;

use ringtrace_trace::calls::Tasks;
use ringtrace_trace::{Field, Phase, TraceEvent};

const MAX_TEXT_BYTES: usize = 200;
const SHOWN: usize = 20;

/// A name or a value, cut to a length that is worth keeping.
pub fn short(text: Field<'_>) -> Cow<'_, str> {
    match text.text() {
        text if text.len() > MAX_TEXT_BYTES => text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
            .to_owned()
            .into(),
        text => text,
    }
}

pub struct OpenSpan {
    pub name: String,
    pub tid: i64,
    /// The thread's name, or nothing.
    pub thread: String,
    pub ts: i64,
    /// The program's own arguments, each as ` key=value`.
    args: String,
    link: Link,
    is_async: bool,
}

impl OpenSpan {
    fn new(name: Field<'_>, tid: i64, ts: i64, args: Field<'_>, is_async: bool) -> Self {
        let mut text = String::new();
        args.members(|key, value| {
            if !Link::has_key(key.unquoted()) && text.len() < MAX_TEXT_BYTES {
                text += &format!(" {}={}", short(key), short(value));
            }
        });
        Self {
            name: short(name).into_owned(),
            tid,
            thread: String::new(),
            ts,
            args: text,
            link: args.link(),
            is_async,
        }
    }

    pub fn of_event(event: &TraceEvent<'_>) -> Option<Self> {
        let is_async = event.phase == Phase::AsyncBegin;
        let is_span = (is_async || event.phase == Phase::Begin) && !event.is_state();
        let (tid, ts) = (event.tid.scaled(0)?, event.ts.filter(|_| is_span)?);
        Some(Self::new(event.name, tid, ts, event.args, is_async))
    }

    /// One of the `oldest` of the program's message.
    fn of_item(item: &Value) -> Option<Self> {
        let (name, args) = (Field::Str(item[0].as_str()?), item[4].to_string());
        let (tid, ts) = (item[1].as_i64()?, item[3].as_i64()?);
        Some(Self {
            thread: item[2].as_str()?.to_owned(),
            ..Self::new(name, tid, ts, Field::Json(args.as_bytes()), item[5] == true)
        })
    }

    /// Its name and its arguments. A span of a name that `has_tasks` is one too.
    pub fn label(&self, has_tasks: bool) -> String {
        let marks = [
            (self.link.maybe_reused && !has_tasks).then_some(Tasks::WHOLE_LIFE),
            self.link.began_earlier.then_some("[began earlier]"),
        ];
        let marks = marks.into_iter().flatten();
        marks.fold(self.name.clone(), |text, mark| text + " " + mark) + &self.args
    }
}

#[derive(Default)]
pub struct OpenSpans {
    pub count: u64,
    pub oldest: Vec<OpenSpan>,
    /// False if the program began to record only for `top`.
    pub recorded_before: bool,
}

impl OpenSpans {
    pub fn of_trailer(spans: Vec<OpenSpan>) -> Self {
        let mut oldest = link::unfinished(spans, |span| (span.link, span.is_async));
        let count = oldest.len() as u64;
        oldest.sort_by_key(|span| span.ts);
        oldest.truncate(SHOWN);
        Self {
            count,
            oldest,
            recorded_before: true,
        }
    }

    /// The library's `OPEN_SPANS` describes it.
    pub fn of_message(event: &TraceEvent<'_>) -> Self {
        let items: Vec<Value> =
            serde_json::from_str(&event.args.get("oldest").text()).unwrap_or_default();
        Self {
            count: event.args.get("count").count().unwrap_or(0),
            oldest: items.iter().filter_map(OpenSpan::of_item).collect(),
            recorded_before: event.args.get("recorded_before").text() == "true",
        }
    }

    /// Whether a task of this name, or what may be one, has yet to end.
    pub fn has_life_of(&self, name: &str) -> bool {
        let is_life = |span: &&OpenSpan| span.is_async && span.link.task.is_some();
        (self.oldest.iter().filter(is_life)).any(|span| span.name == name)
    }
}
