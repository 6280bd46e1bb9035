//! The slowest calls as text and as JSON.

use ringtrace::__private::{format_nanos, paragraph, share};
use ringtrace_writer::Value;
use ringtrace_writer::json::spell;
use serde_json::json;

use super::children::Child;
use super::{Call, Slowest};
use crate::report::links::Links;
use crate::report::rows::label;
use crate::spans::Filters;
use crate::terminal::{counted, harmless};

/// In the text: the most children of one parent, and the most bytes of an argument's value.
const SHOWN_CHILDREN: usize = 5;
const SHOWN_BYTES: usize = 120;

impl Call {
    /// How its time divides, with `None` for what the trace does not say. The last is the rest.
    fn parts(&self) -> [(&'static str, Option<u64>); 5] {
        let known = self.split.known();
        let [running, blocked, preempted] =
            self.split.nanos.map(|nanos| (known > 0).then_some(nanos));
        let rest = (self.nanos).saturating_sub(known.saturating_add(self.awaiting.unwrap_or(0)));
        [
            ("running", running),
            ("blocked", blocked),
            ("preempted", preempted),
            ("awaiting", self.awaiting),
            ("unknown", Some(rest)),
        ]
    }

    /// The largest part.
    fn mostly(&self) -> &'static str {
        let largest = self.parts().into_iter().max_by_key(|(_, nanos)| *nanos);
        largest.map_or("unknown", |(name, _)| name)
    }

    fn lines(&self, number: usize, name: &str) -> Vec<String> {
        let by = self.by.as_ref().map(|(key, value)| (&**key, &**value));
        let mut heading = format!(
            "{number}. {}: {}",
            label(name, by),
            format_nanos(self.nanos)
        );
        heading += if self.is_open {
            " and still open at the end of its file"
        } else {
            ""
        };
        if self.mostly() != "unknown" {
            heading += &format!(", mostly {}", self.mostly());
        }
        if let Some(median) = self.median {
            heading += &format!("; the median is {}", format_nanos(median));
        }
        let seconds = self.ts as f64 / 1e9;
        let mut lines = vec![format!(
            "{} at {seconds:.6} s, thread {}",
            self.file, self.thread
        )];
        let args = self.args.0.iter().map(|(key, value)| {
            let text = spell::to_string(value);
            let shown = &text[..text.floor_char_boundary(SHOWN_BYTES)];
            format!(
                "{key}={shown}{}",
                if shown.len() < text.len() { "..." } else { "" }
            )
        });
        lines.extend(Some(Vec::from_iter(args).join(" ")).filter(|args| !args.is_empty()));

        let parts = self.parts().into_iter().filter_map(|(name, nanos)| {
            // What would be shown as 0.0% is left out.
            let nanos = nanos.filter(|nanos| *nanos > self.nanos / 1000)?;
            Some(format!(
                "{name} {} ({})",
                format_nanos(nanos),
                share(nanos, self.nanos)
            ))
        });
        let mut division = Vec::from_iter(parts).join(", ");
        if self.split.resolution > 0 {
            let resolution = format_nanos(self.split.resolution);
            division += &format!("; estimated from readings up to {resolution} apart");
        }
        if self.paused > 0 {
            division += &format!(
                "; the whole process was paused for {}",
                format_nanos(self.paused)
            );
        }
        if self.split.known() > 0 || self.awaiting > Some(0) || self.paused > 0 {
            lines.push(division);
        } else if self.awaiting.is_none() {
            lines.push("the trace has no poll of it, so its time cannot be divided".into());
        }
        child_lines(&self.children, 0, &mut lines);
        let indented = lines.into_iter().map(|line| format!("   {line}"));
        [String::new(), heading]
            .into_iter()
            .chain(indented)
            .collect()
    }

    fn json(&self, name: &str) -> serde_json::Value {
        let args = spell::to_string(&Value::Map(self.args.clone()));
        let mut object = json!({
            "name": name, "file": self.file, "ts_ns": self.ts, "dur_ns": self.nanos,
            "args": serde_json::from_str::<serde_json::Value>(&args).ok(),
            "open": self.is_open, "thread": self.thread, "median_ns": self.median, "mostly": self.mostly(),
            "resolution_ns": (self.split.known() > 0).then_some(self.split.resolution),
            "paused_ns": self.paused, "children": children_json(&self.children),
        });
        for (name, nanos) in self.parts() {
            object[format!("{name}_ns")] = json!(nanos);
        }
        if let Some((key, value)) = &self.by {
            object["by"] = json!({ key: value });
        }
        object
    }
}

fn child_lines(children: &[Child], depth: usize, lines: &mut Vec<String>) {
    let indent = "  ".repeat(depth);
    let sum = |nanos, calls| match calls {
        0 => "none".to_owned(),
        1 => format_nanos(nanos),
        _ => format!("{} in {calls} calls", format_nanos(nanos)),
    };
    for child in children.iter().take(SHOWN_CHILDREN) {
        let excess = format!("+{}", format_nanos(child.nanos - child.median_nanos));
        let (own, usual) = (
            sum(child.nanos, child.calls),
            sum(child.median_nanos, child.median_calls),
        );
        lines.push(format!(
            "{excess:>8}  {indent}{}: {own}, against {usual}",
            child.name
        ));
        child_lines(&child.children, depth + 1, lines);
    }
    if let more @ 1.. = children.len().saturating_sub(SHOWN_CHILDREN) {
        lines.push(format!("{:8}  {indent}... and {more} more", ""));
    }
}

fn children_json(children: &[Child]) -> serde_json::Value {
    let child = |child: &Child| {
        json!({
            "name": child.name, "calls": child.calls, "dur_ns": child.nanos,
            "median_calls": child.median_calls, "median_ns": child.median_nanos,
            "children": children_json(&child.children),
        })
    };
    children.iter().map(child).collect()
}

impl Slowest {
    /// What limits the result, besides the filters.
    fn notes(&self) -> Vec<String> {
        let no_states = "the trace has no thread states, which tell running from blocked: \
            record with thread_states(true) or RINGTRACE_THREAD_STATES=1";
        let notes = [
            (!self.has_states).then_some(no_states),
            self.is_partial.then_some(Links::PARTIAL),
        ];
        let notes = notes.into_iter().flatten().map(str::to_owned);
        self.warnings.iter().cloned().chain(notes).collect()
    }

    pub fn text(&self) -> String {
        let all = counted(self.count as u64, "call");
        let mut lines = vec![format!(
            "The slowest {} of {all} of {}",
            self.calls.len(),
            self.name
        )];
        lines.extend(
            (1..)
                .zip(&self.calls)
                .flat_map(|(number, call)| call.lines(number, &self.name)),
        );
        let notes = self.notes();
        if !notes.is_empty() || !self.filters.is_empty() {
            lines.push(String::new());
        }
        lines.extend(notes);
        paragraph(&lines) + &self.filters.to_string()
    }

    pub fn json(&self) -> String {
        let mut warnings = self.notes();
        warnings.extend((!self.filters.is_empty()).then(|| Filters::WARNING.to_owned()));
        let calls = Vec::from_iter(self.calls.iter().map(|call| call.json(&self.name)));
        let mut report = json!({ "slowest": calls, "calls": self.count, "warnings": warnings });
        if !self.filters.is_empty() {
            report["filters"] = json!(self.filters);
        }
        harmless(&report.to_string()) + "\n"
    }
}
