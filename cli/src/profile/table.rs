//! The columns of a sampled profile's table. The library lays them out.

use ringtrace::__private::{columns, format_nanos, paragraph, share};

use super::data::Sampler;
use super::fold::{Folded, FunctionRow};
use crate::terminal::{grouped, many};

/// The first `top` rows, without the footer.
pub fn text(profile: &Folded, rows: Vec<&FunctionRow>, top: Option<usize>) -> String {
    let mut headings = vec!["self%", "self", "total", "wait", "calls"];
    if profile.run.counts_allocations {
        headings.extend(["allocs", "bytes"]);
    }
    headings.push("function");
    let whole = profile.cpu_nanos();
    let cells = |row: &FunctionRow| {
        let mut cells = vec![share(row.self_nanos, whole)];
        cells.extend([row.self_nanos, row.total_nanos].map(format_nanos));
        cells.push(wait(profile, row.wait_nanos));
        if profile.run.sampler == Sampler::None && row.total_nanos == 0 && row.wait_nanos == 0 {
            cells.fill("-".to_owned());
        }
        cells.push(count(row.calls));
        if profile.run.counts_allocations {
            cells.push(count(row.allocations.map(|it| it.count)));
            cells.push(count(row.allocations.map(|it| it.bytes)));
        }
        cells.push(function(row));
        cells
    };
    columns(&headings, &mut rows.into_iter().map(cells), top)
}

/// A function and its figures, above its callers or its lines.
pub(super) fn heading(profile: &Folded, row: &FunctionRow) -> String {
    let [own, total] = [row.self_nanos, row.total_nanos].map(format_nanos);
    let mut figures = format!(
        "{own} self, {total} total, {} wait",
        wait(profile, row.wait_nanos)
    );
    if let Some(calls) = row.calls {
        figures += &format!(", {}", many(calls, "call"));
    }
    paragraph(&[function(row), figures])
}

/// A time of waiting, or `-` if the profiler does not measure that.
pub(super) fn wait(profile: &Folded, nanos: u64) -> String {
    match profile.run.sampler {
        Sampler::Foreign => "-".to_owned(),
        _ => format_nanos(nanos),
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
