//! A trace's snapshots of the heap as a profile, so that the same tables, graphs and comparisons serve both.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use ringtrace::__private::{format_bytes, format_nanos};
use ringtrace_core::heap::Estimate;
use ringtrace_trace::calls::{HeapOwner, HeapSnapshot, Heaps};
use ringtrace_writer::heap::OTHERS;
use ringtrace_writer::stack::{self, Origin, TRUNCATED};

use super::debug_files;
use crate::profile::{Function, Heap, Line, Owner, Recording, Run, Stack};

pub const NO_HEAP: &str = "it has no snapshot of the heap, which needs a ringtrace::Heap as the program's #[global_allocator]";

const UNKNOWN_SPAN: &str = "[unknown span]";
const NO_SPAN: &str = "[no recorded span]";

/// What the functions of the profile are.
#[derive(Clone, Copy)]
enum Rows {
    /// Each is a whole owner, as [`label`] calls it.
    Owners,
    /// Each is a span or a function. A stack has its spans first.
    Paths,
}

/// The function that a person would blame, and the innermost span.
fn label(owner: &HeapOwner) -> String {
    let span = owner.spans.as_deref().map(|it| it.lines().next());
    let Some(text) = &owner.stack else {
        return span.map_or(UNKNOWN_SPAN, |it| it.unwrap_or(NO_SPAN)).into();
    };
    let place = stack::Stack::parse(text)
        .place()
        .map_or("[system]", |it| it.name);
    match span.flatten().filter(|it| *it != OTHERS) {
        Some(span) => format!("{place}, in the span {span}"),
        None => place.into(),
    }
}

/// The bytes of each label, the most first.
pub fn owners(snapshot: &HeapSnapshot) -> Vec<(String, Estimate)> {
    let mut sums = BTreeMap::<_, Estimate>::new();
    snapshot
        .owners
        .iter()
        .for_each(|it| *sums.entry(label(it)).or_default() += it.held);
    let mut owners = Vec::from_iter(sums);
    owners.sort_by_key(|it| std::cmp::Reverse(it.1.value));
    owners
}

/// Outermost first, each with its line.
fn path(owner: &HeapOwner) -> Vec<(Function, u32)> {
    let function = |name: String, file: &str, owner| Function {
        name,
        file: file.into(),
        owner,
        ..Function::default()
    };
    let mut path = Vec::from_iter(
        owner
            .spans
            .iter()
            .flat_map(|it| it.lines().rev())
            .map(|name| match name {
                OTHERS => (function(name.into(), "", Owner::Label), 0),
                _ => (function(format!("[span {name}]"), "", Owner::Label), 0),
            }),
    );
    if path.is_empty() {
        let name = owner.spans.as_ref().map_or(UNKNOWN_SPAN, |_| NO_SPAN);
        path.push((function(name.into(), "", Owner::Label), 0));
    }
    let frames = stack::Stack::parse(owner.stack.as_deref().unwrap_or("")).0;
    for frame in frames.into_iter().rev().filter(|it| it.name != OTHERS) {
        let (whose, (file, line)) = match frame.origin {
            Origin::Own(place) => (
                Owner::Workspace,
                place.rsplit_once(':').unwrap_or((place, "")),
            ),
            _ if frame.name == TRUNCATED => (Owner::Label, ("", "")),
            Origin::Other => (Owner::Dependency, ("", "")),
            Origin::System => (Owner::System, ("", "")),
        };
        path.push((
            function(frame.name.into(), file, whose),
            line.parse().unwrap_or(0),
        ));
    }
    path
}

/// `None` if there is no snapshot.
fn recording(heaps: &Heaps, rows: Rows) -> Option<Recording> {
    let all = || heaps.by_process.values();
    let has_peak =
        all().any(|[largest, last]| largest.ts != last.ts) && matches!(rows, Rows::Paths);
    let (mut functions, mut indices) = (Vec::new(), HashMap::new());
    let mut stacks = BTreeMap::<(Vec<u32>, Vec<Line>), [Estimate; 2]>::new();
    for (at, snapshot) in all().flat_map(|it| it.iter().enumerate().skip(usize::from(!has_peak))) {
        for owner in &snapshot.owners {
            let path = match rows {
                Rows::Owners => vec![(
                    Function {
                        name: label(owner),
                        ..Function::default()
                    },
                    0,
                )],
                Rows::Paths => path(owner),
            };
            let frames = path.into_iter().map(|(function, number)| {
                let index = indices
                    .entry((function.name.clone(), function.file.clone()))
                    .or_insert_with(|| {
                        functions.push(function);
                        functions.len() as u32 - 1
                    });
                (*index, Line { file: None, number })
            });
            stacks.entry(frames.collect()).or_default()[at] += owner.held;
        }
    }
    let stack = |((frames, lines), held)| Stack {
        frames,
        lines,
        held,
        ..Stack::default()
    };
    let last = Vec::from_iter(all().map(|[_, last]| last));
    let stack_texts = last
        .iter()
        .flat_map(|it| &it.owners)
        .flat_map(|it| &it.stack);
    let run = Run {
        heap: Some(Heap {
            period: last.iter().map(|it| it.period).max()?,
            has_peak,
            notes: notes(heaps, &last, has_peak),
        }),
        warnings: Vec::from_iter(debug_files::advice(stack_texts).map(String::from)),
        ..Run::default()
    };
    Some(Recording {
        run,
        functions,
        stacks: stacks.into_iter().map(stack).collect(),
        files: Vec::new(),
    })
}

/// The heap by call path of the files that are called `name`.
pub fn paths(heaps: &Heaps, name: &str) -> Result<Recording> {
    recording(heaps, Rows::Paths)
        .with_context(|| format!("cannot show the heap of {name}: {NO_HEAP}"))
}

pub fn by_owner(heaps: &Heaps) -> Option<Recording> {
    recording(heaps, Rows::Owners)
}

fn notes(heaps: &Heaps, last: &[&HeapSnapshot], has_peak: bool) -> Vec<String> {
    let sum = |of: &dyn Fn(&[HeapSnapshot; 2]) -> u64| {
        heaps
            .by_process
            .values()
            .map(of)
            .fold(0, u64::saturating_add)
    };
    let (largest, live, own) = (
        sum(&|it| it[0].total().value),
        sum(&|it| it[1].total().value),
        sum(&|it| it[1].own_bytes),
    );
    let age = last
        .iter()
        .map(|it| heaps.end.saturating_sub(it.ts))
        .max()
        .unwrap_or(0);
    let owners = || last.iter().flat_map(|it| &it.owners);
    let notes = [
        (last.len() > 1).then(|| format!("figures are sums over {} processes", last.len())),
        (age >= 100_000_000).then(|| format!("the last snapshot of the heap is from {} before the trace's end", format_nanos(age.cast_unsigned()))),
        has_peak.then(|| format!("the peak is the largest of {} snapshots, and the heap may have been larger between them", heaps.count)),
        (!has_peak && largest / 9 * 8 > live).then(|| format!("an earlier snapshot has {}; --heap shows that too", format_bytes(largest))),
        (own > 0).then(|| format!("ringtrace itself held about {} more, besides its rings", format_bytes(own))),
        owners().any(|it| it.spans.is_none()).then(|| "an owner's span is unknown if nothing was being recorded when it allocated".into()),
        owners().any(|it| it.stack.is_none()).then(|| "owners are spans only; their functions need ringtrace's feature `stacks`, and Linux on x86-64".into()),
    ];
    notes.into_iter().flatten().collect()
}
