//! The columns and the footer of a comparison. The library lays them out.

use ringtrace::__private::{columns, paragraph};

use super::compare::{Comparison, Pair, difference, percentage};
use super::side::Metric;
use crate::terminal::counted;

/// Each metric that has noise, and the headings of its old and its new value.
const MEASURED: [(Metric, [&str; 2]); 3] = [
    (Metric::Time, ["old self", "new self"]),
    (Metric::Peak, ["old peak", "new peak"]),
    (Metric::Live, ["old live", "new live"]),
];

/// Each count, and the headings of its new value and its change.
const COUNTS: [(Metric, [&str; 2]); 3] = [
    (Metric::Calls, ["calls", "+/-"]),
    (Metric::Allocations, ["allocs", "+/-"]),
    (Metric::Bytes, ["bytes", "+/-"]),
];

/// The whole run, and then the first `top` functions that differ.
pub fn text(comparison: &Comparison, top: Option<usize>) -> String {
    let [measured, counts] = [MEASURED, COUNTS]
        .map(|all| Vec::from_iter(all.into_iter().filter(|it| comparison.has(it.0))));
    let mut headings = Vec::from_iter(
        measured
            .iter()
            .flat_map(|&(_, [old, new])| [old, new, "+/-", "+/-%"]),
    );
    headings.extend(counts.iter().flat_map(|it| it.1).chain(["function"]));

    let cells = |pair: &Pair| {
        let mut cells = Vec::new();
        let mut function = pair.name.to_owned();
        function += match (pair.old, pair.new) {
            (None, _) => " [new]",
            (_, None) => " [gone]",
            _ => "",
        };
        for &(metric, _) in &measured {
            let (old, new) = pair.both(metric).unwrap_or_default();
            let mark = if old != new && comparison.is_noise(pair, metric) {
                "~"
            } else {
                ""
            };
            let spell = |value| comparison.spell(metric, value);
            cells.extend([old, new].map(spell));
            let mut change = format!("{mark}{}", difference(old, new, spell));
            if metric.is_of_heap() {
                change += &format!(
                    " {:>7}",
                    format!("±{}", spell(comparison.margin(pair, metric)))
                );
            }
            cells.push(change);
            cells.push(percentage(old, new).map_or("-".to_owned(), |it| format!("{mark}{it}")));
        }
        for &(metric, _) in &counts {
            let spell = |value| comparison.spell(metric, value);
            let change = pair
                .both(metric)
                .map(|(old, new)| difference(old, new, spell));
            cells.extend(
                [pair.values(metric).1.map(spell), change].map(|it| it.unwrap_or("-".to_owned())),
            );
        }
        cells.push(function);
        cells
    };
    let differs = |pair: &&Pair| {
        let mut metrics = counts.iter().chain(&measured).map(|it| it.0);
        let has_changed = metrics.any(|it| pair.both(it).is_some_and(|(old, new)| old != new));
        // In a heap, most functions only call those that allocate.
        has_changed || (pair.old.is_none() || pair.new.is_none()) && !comparison.has(Metric::Live)
    };
    let mut rows = vec![&comparison.total];
    rows.extend(comparison.functions.iter().filter(differs));

    let mut footer = comparison.sides();
    if let same @ 1.. = comparison.functions.len() + 1 - rows.len() {
        footer.push(format!(
            "{} with no difference",
            counted(same as u64, "function")
        ));
    }
    if !measured.is_empty() {
        footer.push(format!(
            "~ marks noise: a difference {}",
            comparison.noise_rule()
        ));
    }
    footer.extend(comparison.warnings());
    let top = top.map(|top| top.saturating_add(1));
    columns(&headings, &mut rows.into_iter().map(cells), top) + "\n" + &paragraph(&footer)
}
