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

/// `trace-PID.json` for `trace.json`. A dash, since a dot and digits would look like a segment.
pub(crate) fn for_trace(path: &Path) -> PathBuf {
    before_extension(path, '-')
}

/// `table.PID.txt` for `table.txt`.
pub(crate) fn for_report(path: &Path) -> PathBuf {
    before_extension(path, '.')
}

fn before_extension(path: &Path, separator: char) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("{separator}{}", os::pid()));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}
