//! Puts the process id in a file name, so that two processes do not write one file.

use std::path::{Path, PathBuf};

use crate::os;

/// `path`, with the process id for each `{pid}`.
pub(crate) fn expand(path: &Path) -> PathBuf {
    if !path.to_string_lossy().contains("{pid}") {
        return path.to_owned();
    }
    let pid = os::pid().to_string();
    path.iter()
        .map(|name| {
            name.to_str()
                .map_or(name.to_owned(), |text| text.replace("{pid}", &pid).into())
        })
        .collect()
}

/// `trace-PID.json` for `trace.json`, and from the second `attempt` on, `trace-PID-2.json`. Dashes, since a dot and
/// digits would look like a segment.
pub(crate) fn for_trace(path: &Path, attempt: u32) -> PathBuf {
    match attempt {
        1 => before_extension(path, &format!("-{}", os::pid())),
        _ => before_extension(path, &format!("-{}-{attempt}", os::pid())),
    }
}

/// `table.PID.txt` for `table.txt`.
pub(crate) fn for_report(path: &Path) -> PathBuf {
    before_extension(path, &format!(".{}", os::pid()))
}

fn before_extension(path: &Path, text: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(text);
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}
