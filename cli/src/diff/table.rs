//! The columns and the footer of a comparison. The library lays them out.

use ringtrace::__private::{columns, paragraph};

use super::compare::{Comparison, Pair, difference, percentage};
use super::side::Metric;
use crate::terminal::counted;

/// Each count, and the headings of its new value and its change.
const COUNTS: [(Metric, [&str; 2]); 3] = [
    (Metric::Calls, ["calls", "+/-"]),
    (Metric::Allocations, ["allocs", "+/-"]),
    (Metric::Bytes, ["bytes", "+/-"]),
];

/// The whole run, and then the first `top` functions that differ.
pub fn text(comparison: &Comparison, top: Option<usize>) -> String {
    let has_time = comparison.has(Metric::Time);
    let mut counts = Vec::from(COUNTS);
    counts.retain(|&(metric, _)| comparison.has(metric));
    let mut headings = Vec::new();
    if has_time {
        headings.extend(["old self", "new self", "+/-", "+/-%"]);
    }
    headings.extend(counts.iter().flat_map(|it| it.1).chain(["function"]));

    let cells = |pair: &Pair| {
        let mut cells = Vec::new();
        let mut function = pair.name.to_owned();
        function += match (pair.old, pair.new) {
            (None, _) => " [new]",
            (_, None) => " [gone]",
            _ => "",
        };
        if has_time {
            let (old, new) = pair.both(Metric::Time).unwrap_or_default();
            let mark = if old != new && comparison.time_is_noise(pair) {
                "~"
            } else {
                ""
            };
            let spell = |value| comparison.spell(Metric::Time, value);
            cells.extend([old, new].map(spell));
            cells.push(format!("{mark}{}", difference(old, new, spell)));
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
        let mut metrics = counts.iter().map(|it| it.0).chain([Metric::Time]);
        let has_changed = metrics.any(|it| pair.both(it).is_some_and(|(old, new)| old != new));
        has_changed || pair.old.is_none() || pair.new.is_none()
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
    if has_time {
        footer.push(format!(
            "~ marks noise: a difference {}",
            comparison.noise_rule()
        ));
    }
    footer.extend(comparison.warnings());
    let top = top.map(|top| top.saturating_add(1));
    columns(&headings, &mut rows.into_iter().map(cells), top) + "\n" + &paragraph(&footer)
}
