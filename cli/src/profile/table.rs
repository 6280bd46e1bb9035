//! The columns of a sampled profile's table. The library lays them out.

use ringtrace::__private::{columns, paragraph, share};

use super::data::Sampler;
use super::fold::{Folded, FunctionRow};
use super::footer;
use super::measure::{Amounts, Measure};
use crate::terminal::{grouped, many};

/// The first `top` rows, without the footer.
pub fn text(profile: &Folded, rows: Vec<&FunctionRow>, top: Option<usize>) -> String {
    let (run, mut headings) = (profile.run, amount_headings(profile));
    if run.heap.is_none() {
        headings.extend(["wait", "calls"]);
    }
    if run.counts_allocations {
        headings.extend(["allocs", "bytes"]);
    }
    headings.push("function");
    let whole = profile.sum(profile.measure).value;
    let cells = |row: &FunctionRow| {
        let mut cells = amount_cells(profile, [row.own, row.total], whole);
        if run.heap.is_none() {
            cells.push(cell(profile, Measure::Wait, row.own));
            if run.sampler == Sampler::None
                && row.total[Measure::Cpu].value == 0
                && row.own[Measure::Wait].value == 0
            {
                cells.fill("-".to_owned());
            }
            cells.push(count(row.calls));
        }
        if run.counts_allocations {
            cells.push(count(row.allocations.map(|it| it.count)));
            cells.push(count(row.allocations.map(|it| it.bytes)));
        }
        cells.push(function(row));
        cells
    };
    columns(&headings, &mut rows.into_iter().map(cells), top)
}

/// The first `top` rows and the footer of a heap whose rows call nothing.
pub fn of_owners(heap: &Folded, top: Option<usize>) -> String {
    let whole = heap.sum(Measure::Live).value;
    let mut rows = heap.ranked().into_iter().map(|row| {
        let live = row.own[Measure::Live];
        vec![
            share(live.value, whole),
            Measure::Live.cell(live),
            function(row),
        ]
    });
    columns(&["live%", "live", "owner"], &mut rows, top) + "\n" + &paragraph(&footer::lines(heap))
}

/// The first columns for a function or a line: its share, and its own and its total amount of each main measure.
pub(super) fn amount_headings(profile: &Folded) -> Vec<&'static str> {
    let amounts = profile
        .main_measures()
        .flat_map(|it| it.headings().into_iter().skip(1));
    [profile.measure.headings()[0]]
        .into_iter()
        .chain(amounts)
        .collect()
}

pub(super) fn amount_cells(
    profile: &Folded,
    both @ [own, _]: [Amounts; 2],
    whole: u64,
) -> Vec<String> {
    let amounts = profile
        .main_measures()
        .flat_map(|measure| both.map(|it| measure.cell(it[measure])));
    [share(own[profile.measure].value, whole)]
        .into_iter()
        .chain(amounts)
        .collect()
}

/// A function and its figures, above its callers or its lines.
pub(super) fn heading(profile: &Folded, row: &FunctionRow) -> String {
    let mut figures = Vec::new();
    for measure in profile.main_measures() {
        let ([_, own, total], spell) =
            (measure.headings(), |it: Amounts| measure.spell(it[measure]));
        figures.push(format!(
            "{} {own}, {} {total}",
            spell(row.own),
            spell(row.total)
        ));
    }
    if profile.run.heap.is_none() {
        figures.push(cell(profile, Measure::Wait, row.own) + " wait");
    }
    figures.extend(row.calls.map(|calls| many(calls, "call")));
    paragraph(&[function(row), figures.join(", ")])
}

/// One of the amounts, or `-` if the profiler does not measure that.
pub(super) fn cell(profile: &Folded, measure: Measure, amounts: Amounts) -> String {
    match (measure, profile.run.sampler) {
        (Measure::Wait, Sampler::Foreign) => "-".to_owned(),
        _ => measure.cell(amounts[measure]),
    }
}

/// A count, or `-` for what is not counted.
fn count(count: Option<u64>) -> String {
    count.map_or("-".to_owned(), grouped)
}

/// `path (file:line)`, with as much as is known.
pub(super) fn function(row: &FunctionRow) -> String {
    match (short_file(row.file), row.line) {
        ("", _) => row.name.to_owned(),
        (file, 0) => format!("{} ({file})", row.name),
        (file, line) => format!("{} ({file}:{line})", row.name),
    }
}

/// The folders in which cargo and rustc keep sources, each with how many folders after it say nothing either.
const SOURCE_FOLDERS: [(&str, usize); 6] = [
    ("/registry/src/", 1),
    ("/git/checkouts/", 0),
    ("/lib/rustlib/src/rust/", 0),
    ("/rust/deps/", 0),
    ("/rustc/", 1),
    ("/vendor/", 0),
];

/// A dependency's file from its package's folder on, and one of `std` from `library` on.
pub(super) fn short_file(file: &str) -> &str {
    let shorten = |&(folder, skipped): &(&str, usize)| {
        let (_, rest) = file.split_once(folder)?;
        rest.splitn(skipped + 1, '/').nth(skipped)
    };
    // The workspace's files are relative already.
    let short = SOURCE_FOLDERS.iter().find_map(shorten);
    short.filter(|_| file.starts_with('/')).unwrap_or(file)
}
