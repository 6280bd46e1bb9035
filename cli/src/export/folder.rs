//! A folder with a file for each input, as `host=HOST/date=DATE/NAME.parquet`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use chrono::DateTime;
use serde::{Deserialize, Serialize};

use super::file::{self, ParquetFile};
use super::rows::{Carried, Trace};
use super::source::{Key, Source};
use crate::read::Input;
use crate::terminal::{self, counted, say};

/// The key of [`Ending`] in a file's metadata.
const ENDING: &str = "ringtrace.ending";
/// What engines read as null in a folder's name.
const UNKNOWN: &str = "__HIVE_DEFAULT_PARTITION__";

/// How a file's input ended.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Ending {
    /// A later segment was known, so the spans that were open have no row here.
    goes_on: bool,
    carried: Carried,
}

impl Ending {
    fn of(path: &Path) -> Result<Self> {
        let text = file::metadata(path, ENDING)
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(text
            .and_then(|text| serde_json::from_str(&text).ok())
            .unwrap_or_default())
    }
}

struct Folder<'a> {
    path: &'a Path,
    files: BTreeMap<Key, PathBuf>,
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
        match input
            .is_live()
            .and_then(|is_live| (!is_live).then(|| Source::peek(input)).transpose())
        {
            Ok(Some(source)) => sources.push(source),
            Ok(None) => live += 1,
            Err(error) => fail(error)?,
        }
    }
    sources.sort_by(|a, b| a.key.cmp(&b.key));
    sources.dedup_by(|a, b| a.key == b.key);
    let (mut folder, all) = (Folder::open(path), sources.len());
    let (mut to_do, mut go_on, mut sources) =
        (Vec::new(), Vec::new(), sources.into_iter().peekable());
    while let Some(source) = sources.next() {
        let is_followed = sources
            .peek()
            .is_some_and(|next| next.key.follows(&source.key));
        let goes_on = is_followed || source.is_followed_on_disk();
        if !folder.is_done(&source, goes_on) {
            to_do.push(source);
            go_on.push(goes_on);
        }
    }
    Trace::read_each(&to_do, |at, trace| {
        let added = trace.and_then(|trace| folder.add(&to_do[at].key, trace, go_on[at]));
        added.map(|()| written += 1).or_else(&mut fail)
    })?;
    let done = all - to_do.len();
    let (rows, files) = (counted(folder.rows, "row"), counted(written, "file"));
    let skipped = [(done, "done before"), (live, "still being written")]
        .into_iter()
        .filter(|it| it.0 > 0);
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

impl<'a> Folder<'a> {
    fn open(path: &'a Path) -> Self {
        let list = |folder: PathBuf| {
            folder
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
        };
        let keyed = |file: PathBuf| Some((Key::of_file_name(file.file_name()?.to_str()?)?, file));
        let files = list(path.to_owned())
            .flat_map(list)
            .flat_map(list)
            .filter_map(keyed)
            .collect();
        Self {
            path,
            files,
            rows: 0,
        }
    }

    fn is_done(&self, source: &Source, goes_on: bool) -> bool {
        let modified = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
        self.files
            .get(&source.key)
            .is_some_and(|old| match source.key.number {
                0 => modified(&source.input.path) <= modified(old),
                _ => Ending::of(old).is_ok_and(|ending| ending.goes_on || !goes_on),
            })
    }

    fn add(&mut self, key: &Key, trace: Trace, goes_on: bool) -> Result<()> {
        let earlier = self
            .files
            .range(..key)
            .next_back()
            .filter(|(other, _)| key.follows(other));
        let earlier = earlier
            .map(|(_, path)| Ending::of(path))
            .transpose()?
            .unwrap_or_default();
        let host = trace.host().map_or(UNKNOWN.into(), escape);
        let date = trace
            .unix_start()
            .map(|nanos| DateTime::from_timestamp_nanos(nanos).date_naive());
        let date = date.map_or(UNKNOWN.into(), |date| date.to_string());
        let path = self
            .path
            .join(format!("host={host}"))
            .join(format!("date={date}"))
            .join(key.file_name());
        let mut file = ParquetFile::create(&path)?;
        let carried = trace.write(&mut file, &earlier.carried, goes_on)?;
        self.rows += file.finish(vec![(
            ENDING,
            serde_json::to_string(&Ending { goes_on, carried })?,
        )])?;
        if let Some(old) = self
            .files
            .insert(key.clone(), path.clone())
            .filter(|old| *old != path)
        {
            std::fs::remove_file(&old)
                .with_context(|| format!("cannot remove {}", old.display()))?;
        }
        Ok(())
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
