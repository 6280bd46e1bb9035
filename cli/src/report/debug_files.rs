//! `--debug-file`: names for the stacks of a stripped program.

use std::path::PathBuf;

use anyhow::Result;
use ringtrace_trace::calls::Stacks;

pub const ADVICE: &str =
    "some stacks are of a stripped binary: give --debug-file its debug file, or an unstripped copy";

pub fn has_nameless_code(stacks: &Stacks) -> bool {
    let is_nameless = |line: &str| line.starts_with('[') && line.contains("+0x");
    stacks
        .texts
        .iter()
        .any(|text| text.lines().any(is_nameless))
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub fn apply(paths: &[PathBuf], stacks: &mut Stacks) -> Result<()> {
    let files = ringtrace_stacks::symbols::DebugFiles::open(paths);
    let mut files = files
        .map_err(|(path, error)| anyhow::anyhow!("cannot read {}: {error}", path.display()))?;
    for text in stacks
        .texts
        .iter_mut()
        .filter(|it| !paths.is_empty() && it.contains("+0x"))
    {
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
pub fn apply(paths: &[PathBuf], _: &mut Stacks) -> Result<()> {
    anyhow::ensure!(paths.is_empty(), "--debug-file needs Linux on x86-64");
    Ok(())
}
