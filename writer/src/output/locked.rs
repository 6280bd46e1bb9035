//! Taking a path for writing, without harm to whoever has it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf, Prefix};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Access, GuardedFile, path_error};
use crate::Status;

/// The side file that holds the black box of the trace at `trace`.
pub fn black_box_path(trace: &Path) -> PathBuf {
    let mut name = trace.as_os_str().to_owned();
    name.push(".blackbox");
    name.into()
}

/// A file that is open for writing and locked against other writers. Its content is untouched.
#[derive(Debug)]
pub struct LockedFile {
    pub(super) file: GuardedFile,
    /// As the caller spelled it, for messages.
    pub(super) path: PathBuf,
    pub(super) absolute: PathBuf,
    announced_to: Option<Arc<Status>>,
}

impl LockedFile {
    /// Locks `path` for a new trace, creating it and its folders as needed.
    ///
    /// Fails with `ResourceBusy` if a stream is writing to it, and with `AlreadyExists` if it has a
    /// black box that is yet to be recovered.
    pub fn for_new_trace(path: &Path) -> io::Result<Self> {
        let unrecovered = || {
            let side = black_box_path(path);
            if !side.exists() {
                return Ok(());
            }
            let cause = format!(
                "it has an unrecovered black box; run `ringtrace recover {}`, or delete {}",
                path.display(),
                side.display()
            );
            Err(io::Error::new(ErrorKind::AlreadyExists, cause))
        };
        let locked = || {
            create_folders(path)?;
            // Before the trace is created, and again under its lock, where a live stream's black box
            // has been ruled out.
            if !path.exists() {
                unrecovered()?;
            }
            let locked = Self::open(path, OpenOptions::new().create(true))?;
            unrecovered().map(|()| locked)
        };
        locked().map_err(|error| path_error("write", path, &error))
    }

    /// Locks a file that exists. Fails with `ResourceBusy` if a stream is writing to it.
    pub fn existing(path: &Path) -> io::Result<Self> {
        Self::open(path, &mut OpenOptions::new()).map_err(|error| path_error("open", path, &error))
    }

    pub(super) fn open(path: &Path, options: &mut OpenOptions) -> io::Result<Self> {
        Ok(Self {
            file: open_locked(path, options)?,
            path: path.to_owned(),
            absolute: std::path::absolute(path)?,
            announced_to: None,
        })
    }

    /// Takes what is at the path now, creating it and its folders as needed.
    pub(super) fn reopen(&mut self, access: Access) -> io::Result<()> {
        create_folders(&self.absolute)?;
        self.file = open_locked(
            &self.absolute,
            access.limit(OpenOptions::new().create(true)),
        )?;
        access.restrict(self.file.get()?);
        if let Some(status) = self.announced_to.take() {
            self.announce(&status);
        }
        Ok(())
    }

    /// False for a pipe or a device, which cannot seek.
    pub fn is_regular(&self) -> bool {
        self.file.is_regular()
    }

    /// Keeps the descriptor in `status` until the drop.
    pub(super) fn announce(&mut self, status: &Arc<Status>) {
        let (number, fingerprint) = self.file.descriptor();
        status.fingerprint.store(fingerprint, Ordering::SeqCst);
        status.descriptor.store(number, Ordering::SeqCst);
        self.announced_to = Some(Arc::clone(status));
    }
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        // Closing is not enough: a child between its fork and its exec shares the lock.
        let _ = self.file.get().and_then(File::unlock);
        if let Some(status) = &self.announced_to {
            // SeqCst: before the descriptor is closed, and so before its number can be used again.
            status.descriptor.store(-1, Ordering::SeqCst);
        }
    }
}

fn open_locked(path: &Path, options: &mut OpenOptions) -> io::Result<GuardedFile> {
    // Readable where that is allowed, but never a pipe: its writer would then be a reader too.
    let readable = !path.exists() || path.is_file();
    let file = match open_alone(path, options.write(true).read(readable)) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            open_alone(path, options.read(false))
        }
        opened => opened,
    };
    let file = file?;
    // There it shares its offset with the program's own descriptor.
    if cfg!(target_vendor = "apple") && path.starts_with("/dev") && file.metadata()?.is_file() {
        let advice = "it stands for a file that the program has open: give that file's own path";
        return Err(io::Error::new(ErrorKind::InvalidInput, advice));
    }
    let file = GuardedFile::new(file)?;
    // Windows locks would keep readers out too, so there `open_alone` does this job. A file
    // system without locks is no reason to refuse.
    if file.is_regular()
        && !cfg!(windows)
        && matches!(file.get()?.try_lock(), Err(fs::TryLockError::WouldBlock))
    {
        return Err(busy());
    }
    Ok(file)
}

/// Whether it is a pipe or a device on Windows, where `std` takes those for files.
fn is_windows_device(path: &Path) -> bool {
    cfg!(windows)
        && std::path::absolute(path).is_ok_and(|path| {
            matches!(path.components().next(), Some(Component::Prefix(start))
                if matches!(start.kind(), Prefix::DeviceNS(name) if !name.to_string_lossy().ends_with(':')))
        })
}

pub(super) fn create_folders(path: &Path) -> io::Result<()> {
    if is_windows_device(path) {
        let cause = "it is a pipe or a device, which on Windows needs Stream::to_writer";
        return Err(io::Error::new(ErrorKind::Unsupported, cause));
    }
    if path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) {
        return Err(io::Error::new(
            ErrorKind::IsADirectory,
            "it is a folder, not a file",
        ));
    }
    if path.as_os_str().is_empty() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "the path is empty"));
    }
    let Some(folder) = path.parent() else {
        return Ok(());
    };
    fs::create_dir_all(folder).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => io::Error::new(
            ErrorKind::NotADirectory,
            format!("{} is not a folder", folder.display()),
        ),
        _ => error,
    })
}

fn busy() -> io::Error {
    let cause = match cfg!(windows) {
        true => "a running stream is writing to it, or another program has it open",
        false => "a running stream is writing to it",
    };
    io::Error::new(ErrorKind::ResourceBusy, cause)
}

/// Lets others read the file, but not write to it, rename it or delete it. Fails with `ResourceBusy` if one may.
#[cfg(windows)]
fn open_alone(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    use std::os::windows::fs::OpenOptionsExt;

    const SHARE_READ: u32 = 1;
    const SHARING_VIOLATION: i32 = 32;
    // A virus scanner, or `ringtrace top`, has it only for a moment.
    for _ in 0..10 {
        match options.share_mode(SHARE_READ).open(path) {
            Err(error) if error.raw_os_error() == Some(SHARING_VIOLATION) => {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            opened => return opened,
        }
    }
    Err(busy())
}

#[cfg(not(windows))]
fn open_alone(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    options.open(path)
}

pub(super) fn create_beside(target: &Path, access: Access) -> io::Result<(GuardedFile, PathBuf)> {
    let mut attempt = 0;
    loop {
        let temporary =
            target.with_file_name(format!(".ringtrace-{}-{attempt}.tmp", std::process::id()));
        match access.create_new(&temporary) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => attempt += 1,
            created => return Ok((GuardedFile::new(created?)?, temporary)),
        }
    }
}
