//! `report --json` for a sampled profile.

use serde_json::json;

use super::fold::Folded;
use super::footer;
use crate::terminal::harmless;

pub fn text(profile: &Folded) -> String {
    let functions = profile.ranked().into_iter().map(|row| {
        json!({
            "name": row.name,
            "file": (!row.file.is_empty()).then_some(row.file),
            "line": (row.line > 0).then_some(row.line),
            "calls": row.calls,
            "self_ns": row.self_nanos,
            "total_ns": row.total_nanos,
            "wait_ns": row.wait_nanos,
            "allocations": row.allocations.map(|it| it.count),
            "allocated_bytes": row.allocations.map(|it| it.bytes),
        })
    });
    let run = profile.run;
    let report = json!({
        "functions": Vec::from_iter(functions),
        "command": run.command,
        "wall_ns": run.wall_nanos,
        "cpu_ns": profile.cpu_nanos().saturating_add(run.counter_nanos),
        "counter_ns": run.counter_nanos,
        "wait_ns": profile.wait_nanos(),
        "sampler": run.sampler,
        "samples": profile.samples(),
        "period_ns": run.period_nanos,
        "margin_of_error": footer::margin_of_error(profile),
        "counts_calls": run.counts_calls,
        "counts_allocations": run.counts_allocations,
        "warnings": footer::warnings(profile),
    });
    harmless(&report.to_string()) + "\n"
}
