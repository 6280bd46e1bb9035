//! Where a crate's files go in its mirror, and how they get their names back.
//!
//! Each file is at its absolute path under one of two trees, so paths between files hold,
//! `..` included. One tree is for files that the compiler knows by a relative path, and one for the
//! rest: `--remap-path-prefix` then gives each its real name back in `file!()`, panics and debug info.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf, Prefix};

pub struct Places {
    relative_tree: PathBuf,
    pub absolute_tree: PathBuf,
}

/// What a path starts from: `/`, or on Windows `C:\`, `\\host\share\`, `\` or `C:`. Empty for the working folder.
pub fn root(path: &Path) -> &Path {
    path.ancestors().last().unwrap_or(path)
}

impl Places {
    /// For a mirror in `folder`, of a crate that is compiled in `working_folder`.
    pub fn new(folder: &Path, working_folder: &Path) -> Self {
        Self {
            relative_tree: under(&folder.join("relative"), working_folder),
            absolute_tree: folder.join("absolute"),
        }
    }

    pub fn of(&self, path: &Path) -> PathBuf {
        match root(path) == "" {
            true => self.relative_tree.join(path),
            false => under(&self.absolute_tree, path),
        }
    }

    /// The values of `--remap-path-prefix` for these files. Of those that match, the compiler takes the last.
    pub fn remappings<'a>(&self, files: impl Iterator<Item = &'a Path>) -> Vec<String> {
        let mut roots = Vec::from_iter(BTreeSet::from_iter(files.map(root).chain([Path::new("")])));
        roots.sort_by_key(|root| self.of(root).components().count());
        let mapping = |root: &Path| format!("{}={}", self.of(root).display(), root.display());
        roots.into_iter().map(mapping).collect()
    }
}

/// A path, placed under `tree`. A drive or a share becomes a folder.
fn under(tree: &Path, path: &Path) -> PathBuf {
    path.components()
        .fold(tree.to_owned(), |place, part| match part {
            Component::RootDir => place,
            Component::Prefix(prefix) => match prefix.kind() {
                Prefix::Disk(letter) | Prefix::VerbatimDisk(letter) => {
                    place.join(format!("drive-{}", char::from(letter)))
                }
                Prefix::UNC(host, share) | Prefix::VerbatimUNC(host, share) => {
                    place.join("shares").join(host).join(share)
                }
                Prefix::Verbatim(name) | Prefix::DeviceNS(name) => place.join("devices").join(name),
            },
            other => place.join(other),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each file's place, and the name that the compiler would give back to it.
    #[track_caller]
    fn assert_places(folder: &str, working_folder: &str, cases: &[(&str, &str)]) {
        let places = Places::new(folder.as_ref(), working_folder.as_ref());
        let remappings = places.remappings(cases.iter().map(|(file, _)| Path::new(file)));
        for (file, expected) in cases {
            let place = places.of(file.as_ref());
            assert_eq!(place, Path::new(folder).join(expected));
            let restored = remappings.iter().rev().find_map(|remapping| {
                let (from, to) = remapping.rsplit_once('=')?;
                Some(Path::new(to).join(place.strip_prefix(from).ok()?))
            });
            assert_eq!(restored.as_deref(), Some(Path::new(file)));
        }
    }

    #[test]
    #[cfg(unix)]
    fn files_are_in_the_mirror_and_get_their_names_back() {
        let cases = [
            ("src/lib.rs", "relative/app/src/lib.rs"),
            ("/app/out/made.rs", "absolute/app/out/made.rs"),
        ];
        assert_places("/target/m", "/app", &cases);
    }

    #[test]
    #[cfg(windows)]
    fn files_of_any_drive_or_share_are_in_the_mirror_and_get_their_names_back() {
        let cases = [
            (r"src\lib.rs", r"relative\drive-C\app\src\lib.rs"),
            (r"C:\app\a.rs", r"absolute\drive-C\app\a.rs"),
            ("D:/app/a.rs", r"absolute\drive-D\app\a.rs"),
            (r"\\?\E:\app\a.rs", r"absolute\drive-E\app\a.rs"),
            (r"\\host\code\a.rs", r"absolute\shares\host\code\a.rs"),
            ("/app/a.rs", r"absolute\app\a.rs"),
        ];
        assert_places(r"C:\target\m", r"C:\app", &cases);
    }
}
