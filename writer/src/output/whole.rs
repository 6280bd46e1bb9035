//! Files that are written in one go, and appear whole or not at all.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::locked::{create_beside, create_folders};
use super::{Access, GuardedFile, LockedFile, black_box_path, path_error};

/// A file that takes its path at [`WholeFile::commit`]. Dropped before that, it leaves nothing behind.
/// A pipe or a device is written directly.
pub struct WholeFile {
    /// As the caller spelled it, for messages.
    path: PathBuf,
    out: Option<Out>,
    /// The temporary file, and the path that it will take.
    rename: Option<(PathBuf, PathBuf)>,
    /// Keeps streams away from the file that is being replaced.
    old: Option<Box<LockedFile>>,
}

enum Out {
    Plain(GuardedFile),
    Gzip(Box<GzEncoder<GuardedFile>>),
}

impl WholeFile {
    /// Starts a file, compressed if the path ends in `.gz`. Folders are created. A file that a stream
    /// is writing to, or that has an unrecovered black box, is refused. It allows no more than `access`, nor than
    /// the file that it replaces.
    pub fn create(path: &Path, access: Access) -> io::Result<Self> {
        let taken = path.exists() || black_box_path(path).exists();
        let old = taken.then(|| LockedFile::for_new_trace(path)).transpose()?;
        let gzip = path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
        Self::start(path, old, gzip, access).map_err(|error| path_error("write", path, &error))
    }

    /// Starts a plain file that will take the locked one's place.
    pub fn replace(old: LockedFile) -> io::Result<Self> {
        let path = old.path.clone();
        Self::start(&path, Some(old), false, Access::default())
            .map_err(|error| path_error("write", &path, &error))
    }

    fn start(path: &Path, old: Option<LockedFile>, gzip: bool, access: Access) -> io::Result<Self> {
        create_folders(path)?;
        let (file, rename) = match &old {
            Some(device) if !device.is_regular() => {
                (GuardedFile::new(device.file.get()?.try_clone()?)?, None)
            }
            _ => {
                // Through a symbolic link, it is the target that is replaced.
                let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
                let access = access.and(Access::of_path(&target));
                let (file, temporary) = create_beside(&target, access)?;
                if let Some(Ok(about)) = old.as_ref().map(|old| old.file.metadata()) {
                    let _ = file
                        .get()?
                        .set_permissions(access.limited(about.permissions()));
                    access.restrict(file.get()?);
                }
                (file, Some((temporary, target)))
            }
        };
        let out = if gzip {
            Out::Gzip(Box::new(GzEncoder::new(file, Compression::fast())))
        } else {
            Out::Plain(file)
        };
        Ok(Self {
            path: path.to_owned(),
            out: Some(out),
            rename,
            old: old.map(Box::new),
        })
    }

    /// Puts the file in place.
    pub fn commit(mut self) -> io::Result<()> {
        let mut commit = || {
            if let Some(Out::Gzip(encoder)) = self.out.take() {
                encoder.finish()?;
            }
            // Windows does not replace a file that is open.
            self.old.take_if(|_| cfg!(windows));
            self.rename
                .as_ref()
                .map_or(Ok(()), |(from, to)| fs::rename(from, to))
        };
        commit().map_err(|error| path_error("write", &self.path, &error))?;
        self.rename = None;
        Ok(())
    }
}

impl Write for WholeFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match &mut self.out {
            Some(Out::Plain(file)) => file.write(bytes),
            Some(Out::Gzip(encoder)) => encoder.write(bytes),
            None => Ok(0),
        };
        written.map_err(|error| path_error("write", &self.path, &error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for WholeFile {
    fn drop(&mut self) {
        self.out = None;
        if let Some((temporary, _)) = &self.rename {
            let _ = fs::remove_file(temporary);
        }
    }
}
