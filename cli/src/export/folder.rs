//! A folder with a file for each input, as `host=HOST/date=DATE/NAME.parquet`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use chrono::DateTime;
use ringtrace_trace::Input;
use ringtrace_trace::calls::Trace;
use ringtrace_writer::Access;
use serde::{Deserialize, Serialize};

use super::file::{self, ParquetFile, ParquetRow};
use super::rows::{self, Carried, Earlier, identity};
use super::source::{Source, SourceKey};
use crate::terminal::{self, counted, say};

/// The key of [`Ending`] in a file's metadata.
const ENDING: &str = "ringtrace.ending";
/// A folder's name gives it, and pyarrow refuses a file that has it too.
const PARTITION: &str = "host";
/// In a folder's name. pyarrow refuses a folder in which all values are Hive's null.
const UNKNOWN: &str = "unknown";

/// How a file's input ended.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Ending {
    /// A later part was known, so the spans that were open have no row here.
    goes_on: bool,
    /// It was written in version 1, which did not name dumps as such.
    is_upgraded: bool,
    carried: Carried,
}

impl Ending {
    fn of(path: &Path) -> Result<Self> {
        let text = file::metadata(path, ENDING)
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(serde_json::from_str(&text.unwrap_or_default()).unwrap_or_default())
    }

    /// Puts `file` in place, and returns its rows.
    fn finish(&self, file: ParquetFile) -> Result<u64> {
        file.finish(vec![(ENDING, serde_json::to_string(self)?)])
    }
}

struct Folder<'a> {
    path: &'a Path,
    files: BTreeMap<SourceKey, PathBuf>,
    rows: u64,
}

/// Converts the inputs that the folder lacks. One that fails keeps no other out.
pub fn update(inputs: &[PathBuf], path: &Path) -> Result<()> {
    let (mut sources, mut failed, mut live, mut written) = (Vec::new(), 0, 0, 0);
    let mut fail = |error: anyhow::Error| {
        terminal::check_interrupt()?;
        say(&format!("{error:#}"));
        failed += 1;
        anyhow::Ok(())
    };
    for input in inputs {
        ensure!(
            input != "-",
            "a folder has a file for each input, and standard input has no name"
        );
        let input = Input::once(input);
        match (input.is_live()).and_then(|it| (!it).then(|| Source::peek(input)).transpose()) {
            Ok(Some(source)) => sources.push(source),
            Ok(None) => live += 1,
            Err(error) => fail(error)?,
        }
    }
    Source::sort(&mut sources);
    sources.reverse();
    sources.dedup_by(|a, b| a.key == b.key);
    sources.reverse();
    let (mut folder, all) = (Folder::open(path), sources.len());
    for (key, path) in &mut folder.files {
        upgrade(key, path).or_else(&mut fail)?;
    }
    sources.retain_mut(|source| {
        source.goes_on = source.goes_on || source.is_followed_on_disk();
        !folder.is_done(source)
    });
    Source::read_each(&sources, |source, trace| {
        let added = trace.and_then(|trace| folder.add(source, trace));
        added.map(|()| written += 1).or_else(&mut fail)
    })?;
    let (rows, files) = (counted(folder.rows, "row"), counted(written, "file"));
    let skipped = [
        (all - sources.len(), "done before"),
        (live, "still being written"),
    ];
    let skipped = skipped.into_iter().filter(|it| it.0 > 0);
    let skipped = String::from_iter(skipped.map(|(count, why)| format!("; {count} {why}")));
    say(&format!(
        "wrote {rows} to {files} in {}{skipped}",
        path.display()
    ));
    ensure!(
        failed == 0,
        "{} could not be converted",
        counted(failed, "file")
    );
    Ok(())
}

