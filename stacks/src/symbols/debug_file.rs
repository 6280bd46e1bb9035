//! Finds the file that has a stripped binary's symbols, in the places where debuggers look.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ReadCache};

use crate::binary::{Binary, Elf};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// One of `given`, or one near the binary or the `program`, that is of the same build. `None` if the binary needs none.
pub fn find(binary: &Binary, given: &[PathBuf], program: Option<&Binary>) -> Option<PathBuf> {
    let cache = ReadCache::new(&*binary.file);
    (!binary.has_changed()).then_some(())?;
    let elf = Elf::parse(&cache)
        .ok()
        .filter(|it| !it.has_debug_symbols())?;
    let (id, link) = (elf.build_id().ok()?, elf.gnu_debuglink().ok()?);

    let mut paths = given.to_vec();
    if let Some([first, rest @ ..]) = id {
        let rest = String::from_iter(rest.iter().map(|byte| format!("{byte:02x}")));
        paths.push(format!("{SYSTEM_FOLDER}/.build-id/{first:02x}/{rest}.debug").into());
    }
    let folder = binary.path.parent()?;
    if let Some((name, _)) = link {
        let system = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        paths.extend(
            [folder, &folder.join(".debug"), &system].map(|it| it.join(OsStr::from_bytes(name))),
        );
    }
    paths.push(binary.path.with_added_extension("debug"));
    // A plugin that was deleted is often a copy of a library that was built with the program.
    if let Some(folder) = program
        .and_then(|it| it.path.parent())
        .filter(|_| !binary.is_runtime && !binary.path.exists())
    {
        let folders = [folder, &folder.join("deps")].map(fs::read_dir);
        let files = folders
            .into_iter()
            .flatten()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        paths.extend(files.filter(|path| path.extension().is_some_and(|it| it == "so")));
    }

    let is_of_same_build = |path: &Path| {
        let file = File::open(path).ok()?;
        let cache = ReadCache::new(&file);
        let other = Elf::parse(&cache)
            .ok()
            .filter(|it| it.symbol_table().is_some())?;
        Some(match id {
            Some(_) => other.build_id().ok()? == id,
            None => link?.1 == crc32fast::hash(&fs::read(path).ok()?),
        })
    };
    paths
        .into_iter()
        .find(|it| it.is_file() && is_of_same_build(it) == Some(true))
}
