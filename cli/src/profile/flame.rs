//! Gives a sampled profile to the library's flame graph, and writes such a graph to a file.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use ringtrace::__private::{Annotations, Origin, ProfileBuilder, command_line};
use ringtrace::profile::Profile;
use ringtrace_writer::WholeFile;

use super::fold::{Folded, Row};
use super::{footer, table};
use crate::terminal::{counted, say};

/// The call paths that have CPU time.
pub fn call_tree(profile: &Folded) -> Profile {
    let mut builder = ProfileBuilder::<foldhash::fast::RandomState>::default();
    let function = |row: &Row| builder.function(row.name, table::short_file(row.file), row.line);
    let functions: Vec<_> = profile.rows.iter().map(function).collect();
    for stack in profile.stacks.iter().filter(|stack| stack.cpu_nanos > 0) {
        let call = |caller, &frame: &u32| Some(builder.path(caller, functions[frame as usize]));
        if let Some(path) = stack.frames.iter().fold(None, call) {
            builder.add(path, 0, stack.cpu_nanos);
        }
    }
    builder.finish(Origin::Samples)
}

pub(super) fn annotations(profile: &Folded) -> Annotations {
    let samples = counted(profile.samples(), "sample");
    Annotations {
        notes: vec![
            command_line(&profile.run.command),
            format!("CPU time, from {samples}"),
        ],
        warnings: footer::warnings(profile),
        marks: Vec::new(),
    }
}

/// Writes the flame graph, and says so.
pub fn write(path: &Path, profile: &Profile, annotations: &Annotations) -> Result<()> {
    let mut file = WholeFile::create(path)?;
    file.write_all(profile.annotated_flame_graph(annotations).as_bytes())?;
    file.commit()?;
    say(&format!("wrote the flame graph to {}", path.display()));
    Ok(())
}
