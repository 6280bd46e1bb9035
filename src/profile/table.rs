//! The table.

use std::iter::once;

use super::model::{Profile, Row, nanos};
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
    let shown = top.unwrap_or(usize::MAX).min(profile.rows.len());
    let headings = ["self%", "self", "total", "calls", "avg self"].map(str::to_owned);
    let headings = [&headings[..], &profile.columns, &["function".to_owned()]].concat();
    let rows = profile.rows[..shown].iter().map(|row| cells(profile, row));
    let lines: Vec<_> = once(headings).chain(rows).collect();

    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..lines[0].len() - 1).filter_map(width).collect();
    let mut text = String::new();
    for line in &lines {
        for (cell, width) in line.iter().zip(&widths) {
            text += &format!("{cell:>width$}  ");
        }
        text += &printable(&line[widths.len()]);
        text.push('\n');
    }
    let more = profile.rows.len() - shown;
    if more > 0 {
        text += &format!("... and {}\n", counted(more as u64, "more row"));
    }
    if !profile.footer.is_empty() {
        text.push('\n');
    }
    for line in &profile.footer {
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
    let added = |column| row.cells.get(column).map_or("-", String::as_str);
    cells.extend((0..profile.columns.len()).map(|column| printable(added(column)).into_owned()));
    let mut function = row.name.clone();
    if let Some(location) = row.location() {
        function += &format!(" ({location})");
    }
    if !row.remark.is_empty() {
        function += &format!(" [{}]", row.remark);
    }
    cells.push(function);
    cells
}