/// Copies the rows of the file at `old` that `keep` accepts to `new`, which may be the same path.
fn rewrite(
    old: &Path,
    new: &Path,
    ending: &Ending,
    mut keep: impl FnMut(&ParquetRow<'_>) -> Result<bool>,
) -> Result<()> {
    let (mut file, modified) = (
        ParquetFile::create(new, Access::of_path(old), PARTITION)?,
        old.metadata()?.modified()?,
    );
    let copied = file::read(old, |row| if keep(row)? { file.push(row) } else { Ok(()) });
    copied.with_context(|| format!("cannot rewrite {}", old.display()))?;
    ending.finish(file)?;
    Ok(File::options()
        .write(true)
        .open(new)?
        .set_modified(modified)?)
}

/// Brings a file of version 1 to today's columns, so that all in the folder have the same.
fn upgrade(key: &SourceKey, path: &mut PathBuf) -> Result<()> {
    let (new, mut first_host) = (path.with_file_name(key.file_name()), None);
    if new != *path {
        let ending = Ending {
            is_upgraded: true,
            ..Ending::of(path)?
        };
        rewrite(path, &new, &ending, |row| {
            let is_other = |host| first_host.get_or_insert_with(|| String::from(host)) != host;
            ensure!(
                !row.host.is_some_and(is_other),
                "it has rows of several hosts; move it out of the folder"
            );
            Ok(true)
        })?;
        fs::remove_file(std::mem::replace(path, new))?;
    }
    Ok(())
}

impl<'a> Folder<'a> {
    fn open(path: &'a Path) -> Self {
        let list = |folder: PathBuf| {
            folder
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .map(|it| it.path())
        };
        // Where an upgrade was interrupted, the old file comes last, and is the one that stays in the map.
        let all = BTreeSet::from_iter(list(path.to_owned()).flat_map(list).flat_map(list));
        let keyed =
            |file: PathBuf| Some((SourceKey::of_file_name(file.file_name()?.to_str()?)?, file));
        let (files, rows) = (all.into_iter().rev().filter_map(keyed).collect(), 0);
        Self { path, files, rows }
    }

    fn is_done(&self, source: &Source) -> bool {
        let modified = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
        (self.files.get(&source.key)).is_some_and(|old| match source.key.number {
            0 => modified(&source.input.path) <= modified(old),
            _ => Ending::of(old).is_ok_and(|ending| ending.goes_on || !source.goes_on),
        })
    }

    /// What the folder's other files have left for `source`, whose first end is at the time `start`.
    fn earlier(&self, source: &Source, start: Option<i64>) -> Result<Earlier> {
        let (key, mut earlier) = (&source.key, Earlier::default());
        let previous = self.files.range(..key).next_back();
        if let Some((other, path)) = previous.filter(|it| key.follows(it.0)) {
            let mut ending = Ending::of(path)?;
            // It was taken for the last part, and has rows for the spans that go on.
            let open = ending.carried.open_ids();
            if !std::mem::replace(&mut ending.goes_on, true) && !open.is_empty() {
                rewrite(path, path, &ending, |row| {
                    Ok(row.id.is_none_or(|id| !open.contains(&id)))
                })?;
            }
            (earlier.carried, earlier.number) = (ending.carried, other.number);
        }
        let seed = format!("{:016x}", source.seed);
        for (other, path) in self.files.iter().filter(|it| source.is_dump && it.0 != key) {
            if other.recording.ends_with(&seed)
                && let ending = Ending::of(path)?
                && (other.recording == key.recording || ending.is_upgraded)
                && ending.carried.coverage.last >= start
            {
                file::read(path, |row| Ok(_ = earlier.rows.insert(identity(row))))?;
            }
        }
        Ok(earlier)
    }

    fn add(&mut self, source: &Source, trace: Trace) -> Result<()> {
        let hosts = BTreeSet::from_iter(trace.processes.values().filter_map(|it| it[1].as_deref()));
        ensure!(
            hosts.len() < 2,
            "{} has several hosts; convert its parts, or convert it to one file",
            trace.name
        );
        let host = hosts.first().map_or(UNKNOWN.into(), |host| escape(host));
        let start = trace.anchor().and_then(|it| it.checked_add(source.start));
        let date = DateTime::from_timestamp_nanos(start.unwrap_or(0)).date_naive();
        let folder = self
            .path
            .join(format!("host={host}"))
            .join(format!("date={date}"));
        let path = folder.join(source.key.file_name());
        let mut earlier = self.earlier(source, trace.spans.window.first_end)?;
        let mut file = ParquetFile::create(&path, Access::of_path(&source.input.path), PARTITION)?;
        let carried = rows::write(trace, source, &mut earlier, &mut file)?;
        let (goes_on, is_upgraded) = (source.goes_on, false);
        self.rows += Ending {
            goes_on,
            is_upgraded,
            carried,
        }
        .finish(file)?;
        match self.files.insert(source.key.clone(), path.clone()) {
            Some(old) if old != path => {
                fs::remove_file(&old).with_context(|| format!("cannot remove {}", old.display()))
            }
            _ => Ok(()),
        }
    }
}

/// A value as Hive spells it in a folder's name.
fn escape(text: &str) -> String {
    let spell = |c: char| match c {
        '-' | '.' | '_' => c.to_string(),
        _ if c.is_ascii() && !c.is_ascii_alphanumeric() => format!("%{:02X}", u32::from(c)),
        _ => c.to_string(),
    };
    text.chars().take(60).map(spell).collect()
}
