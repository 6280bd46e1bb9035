//! `report --json` for a sampled profile.

use serde_json::{Value, json};

use super::Sampler;
use super::fold::{Folded, FunctionRow};
use super::footer;
use crate::terminal::harmless;

pub fn text(profile: &Folded, rows: Vec<&FunctionRow>, lines: Option<Value>) -> String {
    let wait = |nanos| (profile.run.sampler != Sampler::Foreign).then_some(nanos);
    let functions = rows.into_iter().map(|row| {
        json!({
            "name": row.name,
            "file": (!row.file.is_empty()).then_some(row.file),
            "line": (row.line > 0).then_some(row.line),
            "calls": row.calls,
            "self_ns": row.self_nanos,
            "total_ns": row.total_nanos,
            "wait_ns": wait(row.wait_nanos),
            "allocations": row.allocations.map(|it| it.count),
            "allocated_bytes": row.allocations.map(|it| it.bytes),
        })
    });
    let run = profile.run;
    let mut report = json!({
        "functions": Vec::from_iter(functions),
        "command": run.command,
        "wall_ns": run.wall_nanos,
        "cpu_ns": profile.cpu_nanos().saturating_add(run.overhead_nanos()),
        "runs": run.runs(),
        "sampler_ns": run.sampler_nanos,
        "handover": run.handover,
        "counter_ns": run.counter_nanos,
        "wait_ns": wait(profile.wait_nanos()),
        "sampler": run.sampler,
        "samples": profile.samples(),
        "period_ns": run.period_nanos,
        "margin_of_error": footer::margin_of_error(profile),
        "counts_calls": run.counts_calls,
        "counts_allocations": run.counts_allocations,
        "warnings": footer::warnings(profile),
    });
    if let Some(lines) = lines {
        report["lines"] = lines;
    }
    harmless(&report.to_string()) + "\n"
}
