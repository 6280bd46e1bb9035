//! Numbered files: for `trace.json`, `trace.000001.json`, `trace.000002.json` and so on.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::locked::create_folders;
use super::{Access, LockedFile, path_error};

/// What a member's name may have after its extension: nothing, compressed, or being compressed.
pub(super) const ENDINGS: [&str; 3] = ["", ".gz", ".gz.part"];

/// The files that are numbered after one path.
#[derive(Clone, Debug)]
pub struct Series {
    folder: PathBuf,
    stem: OsString,
    /// With its dot, or empty.
    extension: String,
}

impl Series {
    /// The series of `path`, whose folders are created. It stays put if the working folder changes.
    pub fn new(path: &Path) -> io::Result<Self> {
        let absolute = create_folders(path).and_then(|()| std::path::absolute(path));
        let mut stem = absolute.map_err(|error| path_error("write", path, &error))?;
        let mut extension = String::new();
        while let Some(last) = stem.extension() {
            let compressed = last == "gz";
            extension = format!(".{}{extension}", last.to_string_lossy());
            stem.set_extension("");
            if !compressed {
                break;
            }
        }
        Ok(Self {
            folder: stem.parent().unwrap_or(Path::new("")).to_owned(),
            stem: stem.file_name().unwrap_or_default().to_owned(),
            extension,
        })
    }

    pub(super) fn member(&self, number: u64, ending: &str) -> PathBuf {
        let mut name = self.stem.clone();
        name.push(format!(".{number:06}{}{ending}", self.extension));
        self.folder.join(name)
    }

    /// The numbers on disk, lowest first. Only a name that the series itself would make counts.
    pub(super) fn numbers(&self) -> io::Result<Vec<u64>> {
        let listing =
            fs::read_dir(&self.folder).map_err(|error| path_error("list", &self.folder, &error))?;
        let number_of = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let rest = name
                .as_encoded_bytes()
                .strip_prefix(self.stem.as_encoded_bytes())?;
            let digits = rest.split(|&byte| byte == b'.').nth(1)?;
            let number = str::from_utf8(digits).ok()?.parse().ok()?;
            let ours = ENDINGS
                .iter()
                .any(|ending| self.member(number, ending) == entry.path());
            (ours && number < u64::MAX / 2 && !entry.file_type().ok()?.is_dir()).then_some(number)
        };
        let mut numbers: Vec<u64> = listing.flatten().filter_map(number_of).collect();
        numbers.sort_unstable();
        numbers.dedup();
        Ok(numbers)
    }

    /// The newest member, if there is one.
    pub fn newest(&self) -> Option<PathBuf> {
        let number = *self.numbers().ok()?.last()?;
        let paths = ENDINGS.map(|ending| self.member(number, ending));
        paths.into_iter().find(|path| path.exists())
    }

    /// What the next member may allow: no more than the newest, nor than a file at the series' own path.
    pub(crate) fn access(&self) -> Access {
        let mut name = self.stem.clone();
        name.push(&self.extension);
        let paths = self.newest().into_iter().chain([self.folder.join(name)]);
        paths.map(|path| Access::of_path(&path)).collect()
    }

    /// Creates the first free member above `number`.
    pub(super) fn create_after(
        &self,
        mut number: u64,
        access: Access,
    ) -> io::Result<(u64, LockedFile)> {
        loop {
            number += 1;
            let path = self.member(number, "");
            match create_folders(&path).and_then(|()| {
                LockedFile::open(&path, access.limit(OpenOptions::new().create_new(true)))
            }) {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::AlreadyExists | ErrorKind::IsADirectory
                    ) => {}
                Err(error) => return Err(path_error("create", &path, &error)),
                Ok(locked) => {
                    access.restrict(locked.file.get()?);
                    return Ok((number, locked));
                }
            }
        }
    }

    /// Has `write` make a whole file, which then becomes a member above all that are on disk.
    /// Nothing is overwritten, and no member is ever seen empty or half written.
    pub(crate) fn write_next<T>(
        &self,
        write: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let draft = self.draft();
        let written = write(&draft)?;
        let mut number = self
            .numbers()
            .unwrap_or_default()
            .last()
            .copied()
            .unwrap_or(0);
        let placed = loop {
            // Unlike a rename, a link fails where the name is taken.
            match fs::hard_link(&draft, self.member(number + 1, "")) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                // No links on this file system: take the name first.
                Err(_) => {
                    break self
                        .create_after(number, Access::default())
                        .map(|(_, locked)| locked.path.clone())
                        .and_then(|path| fs::rename(&draft, path));
                }
                Ok(()) => break Ok(()),
            }
        };
        let _ = fs::remove_file(&draft);
        placed.map(|()| written)
    }

    /// Fails if no member can be written.
    pub fn check_writable(&self) -> io::Result<()> {
        let draft = self.draft();
        let tried = fs::File::create(&draft).and_then(|_| fs::remove_file(&draft));
        tried.map_err(|error| path_error("write in", &self.folder, &error))
    }

    /// A hidden name that no other call gets, with the extension that picks the format.
    fn draft(&self) -> PathBuf {
        // Each `RandomState` has keys of its own.
        let random = RandomState::new().hash_one(std::process::id());
        (self.folder).join(format!(".ringtrace-{random:016x}{}", self.extension))
    }
}
