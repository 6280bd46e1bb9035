//! `report --json` for a sampled profile.

use serde_json::{Value, json};

use super::fold::{Folded, FunctionRow};
use super::{Amounts, Measure, Sampler, footer};

/// Adds an own amount of each main measure, and if given a total one. Those of the heap come with their margins.
pub(super) fn add_amounts(profile: &Folded, object: &mut Value, amounts: &[Amounts]) {
    for measure in profile.main_measures() {
        for (key, amounts) in measure.keys().into_iter().zip(amounts) {
            object[key] = amounts[measure].value.into();
            if let Some(heap) = &profile.run.heap {
                object[format!("{key}_margin")] = amounts[measure].margin(heap.period).into();
            }
        }
    }
}

pub fn report(profile: &Folded, rows: Vec<&FunctionRow>) -> Value {
    let run = profile.run;
    let wait = |nanos| (run.sampler != Sampler::Foreign).then_some(nanos);
    let functions = rows.into_iter().map(|row| {
        let mut object = json!({
            "name": row.name,
            "file": (!row.file.is_empty()).then_some(row.file),
            "line": (row.line > 0).then_some(row.line),
        });
        add_amounts(profile, &mut object, &[row.own, row.total]);
        if run.heap.is_none() {
            object["calls"] = json!(row.calls);
            object["wait_ns"] = json!(wait(row.own[Measure::Wait].value));
            object["allocations"] = json!(row.allocations.map(|it| it.count));
            object["allocated_bytes"] = json!(row.allocations.map(|it| it.bytes));
        }
        object
    });
    let mut report = match &run.heap {
        Some(heap) => {
            let (mut facts, mut sum) = (
                json!({ "period_bytes": heap.period, "notes": heap.notes }),
                Amounts::default(),
            );
            profile.rows.iter().for_each(|row| sum += row.own);
            add_amounts(profile, &mut facts, &[sum]);
            facts
        }
        None => json!({
            "cpu_ns": profile.cpu_nanos().saturating_add(run.overhead_nanos()),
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
        }),
    };
    report["functions"] = functions.collect();
    report["command"] = json!(run.command);
    report["wall_ns"] = run.wall_nanos.into();
    report["runs"] = run.runs().into();
    report["warnings"] = footer::warnings(profile).into();
    report
}
