//! Traces as rows of Parquet, for the engines that hold a fleet's data. `docs/parquet.md` has the schema.
//!
//! Each input is converted by itself, so memory does not grow with their number, and a folder can be added to after
//! its inputs are gone. `source` tells which are segments or dumps of one process, `rows` makes a trace's rows, and
//! `file` writes them. The spans that one input leaves open are carried to the next. `folder` keeps a file for each.

mod file;
mod folder;
mod rows;
mod source;
mod stack_rows;

use std::path::{Path, PathBuf};

use anyhow::Result;
use ringtrace_trace::Input;

use self::file::ParquetFile;
use self::rows::Earlier;
use self::source::Source;
use crate::{output, terminal};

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

pub fn run(files: &[PathBuf], path: &Path) -> Result<()> {
    terminal::catch_interrupt();
    if !is_file(path) {
        return folder::update(files, path);
    }
    output::check_path(path, files)?;
    let sources = Input::repeatable(files)?.into_iter().map(Source::peek);
    let mut sources = sources.collect::<Result<Vec<_>>>()?;
    Source::sort(&mut sources);
    let mut file = ParquetFile::create(path, output::access_of(files), "")?;
    let mut earlier = Earlier::default();
    Source::read_each(&sources, |source, trace| {
        let carried = rows::write(trace?, source, &mut earlier, &mut file)?;
        match source.goes_on {
            true => (earlier.carried, earlier.number) = (carried, source.key.number),
            false => earlier = Earlier::default(),
        }
        Ok(())
    })?;
    output::announce(path, file.finish(Vec::new())?, "row");
    Ok(())
}
