//! Keeps a file that holds a trace's events as private as the trace. Only Unix has the means.

use std::fs::{File, Metadata, OpenOptions, Permissions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

const GROUP: u32 = 0o070;
#[cfg(unix)]
const OTHERS: u32 = 0o007;

/// What a file may allow to anyone but its owner. The default is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Access {
    /// Bits of the mode.
    denied: u32,
    /// The one group that may be allowed what others are not.
    group: Option<u32>,
}

impl Access {
    /// Nothing for anyone but the owner.
    pub const PRIVATE: Self = Self {
        denied: 0o077,
        group: None,
    };

    /// What a file allows. Who cannot read it is allowed nothing. A pipe or a device sets no limit.
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub fn of(about: &Metadata) -> Self {
        #[cfg(unix)]
        if about.is_file() {
            let unreadable = |class| {
                if about.mode() & class & 0o444 == 0 {
                    class
                } else {
                    0
                }
            };
            let denied = unreadable(GROUP) | unreadable(OTHERS);
            let group = (denied == OTHERS).then(|| about.gid());
            return Self { denied, group };
        }
        Self::default()
    }

    /// The same, and no limit if there is no such file.
    pub fn of_path(path: &Path) -> Self {
        path.metadata().map(|it| Self::of(&it)).unwrap_or_default()
    }

    /// What both allow.
    pub fn and(self, other: Self) -> Self {
        let groups_differ = self.group.zip(other.group).is_some_and(|(a, b)| a != b);
        Self {
            denied: self.denied | other.denied | if groups_differ { GROUP } else { 0 },
            group: self.group.or(other.group),
        }
    }

    /// Has `options` create a file that allows no more. [`Self::restrict`] must follow, for its group.
    pub(super) fn limit(self, options: &mut OpenOptions) -> &mut OpenOptions {
        #[cfg(unix)]
        options.mode(0o666 & !self.denied);
        options
    }

    /// `permissions`, without what this denies.
    pub(super) fn limited(self, permissions: Permissions) -> Permissions {
        #[cfg(unix)]
        let permissions = Permissions::from_mode(permissions.mode() & !self.denied);
        permissions
    }

    /// Creates a file for reading and writing, which must not exist.
    pub fn create_new(self, path: &Path) -> io::Result<File> {
        let mut options = OpenOptions::new();
        (self
            .limit(options.read(true).write(true).create_new(true))
            .open(path))
        .inspect(|file| self.restrict(file))
    }

    /// Takes from `file` what it allows beyond this, where its file system can.
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub fn restrict(self, file: &File) {
        #[cfg(unix)]
        if self.denied != 0
            && let Some(about) = file.metadata().ok().filter(Metadata::is_file)
        {
            let has_group = |group| about.gid() == group || fchown(file, None, Some(group)).is_ok();
            let is_open_to_group = about.mode() & GROUP & !self.denied != 0;
            let is_wrong_group = is_open_to_group && !self.group.is_none_or(has_group);
            let denied = self.denied | if is_wrong_group { GROUP } else { 0 };
            if about.mode() & denied != 0 {
                let _ = file.set_permissions(Permissions::from_mode(about.mode() & !denied));
            }
        }
    }
}

/// What all allow.
impl FromIterator<Self> for Access {
    fn from_iter<I: IntoIterator<Item = Self>>(all: I) -> Self {
        all.into_iter().fold(Self::default(), Self::and)
    }
}
