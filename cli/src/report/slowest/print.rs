//! The slowest calls as text and as JSON.

use ringtrace::__private::{format_nanos, paragraph, share};
use ringtrace_trace::calls::{Tasks, label};
use ringtrace_trace::spans::Filters;
use ringtrace_writer::Value;
use ringtrace_writer::json::spell;
use serde_json::json;

use super::critical_path::{Beside, Child, Division};
use super::{Call, Slowest};
use crate::report::query::drop_warning;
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

    /// `own` is what the time in no child is called.
    fn lines(&self, number: usize, name: &str, own: &str, has_stacks: bool) -> Vec<String> {
        let by = self.by.as_ref().map(|(key, value)| (&**key, &**value));
        let (label, mostly) = (label(name, by, self.is_unsure), self.mostly());
        let heading = [
            Some(format!("{number}. {label}: {}", format_nanos(self.nanos))),
            (self.began_earlier).then(|| " since the recording first saw it".into()),
            (self.is_open).then(|| " and still open at the end of its file".into()),
            (self.is_cancelled).then(|| " until it was cancelled".into()),
            (self.held_for).map(|nanos| format!(", or stuck for {}", format_nanos(nanos))),
            (mostly != "unknown").then(|| format!(", mostly {mostly}")),
            (self.median).map(|nanos| format!("; the median is {}", format_nanos(nanos))),
        ];
        let heading = String::from_iter(heading.into_iter().flatten());
        let (file, seconds, thread) = (&self.file, self.ts as f64 / 1e9, &self.thread);
        let mut lines = if has_stacks {
            self.cause.lines()
        } else {
            Vec::new()
        };
        lines.push(format!("{file} at {seconds:.6} s, thread {thread}"));
        let args = self.args.0.iter().map(|(key, value)| {
            let text = spell::to_string(value);
            let shown = &text[..text.floor_char_boundary(SHOWN_BYTES)];
            let more = if shown.len() < text.len() { "..." } else { "" };
            format!("{key}={shown}{more}")
        });
        lines.extend(Some(Vec::from_iter(args).join(" ")).filter(|args| !args.is_empty()));

        let parts = self.parts().into_iter().filter_map(|(name, nanos)| {
            // What would be shown as 0.0% is left out.
            let nanos = nanos.filter(|nanos| *nanos > self.nanos / 1000)?;
            let (time, part) = (format_nanos(nanos), share(nanos, self.nanos));
            Some(format!("{name} {time} ({part})"))
        });
        let mut division = Vec::from_iter(parts).join(", ");
        if self.split.resolution > 0 {
            let resolution = format_nanos(self.split.resolution);
            division += &format!("; estimated from readings up to {resolution} apart");
        }
        if self.paused > 0 {
            let paused = format_nanos(self.paused);
            division += &format!("; the whole process was paused for {paused}");
        }
        if self.split.known() > 0 || self.awaiting > Some(0) || self.paused > 0 {
            lines.push(division);
        } else if self.awaiting.is_none() {
            lines.push("the trace has no poll of it, so its time cannot be divided".into());
        }
        if self.unseen > self.nanos / 1000 {
            let unseen = format_nanos(self.unseen);
            lines.push(format!("{unseen} may be in spans that the trace lacks"));
        }
        division_lines(&self.inside, 0, own, &mut lines);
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
            "paused_ns": self.paused, "cause": self.cause.json(), "own_place": self.cause.own_json(),
        });
        add_division(&self.inside, &mut object);
        for (name, nanos) in self.parts() {
            object[format!("{name}_ns")] = json!(nanos);
        }
        let mut add = |key, applies: bool, value| _ = applies.then(|| object[key] = value);
        add("whole_life", self.is_unsure, json!(true));
        add("cancelled", self.is_cancelled, json!(true));
        add("began_earlier", self.began_earlier, json!(true));
        add("held_ns", self.held_for.is_some(), json!(self.held_for));
        add("unseen_ns", self.unseen > 0, json!(self.unseen));
        add(
            "by",
            self.by.is_some(),
            self.by.clone().into_iter().collect(),
        );
        object
    }
}

