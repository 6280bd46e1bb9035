//! Traces as rows of Parquet, for the engines that hold a fleet's data. `docs/parquet.md` has the schema.
//!
//! Each input is converted by itself, so memory does not grow with their number. `source` tells which are segments
//! of one recording, `rows` makes a trace's rows, and `file` writes them. What a segment's open spans have spent in
//! their children is carried to the next, in which they end. `folder` keeps a file for each input.

mod file;
mod folder;
mod rows;
mod source;

use std::path::{Path, PathBuf};

use anyhow::Result;

use self::file::ParquetFile;
use self::rows::{Carried, Trace};
use self::source::Source;
use crate::read::Input;
use crate::terminal::{self, counted, say};

/// Whether `output` is to be Parquet, for that many `inputs`.
pub fn is_wanted(output: &Path, inputs: usize) -> bool {
    is_file(output) || is_folder(output, inputs)
}

fn is_file(output: &Path) -> bool {
    let extension = output.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("parquet") && !is_folder(output, 1)
}

fn is_folder(output: &Path, inputs: usize) -> bool {
    let can_be_no_trace = inputs > 1 && output.extension().is_none() && output != "-";
    output.is_dir()
        || output.to_string_lossy().ends_with(std::path::is_separator)
        || can_be_no_trace
}

pub fn run(files: &[PathBuf], output: &Path) -> Result<()> {
    terminal::catch_interrupt();
    if !is_file(output) {
        return folder::update(files, output);
    }
    crate::write::check_path(output, files)?;
    let sources = Input::all(files, Input::repeatable)?
        .into_iter()
        .map(Source::peek);
    let mut sources = sources.collect::<Result<Vec<_>>>()?;
    sources.sort_by(|a, b| a.key.cmp(&b.key));
    let (mut file, mut carried, mut dumps) = (ParquetFile::create(output)?, Carried::default(), 0);
    Trace::read_each(&sources, |at, trace| {
        let (trace, key) = (trace?, &sources[at].key);
        let goes_on = sources
            .get(at + 1)
            .is_some_and(|next| next.key.follows(key));
        dumps += u64::from(trace.is_dump && goes_on);
        let passed_on = trace.write(&mut file, &carried, goes_on)?;
        carried = if goes_on {
            passed_on
        } else {
            Carried::default()
        };
        Ok(())
    })?;
    if dumps > 0 {
        say(
            "dumps of one process may overlap; `ringtrace merge` them first, or a span gets a row from each",
        );
    }
    let rows = counted(file.finish(Vec::new())?, "row");
    let size = indicatif::HumanBytes(output.metadata().map_or(0, |about| about.len()));
    say(&format!("wrote {rows} to {} ({size})", output.display()));
    Ok(())
}
