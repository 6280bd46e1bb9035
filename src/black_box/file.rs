//! The side file while its process lives.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use ringtrace_writer::{Access, FilePosition, GuardedFile, Status, black_box_path, path_error};

use super::mapping::{Mapping, PAGE, allocate, remove_mapped};
use super::{FORMAT_VERSION, HEADER_WORDS, MAGIC, bus_error, checkpoint, hash, region_words, word};
use crate::collect::collector::Collector;
use crate::collect::live::ThisProcess;
use crate::os::{self, lock};
use ringtrace_core::record::ring::{Region, RegionSupply};

const MAX_REGIONS: usize = HEADER_WORDS - word::REGIONS;
/// What is set aside for a checkpoint at first.
const CHECKPOINT_BYTES: u64 = 64 << 10;

type FreeRegions = Arc<Mutex<Vec<Mapping>>>;

pub(crate) struct BlackBox {
    /// Tells its mappings from those of earlier ones, which threads may still be using.
    number: usize,
    /// Where it is made, so that a side file at `path` always has a checkpoint.
    draft: PathBuf,
    path: PathBuf,
    published: AtomicBool,
    removed: AtomicBool,
    capacity: usize,
    /// Never read: another process may have written to it.
    header: Mapping,
    /// The writer never allocates under this lock or the next two (rule 8).
    file: Mutex<Arc<GuardedFile>>,
    disk: Mutex<Disk>,
    free: FreeRegions,
    /// The current checkpoint's bytes. Only the writer looks.
    latest: Mutex<Vec<u8>>,
    status: Arc<Status>,
}

struct Disk {
    len: u64,
    /// The offset and size of the space for each checkpoint.
    areas: [(u64, u64); 2],
    /// Which of them is current.
    current: usize,
    regions: usize,
}

impl Disk {
    /// Adds at least `bytes`, and returns their offset and size.
    fn grow(&mut self, file: &GuardedFile, bytes: u64) -> io::Result<(u64, u64)> {
        let (offset, size) = (self.len, bytes.next_multiple_of(PAGE));
        // Writing past the end would hide a truncation.
        if file.metadata()?.len() < offset {
            return Err(io::Error::other("it was truncated"));
        }
        allocate(file, offset, size).inspect_err(|_| drop(file.set_len(offset)))?;
        self.len += size;
        Ok((offset, size))
    }
}

/// A region in use. It is free again when both ends of its ring are gone.
struct Lease {
    mapping: Option<Mapping>,
    home: FreeRegions,
}

impl AsRef<[AtomicU64]> for Lease {
    fn as_ref(&self) -> &[AtomicU64] {
        self.mapping.as_ref().map_or(&[], Mapping::words)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.home).extend(self.mapping.take());
    }
}

impl BlackBox {
    /// Makes the side file of `trace`, with room for one ring, under a name that is not yet its own.
    pub fn create(trace: &Path, capacity: usize, status: &Arc<Status>) -> io::Result<Arc<Self>> {
        static CREATED: AtomicUsize = AtomicUsize::new(1);
        // Relaxed: only uniqueness matters.
        let number = CREATED.fetch_add(1, Ordering::Relaxed);
        let path = black_box_path(&std::path::absolute(trace)?);
        let draft = path.with_added_extension("part");
        let create = || {
            bus_error::stay_in_front();
            let _ = fs::remove_file(&draft);
            let file = GuardedFile::new(Access::of_path(trace).create_new(&draft)?)?;
            let mut disk = Disk {
                len: 0,
                areas: [(0, 0); 2],
                current: 0,
                regions: 0,
            };
            disk.grow(&file, 8 * HEADER_WORDS as u64)?;
            disk.areas = [
                disk.grow(&file, CHECKPOINT_BYTES)?,
                disk.grow(&file, CHECKPOINT_BYTES)?,
            ];
            let black_box = Self {
                number,
                draft: draft.clone(),
                path: path.clone(),
                published: AtomicBool::new(false),
                removed: AtomicBool::new(false),
                capacity,
                header: Mapping::new(file.get()?, 0, HEADER_WORDS, number)?,
                file: Mutex::new(Arc::new(file)),
                disk: Mutex::new(disk),
                free: Arc::new(Mutex::new(Vec::with_capacity(MAX_REGIONS))),
                latest: Mutex::default(),
                status: Arc::clone(status),
            };
            black_box.set(word::MAGIC, MAGIC);
            black_box.set(word::VERSION, FORMAT_VERSION);
            black_box.set(word::CAPACITY, capacity as u64);
            let first = black_box.add_region()?;
            lock(&black_box.free).push(first);
            Ok(Arc::new(black_box))
        };
        create().map_err(|error| {
            let _ = fs::remove_file(&draft);
            path_error("create the black box", &path, &error)
        })
    }

    /// Release: a kill may fall anywhere, so what a word vouches for must be stored before it.
    fn set(&self, word: usize, value: u64) {
        self.header.words()[word].store(value, Ordering::Release);
    }

    fn present_path(&self) -> &Path {
        if self.published.load(Ordering::Relaxed) {
            &self.path
        } else {
            &self.draft
        }
    }

