//! Writing under `target/ringtrace/`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

use crate::terminal::say;

/// Writes a file and its folders. An equal file keeps its time, so cargo finds it fresh.
pub fn write_if_changed(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(path, contents))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Makes a file for the first of several processes to delete, which tells the others that they are not it.
pub fn claim(folder: &Path) -> Result<PathBuf> {
    let path = folder.join(format!("claims/{}", std::process::id()));
    write_if_changed(&path, b"").map(|()| path)
}

/// `path` with each `..` resolved by its text alone.
pub fn without_parent_folders(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir if plain.file_name().is_some() => _ = plain.pop(),
            part => plain.push(part),
        }
    }
    plain
}

/// A short name for `value`, the same in every run of this build of the command.
pub fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Waits for other `ringtrace` commands to be done with `folder`. The lock ends with the file.
pub fn lock(folder: &Path, quiet: bool) -> Result<fs::File> {
    let path = folder.join("lock");
    let file = (fs::create_dir_all(folder).and_then(|()| fs::File::create(&path)))
        .with_context(|| format!("cannot write {}", path.display()))?;
    // Like cargo, go on where the file system has no locks.
    if let Err(fs::TryLockError::WouldBlock) = file.try_lock() {
        if !quiet {
            let folder = folder.display();
            say(&format!("waiting for another build in {folder}"));
        }
        file.lock()?;
    }
    Ok(file)
}
