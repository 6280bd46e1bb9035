//! `--debug-file`: names for the stacks of a stripped program.

use std::path::PathBuf;

use anyhow::Result;

const ADVICE: &str =
    "some stacks are of a stripped binary: give --debug-file its debug file, or an unstripped copy";

/// What to do, if any of these stacks has code without a name.
pub fn advice<'a>(stacks: impl IntoIterator<Item = &'a String>) -> Option<&'static str> {
    let is_nameless = |line: &str| line.starts_with('[') && line.contains("+0x");
    let mut lines = stacks.into_iter().flat_map(|text| text.lines());
    lines.any(is_nameless).then_some(ADVICE)
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub fn apply<'a>(paths: &[PathBuf], stacks: impl Iterator<Item = &'a mut String>) -> Result<()> {
    let files = ringtrace_stacks::symbols::DebugFiles::open(paths);
    let mut files = files
        .map_err(|(path, error)| anyhow::anyhow!("cannot read {}: {error}", path.display()))?;
    for text in stacks.filter(|it| !paths.is_empty() && it.contains("+0x")) {
        *text = files.rename(text);
    }
    for path in files.unused() {
        crate::terminal::say(&format!(
            "{} was not used: no stack has a stripped binary of the same build",
            path.display()
        ));
    }
    Ok(())
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
pub fn apply<'a>(paths: &[PathBuf], _: impl Iterator<Item = &'a mut String>) -> Result<()> {
    anyhow::ensure!(paths.is_empty(), "--debug-file needs Linux on x86-64");
    Ok(())
}