    /// The side file, opened again if the program has closed its descriptor. `None` if it has been removed.
    fn file(&self) -> io::Result<Option<Arc<GuardedFile>>> {
        let (file, path) = (Arc::clone(&lock(&self.file)), self.present_path());
        match file.metadata() {
            Ok(about) if !file.is_unlinked(&about) => return Ok(Some(file)),
            Err(_) if file.is_at(path)? => {
                let opened = File::options().read(true).write(true).open(path)?;
                let opened = Arc::new(GuardedFile::new(opened)?);
                *lock(&self.file) = Arc::clone(&opened);
                return Ok(Some(opened));
            }
            _ => {}
        }
        if !self.removed.swap(true, Ordering::Relaxed) {
            os::say(format_args!(
                "{} was removed; the trace goes on without a black box",
                path.display()
            ));
        }
        Ok(None)
    }

    fn add_region(&self) -> io::Result<Mapping> {
        let file = self.file()?.ok_or(io::ErrorKind::NotFound)?;
        let mut disk = lock(&self.disk);
        let count = disk.regions;
        if count == MAX_REGIONS {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let words = region_words(self.capacity);
        let (offset, _) = disk.grow(&file, 8 * words as u64)?;
        let mapping = Mapping::new(file.get()?, offset, words, self.number)?;
        self.set(word::REGIONS + count, offset);
        self.set(word::REGION_COUNT, count as u64 + 1);
        disk.regions += 1;
        Ok(mapping)
    }

    /// Gives the side file its name, once the trace and a checkpoint are there.
    pub fn publish(&self) -> io::Result<()> {
        if let Some(error) = self.status.error() {
            return Err(error);
        }
        fs::rename(&self.draft, &self.path)
            .map_err(|error| path_error("create the black box", &self.path, &error))?;
        self.published.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Comes before each pass. It gives the side file up if that is damaged, and keeps it as private as the trace.
    pub fn look_after(&self) {
        bus_error::stay_in_front();
        // Relaxed: as in `remove`.
        if self.removed.load(Ordering::Relaxed) {
            return;
        }
        let Ok(Some(file)) = self.file() else { return };
        // Read before the file's own, since a thread may be adding a region.
        let len = lock(&self.disk).len;
        if bus_error::was_hit(self.number) || file.metadata().is_ok_and(|about| about.len() < len) {
            self.remove();
            os::say(format_args!(
                "{} was truncated or cannot be written; the trace goes on without a black box",
                self.path.display()
            ));
        } else if let Ok(file) = file.get() {
            self.status.access().restrict(file);
        }
    }

    /// Records where the trace and the rings stand, atomically. False, with the error in the status, if it cannot.
    pub fn checkpoint(&self, collector: &Collector<ThisProcess>, mark: FilePosition) -> bool {
        let bytes = checkpoint::encode(collector, mark);
        let mut latest = lock(&self.latest);
        if bytes != *latest {
            if let Err(error) = self.store(&bytes) {
                self.status
                    .fail(&path_error("write the black box", &self.path, &error));
                return false;
            }
            *latest = bytes;
        }
        true
    }

    /// Writes over the checkpoint that is not current, and then makes that one current.
    fn store(&self, bytes: &[u8]) -> io::Result<()> {
        // Relaxed: as in `remove`.
        let is_removed = self.removed.load(Ordering::Relaxed);
        let Some(file) = (if is_removed { None } else { self.file()? }) else {
            return Ok(());
        };
        let mut disk = lock(&self.disk);
        let next = 1 - disk.current;
        if disk.areas[next].1 < bytes.len() as u64 {
            disk.areas[next] = disk.grow(&file, 2 * bytes.len() as u64)?;
        }
        let offset = disk.areas[next].0;
        file.write_at(bytes, offset)?;
        for (index, value) in [offset, bytes.len() as u64, hash(bytes)]
            .into_iter()
            .enumerate()
        {
            self.set(word::CHECKPOINTS + 3 * next + index, value);
        }
        self.set(word::CURRENT, next as u64);
        disk.current = next;
        Ok(())
    }

    /// Deletes the side file. Rings that are still in it go on working.
    pub fn remove(&self) {
        // Relaxed: a stale flag costs a thread a needless region.
        if !self.removed.swap(true, Ordering::Relaxed) {
            let path = self.present_path();
            if let Err(error) = remove_mapped(path) {
                os::say(path_error("delete", path, &error));
            }
        }
    }
}

impl RegionSupply for BlackBox {
    fn region(&self) -> Option<Region> {
        if self.removed.load(Ordering::Relaxed) {
            return None;
        }
        bus_error::protect_this_thread();
        let reused = lock(&self.free).pop();
        let failed = |error: &io::Error| {
            self.status.fail(&path_error(
                "add a thread's ring to the black box",
                &self.path,
                error,
            ))
        };
        let mapping = reused
            .map_or_else(|| self.add_region(), Ok)
            .inspect_err(failed)
            .ok()?;
        Region::new(
            Arc::new(Lease {
                mapping: Some(mapping),
                home: Arc::clone(&self.free),
            }),
            self.capacity,
        )
    }
}

impl Drop for BlackBox {
    fn drop(&mut self) {
        self.remove();
    }
}
