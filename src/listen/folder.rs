//! Where the sockets are: `PID.sock`, in a folder that only the user can enter.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::env;

pub(super) fn user() -> u32 {
    // SAFETY: it takes no arguments, and cannot fail.
    unsafe { libc::geteuid() }
}

/// The folder that this process would listen in, and then those that a service with another environment might.
pub fn candidates() -> Vec<PathBuf> {
    // After `su`, the variable may still name the earlier user's folder.
    let is_ours = |folder: &PathBuf| {
        folder.is_absolute() && folder.metadata().is_ok_and(|it| it.uid() == user())
    };
    let runtime = |folder: Option<PathBuf>| Some(folder.filter(is_ours)?.join("ringtrace"));
    let temporary = |folder: PathBuf| {
        Some(
            std::path::absolute(folder)
                .ok()?
                .join(format!("ringtrace-{}", user())),
        )
    };
    let folders = [
        runtime(env::value("XDG_RUNTIME_DIR").map(PathBuf::from)),
        temporary(std::env::temp_dir()),
        runtime(Some(format!("/run/user/{}", user()).into())),
        temporary("/tmp".into()),
    ];
    folders.into_iter().flatten().collect()
}

/// Where the process `pid` listens: in the first folder whose path is short enough for a socket's address.
pub(super) fn socket_path(pid: u32) -> PathBuf {
    let mut paths = candidates()
        .into_iter()
        .map(|it| it.join(format!("{pid}.sock")));
    (paths.find(|path| SocketAddr::from_pathname(path).is_ok())).unwrap_or_default()
}

/// Fails unless `folder` is a real folder, and the user's alone.
pub fn check(folder: &Path) -> io::Result<()> {
    let about = fs::symlink_metadata(folder)?;
    let fault = if !about.is_dir() {
        "is not a folder"
    } else if about.uid() != user() {
        "belongs to another user"
    } else if about.mode() & 0o077 != 0 {
        "is open to other users; its mode must be 700"
    } else {
        return Ok(());
    };
    Err(io::Error::new(
        ErrorKind::PermissionDenied,
        format!("{} {fault}", folder.display()),
    ))
}

/// Makes the folder, unless it is there, and checks it.
pub(super) fn prepare(folder: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => check(folder),
    }
}