fn division_lines(division: &Division, depth: usize, own: &str, lines: &mut Vec<String>) {
    let indent = "  ".repeat(depth);
    let sum = |nanos, calls| match calls {
        0 => "none".to_owned(),
        1 => format_nanos(nanos),
        _ => format!("{} in {calls} calls", format_nanos(nanos)),
    };
    let row = |name: &str, excess: u64, slow: String, usual: String| {
        format!(
            "{:>8}  {indent}{name}: {slow}, against {usual}",
            format!("+{}", format_nanos(excess))
        )
    };
    // A child with no children to show is all its own time.
    let [slow, usual] = division.own_nanos;
    let has_own_row = division.is_own_slower && (depth == 0 || !division.children.is_empty());
    let mut own_row =
        has_own_row.then(|| row(own, slow - usual, sum(slow, 1), sum(usual, usual.min(1))));
    for child in division.children.iter().take(SHOWN_CHILDREN) {
        let excess = child.nanos - child.median_nanos;
        lines.extend(own_row.take_if(|_| slow - usual > excess));
        lines.push(row(
            &child.name,
            excess,
            sum(child.nanos, child.calls),
            sum(child.median_nanos, child.median_calls),
        ));
        division_lines(&child.inside, depth + 1, own, lines);
    }
    lines.extend(own_row);
    if let more @ 1.. = division.children.len().saturating_sub(SHOWN_CHILDREN) {
        lines.push(format!("{:8}  {indent}... and {more} more", ""));
    }
    for Beside {
        name,
        calls,
        longest_nanos,
    } in division.beside.iter().take(SHOWN_CHILDREN)
    {
        let (calls, longest) = (counted(*calls, "call"), format_nanos(*longest_nanos));
        lines.push(format!(
            "{:8}  {indent}beside these, {name}: {calls} of up to {longest}",
            ""
        ));
    }
}

fn add_division(division: &Division, object: &mut serde_json::Value) {
    let child = |child: &Child| {
        let mut object = json!({
            "name": child.name, "calls": child.calls, "dur_ns": child.nanos,
            "median_calls": child.median_calls, "median_ns": child.median_nanos,
        });
        add_division(&child.inside, &mut object);
        object
    };
    let beside =
        |it: &Beside| json!({ "name": it.name, "calls": it.calls, "longest_ns": it.longest_nanos });
    object["children"] = division.children.iter().map(child).collect();
    object["beside"] = division.beside.iter().map(beside).collect();
    [object["own_ns"], object["median_own_ns"]] = division.own_nanos.map(Into::into);
}

impl Slowest {
    /// What limits the result, besides the filters.
    fn notes(&self) -> Vec<String> {
        let no_states = "the trace has no thread states, which tell running from blocked: \
            on Linux, run the program with RINGTRACE_THREAD_STATES=1, or capture it with --thread-states";
        let no_stacks = "the trace has no stacks, which name the culprit: \
            on Linux, build with ringtrace's feature `stacks`, and run with RINGTRACE_STACKS=1 or capture with --stacks";
        let no_wakes = "to see who ends a wait, put `ringtrace::watch_waits!();` at the top level of the program";
        let notes = [
            (!self.has_states).then_some(no_states),
            (self.has_states
                && !self.overview.has_stacks
                && self
                    .calls
                    .first()
                    .is_some_and(|it| it.cause.kind() == "unknown"))
            .then_some(no_stacks),
            (!self.overview.has_wakes && self.calls.iter().any(|it| it.cause.lacks_waker()))
                .then_some(no_wakes),
            self.overview.advice_on_names,
            self.is_partial.then_some(Tasks::PARTIAL),
            (self.calls.iter().any(|call| call.is_unsure)).then_some(Tasks::UNSURE),
            (self.calls.iter().any(|call| call.held_for.is_some())).then_some(Tasks::HELD),
        ];
        let notes = notes.into_iter().flatten().map(str::to_owned);
        drop_warning(self.dropped)
            .into_iter()
            .chain(notes)
            .collect()
    }

    pub fn text(&self) -> String {
        let all = counted(self.count as u64, "call");
        let lives = self.calls.iter().filter(|call| call.is_unsure).count();
        let mut lines = vec![format!(
            "The slowest {} of {all} of {}",
            self.calls.len() - lives,
            self.name
        )];
        if lives > 0 {
            lines[0] += &format!(", and {}", counted(lives as u64, Tasks::WHOLE_LIFE));
        }
        lines.extend(self.overview.summary_lines());
        let own =
            |call: &Call| match self.dropped == 0 && self.filters.is_empty() && call.unseen == 0 {
                true => "[own time]",
                false => "[own or unknown time]",
            };
        lines.extend((1..).zip(&self.calls).flat_map(|(number, call)| {
            call.lines(number, &self.name, own(call), self.overview.has_stacks)
        }));
        lines.extend(self.overview.stall_lines());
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
        self.overview.add_to(&mut report);
        if !self.filters.is_empty() {
            report["filters"] = json!(self.filters);
        }
        harmless(&report.to_string()) + "\n"
    }
}
