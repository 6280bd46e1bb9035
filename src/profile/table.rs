//! Renders a profile as a table. A metric that is a time gets a column, and one that counts calls gets a note
//! after the function's name. The command lays out its other tables with the same [`columns`].

use std::iter::once;

use super::footer;
use super::model::{Profile, Row, Unit, nanos};
use super::text::{counted, format_nanos, printable, share};

/// How many rows a terminal gets.
pub const TERMINAL_ROWS: usize = 30;

impl Profile {
    /// The report as text: every row, the largest self time first, and a footer. Empty if there are
    /// no rows.
    pub fn table(&self) -> String {
        table_top(self, None)
    }
}

/// The table with at most `top` rows, and a line that says how many more there are.
pub fn table_top(profile: &Profile, top: Option<usize>) -> String {
    if profile.rows.is_empty() {
        return String::new();
    }
    let mut rows = profile.rows.iter().map(|row| cells(profile, row));
    let warning =
        footer::distortion(profile).map_or(String::new(), |it| format!("ringtrace: {it}\n"));
    warning
        + &columns(&headings(profile), &mut rows, top)
        + "\n"
        + &paragraph(&footer::lines(profile))
}

/// The same for `count` rows of spans that need not be in memory together. `empty` has their metrics and origin,
/// and shares are of the time `whole`.
pub fn write_table(
    empty: &Profile,
    whole: u64,
    count: usize,
    row: &dyn Fn(usize) -> Row,
    top: Option<usize>,
    out: &mut dyn FnMut(&str),
) {
    let mut profile = empty.clone();
    profile.denominator = whole;
    let calls = (0..count).fold(0_u64, |sum, at| sum.saturating_add(row(at).calls));
    write_columns(
        &headings(&profile),
        count,
        &|at| cells(&profile, &row(at)),
        top,
        out,
    );
    out(&format!("\n{}\n", footer::of_spans(&profile, calls, count)));
}

fn headings(profile: &Profile) -> Vec<&str> {
    let times = profile.metrics.iter().filter(|it| it.unit == Unit::Nanos);
    let mut headings = vec!["self%", "self", "total", "calls", "avg self"];
    headings.extend(times.map(|metric| metric.name.as_str()).chain(["function"]));
    headings
}

/// Lays out at most `top` rows under their headings, and says how many more there are. The last cell of a
/// row is free text, and the others are figures.
pub fn columns(
    headings: &[&str],
    rows: &mut dyn ExactSizeIterator<Item = Vec<String>>,
    top: Option<usize>,
) -> String {
    let (count, mut text) = (rows.len(), String::new());
    let shown = Vec::from_iter(rows.take(top.unwrap_or(count)));
    write_columns(headings, count, &|at| shown[at].clone(), top, &mut |line| {
        text += line
    });
    text
}

fn write_columns(
    headings: &[&str],
    count: usize,
    row: &dyn Fn(usize) -> Vec<String>,
    top: Option<usize>,
    out: &mut dyn FnMut(&str),
) {
    let shown = top.unwrap_or(count).min(count);
    let lines = || {
        once(headings.iter().map(|&heading| heading.to_owned()).collect())
            .chain((0..shown).map(row))
    };
    let mut widths = vec![0; headings.len() - 1];
    for line in lines() {
        for (cell, width) in line.iter().zip(&mut widths) {
            *width = cell.chars().count().max(*width);
        }
    }
    for line in lines() {
        for (cell, width) in line.iter().zip(&widths) {
            out(&format!("{cell:>width$}  "));
        }
        out(&printable(&line[widths.len()]));
        out("\n");
    }
    if count > shown {
        out(&format!(
            "... and {}\n",
            counted((count - shown) as u64, "more row")
        ));
    }
}

/// The lines as one text that is safe on a terminal.
pub fn paragraph(lines: &[String]) -> String {
    let mut text = String::new();
    for line in lines {
        text += &printable(line);
        text.push('\n');
    }
    text
}

fn cells(profile: &Profile, row: &Row) -> Vec<String> {
    let own = nanos(row.self_time);
    let mut cells = vec![
        share(own, profile.denominator),
        format_nanos(own),
        format_nanos(nanos(row.total_time)),
        row.calls.to_string(),
        format_nanos(own / row.calls),
    ];
    let mut function = row.name.clone();
    if let Some(location) = row.location() {
        function += &format!(" ({location})");
    }
    if row.entries > row.calls {
        function += &format!(" [{} entries]", row.entries);
    }
    for (index, metric) in profile.metrics.iter().enumerate() {
        match (metric.unit, row.values.get(index).copied()) {
            (Unit::Nanos, time) => cells.push(time.map_or("-".into(), format_nanos)),
            (Unit::Calls, Some(calls @ 1..)) => function += &format!(" [{calls} {}]", metric.name),
            (Unit::Calls, _) => {}
        }
    }
    cells.push(function);
    cells
}
