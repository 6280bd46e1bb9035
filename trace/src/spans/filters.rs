//! What a trace says was left out of it on purpose, in its `ringtrace.filter` events.

use std::collections::BTreeSet;
use std::fmt;

use ringtrace::__private::{format_nanos, paragraph};
use ringtrace_writer::chrome::FILTER;
use serde::Serialize;

use crate::TraceEvent;

/// One filter. In JSON it has the key of the event's argument.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Filter {
    MinDurationNs(u64),
    Categories(String),
    FromNs(u64),
    ToNs(u64),
}

/// The distinct filters of all processes and files. As text, they are a notice of whole lines.
#[derive(Default, Serialize)]
pub struct Filters(BTreeSet<Filter>);

impl Filters {
    pub const WARNING: &str = "the trace was filtered, so calls are missing";

    /// Takes any event that has no time.
    #[cold]
    pub fn note(&mut self, event: &TraceEvent<'_>) {
        if !event.is_metadata(FILTER) {
            return;
        }
        let nanos = |key| event.args.get(key).count();
        let times = [
            nanos("min_duration_ns").map(Filter::MinDurationNs),
            nanos("from_ns").map(Filter::FromNs),
            nanos("to_ns").map(Filter::ToNs),
        ];
        self.0.extend(times.into_iter().flatten());
        let lists = serde_json::from_str::<Vec<String>>(&event.args.get("categories").text());
        (self.0).extend(lists.into_iter().flatten().map(Filter::Categories));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Filters {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_empty() {
            writeln!(out, "{}:", Self::WARNING)?;
        }
        self.0.iter().try_for_each(|filter| {
            let kept = match filter {
                Filter::MinDurationNs(nanos) => {
                    format!("spans of at least {}", format_nanos(*nanos))
                }
                Filter::Categories(list) => {
                    format!("the categories {list}; the time of others counts for their callers")
                }
                Filter::FromNs(nanos) => format!("what ends at {} or later", format_nanos(*nanos)),
                Filter::ToNs(nanos) => format!("what begins by {}", format_nanos(*nanos)),
            };
            out.write_str(&paragraph(&[format!("  only {kept}")]))
        })
    }
}
