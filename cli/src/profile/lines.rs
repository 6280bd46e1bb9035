//! `--lines`: a function's source, with the time or the memory of each line.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use anyhow::{Result, ensure};
use ringtrace::__private::{columns, paragraph};
use serde_json::{Value, json};

use super::fold::{Folded, FunctionRow};
use super::{Amounts, select, table};

/// A larger file is not source code.
const MAX_SOURCE_BYTES: u64 = 64 << 20;

#[derive(Default)]
struct Sums {
    own: Amounts,
    total: Amounts,
    /// The last stack that added to the total, so that recursion counts once.
    last_stack: Option<usize>,
}

/// By file and line. Line 0 is unknown.
type Lines<'a> = BTreeMap<(&'a str, u32), Sums>;

/// Each function that `name` matches, with its lines that have any amount.
fn find<'a>(profile: &'a Folded, name: &str) -> Result<Vec<(&'a FunctionRow<'a>, Lines<'a>)>> {
    let rows = select::rows(profile, name)?;
    ensure!(
        profile
            .recording
            .stacks
            .iter()
            .any(|it| !it.lines.is_empty()),
        "the profile has no lines: its program had no debug information, or another profiler or an earlier ringtrace made it"
    );
    let lines_of = |function: u32| {
        let (row, mut lines) = (&profile.rows[function as usize], Lines::new());
        for (index, stack) in profile.stacks.iter().enumerate().filter(|it| {
            profile
                .main_measures()
                .any(|by| it.1.amounts()[by].value > 0)
        }) {
            for (at, line) in stack
                .lines
                .iter()
                .enumerate()
                .filter(|it| stack.frames[it.0] == function)
            {
                let file = line
                    .file
                    .map_or(row.file, |it| &profile.recording.files[it as usize]);
                let sums = lines.entry((file, line.number)).or_default();
                if sums.last_stack.replace(index) != Some(index) {
                    sums.total += stack.amounts();
                }
                if at + 1 == stack.frames.len() {
                    sums.own += stack.amounts();
                }
            }
        }
        (row, lines)
    };
    Ok(rows.into_iter().map(lines_of).collect())
}

pub fn json(profile: &Folded, name: &str) -> Result<Value> {
    let mut all = Vec::new();
    for (row, lines) in find(profile, name)? {
        all.extend(lines.iter().map(|(&(file, line), sums)| {
            let mut object = json!({
                "function": row.name,
                "file": (!file.is_empty()).then_some(file),
                "line": (line > 0).then_some(line),
            });
            super::json::add_amounts(profile, &mut object, &[sums.own, sums.total]);
            object
        }));
    }
    Ok(all.into())
}

pub fn text(profile: &Folded, name: &str) -> Result<String> {
    let sections = find(profile, name)?
        .into_iter()
        .map(|(row, lines)| section(profile, row, lines));
    Ok(Vec::from_iter(sections).join("\n"))
}

fn section<'a>(profile: &Folded, row: &FunctionRow<'a>, mut lines: Lines<'a>) -> String {
    let files = lines
        .keys()
        .map(|it| it.0)
        .chain([row.file])
        .filter(|it| !it.is_empty());
    // A trace has neither checksums nor the line at which a function begins.
    let is_checked = row.line > 0 || profile.run.sources.contains_key(row.file);
    let mut sources = BTreeMap::new();
    for file in files {
        let first_line = |text: &[String]| match is_checked || file != row.file {
            true => Some(row.line),
            false => declaration(text, row, &lines),
        };
        sources
            .entry(file)
            .or_insert_with(|| source(profile, file, first_line));
    }
    let mut notes = Vec::new();
    if let Some(Ok((text, first))) = sources.get(row.file) {
        for number in body(text, *first) {
            lines.entry((row.file, number)).or_default();
        }
        notes.extend((!is_checked).then(|| format!("there is no checksum of {}, so a small change within this function would go unnoticed", row.file)));
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|&((file, number), _)| (number == 0, file != row.file));
    let mut rows = lines.iter().map(|&((file, number), ref sums)| {
        let text = sources
            .get(file)
            .and_then(|it| it.as_ref().ok()?.0.get((number as usize).checked_sub(1)?));
        let mut text = text.map_or(String::new(), |it| it.replace('\t', "    "));
        let place = match number {
            0 => {
                text = "[the compiler gave no line]".into();
                "?".into()
            }
            _ if file == row.file => number.to_string(),
            _ => format!(
                "{}:{number}",
                crate::terminal::harmless(table::short_file(file))
            ),
        };
        let whole = row.own[profile.measure].value;
        let mut cells = table::amount_cells(profile, [sums.own, sums.total], whole);
        if sums.last_stack.is_none() {
            cells.fill(String::new());
        }
        cells.into_iter().chain([place, text]).collect()
    });
    let mut headings = table::amount_headings(profile);
    headings.extend(["line", "source"]);
    let table = columns(&headings, &mut rows, None);
    notes.extend(sources.into_values().filter_map(Result::err));
    table::heading(profile, row) + "\n" + &table + &paragraph(&notes)
}

/// The lines of a file that has its checksum, and the `first_line` that must be found in it. A relative path is from here, or a folder above.
fn source(
    profile: &Folded,
    file: &str,
    first_line: impl Fn(&[String]) -> Option<u32>,
) -> Result<(Vec<String>, u32), String> {
    let here = env::current_dir().unwrap_or_default();
    let is_source = |path: &Path| {
        fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() < MAX_SOURCE_BYTES)
    };
    let paths = here
        .ancestors()
        .map(|folder| folder.join(file))
        .filter(|it| is_source(it));
    let mut found = paths.filter_map(|path| fs::read(path).ok()).peekable();
    found.peek().ok_or(format!(
        "{file} was not found; run this in the project's folder"
    ))?;
    let expected = profile.run.sources.get(file);
    found
        .filter(|bytes| expected.is_none_or(|&it| it == checksum(bytes)))
        .map(|bytes| Vec::from_iter(String::from_utf8_lossy(&bytes).lines().map(String::from)))
        .find_map(|text| first_line(&text).map(|first| (text, first)))
        .ok_or(format!(
            "{file} has changed since the program was built, so its text is not shown"
        ))
}

/// The first line of a function that has the row's name and all of its lines. Code from an attribute is at that attribute.
fn declaration(text: &[String], row: &FunctionRow, lines: &Lines) -> Option<u32> {
    let name = row.name.rsplit("::").find(|it| !it.starts_with('{'))?;
    let declares = |line: &str| {
        let mut words = line.split(|c: char| !c.is_alphanumeric() && c != '_');
        words.any(|it| it == "fn") && words.next() == Some(name)
    };
    let is_attribute = |number: u32| {
        let line = text.get(number as usize - 1);
        line.is_some_and(|it| it.trim_start().starts_with("#["))
    };
    let candidates = (1..).zip(text).filter(|it| declares(it.1));
    candidates.map(|it| it.0).find(|&first| {
        let body = body(text, first);
        let mut own = lines.keys().filter(|it| it.0 == row.file && it.1 > 0);
        own.all(|&(_, it)| body.contains(&it) || it < first && (it..first).all(is_attribute))
    })
}

pub fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

/// The numbers of the lines from `first` to the brace that closes its body, going by their indentation.
fn body(text: &[String], first: u32) -> std::ops::Range<u32> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let Some([start, rest @ ..]) = (first as usize)
        .checked_sub(1)
        .and_then(|it| text.get(it..))
    else {
        return 0..0;
    };
    let goes_on = |line: &&String| {
        let word = line.trim_start();
        word.is_empty()
            || indent(line) > indent(start)
            || word.starts_with([')', '{', '>'])
            || word.starts_with("where")
    };
    let inside = rest.iter().take_while(goes_on).count();
    let is_closed = rest
        .get(inside)
        .is_some_and(|it| indent(it) == indent(start) && it.trim_start().starts_with('}'));
    first..first + 1 + if is_closed { inside as u32 + 1 } else { 0 }
}
