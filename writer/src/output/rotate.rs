//! A stream cut into numbered segments, of which the newest are kept.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::compress::Compressor;
use super::series::ENDINGS;
use super::{Appender, GuardedFile, LockedFile, Series, path_error};
use crate::{Format, Status, lock};

/// The most files whose freeing is left to another thread at once. Only a restart deletes more.
const HANDLES: usize = 4;

/// The rotating destination.
pub struct Rotation {
    series: Series,
    format: Format,
    max_bytes: u64,
    keep: usize,
    status: Arc<Status>,
    /// The segments on disk, oldest first, an earlier run's too. Locked while one is deleted, and while
    /// a compressed one takes its original's place.
    numbers: Arc<Mutex<VecDeque<u64>>>,
    newest: u64,
    /// The first segment, until the first write.
    first_file: Option<LockedFile>,
    /// `None` between segments: the next is created when there is something to put in it.
    current: Option<Appender>,
    compressor: Option<Compressor>,
}

impl Rotation {
    /// Creates the first segment of `path`'s series. Nothing is deleted before the first write.
    pub fn open(
        path: &Path,
        max_bytes: u64,
        keep: usize,
        gzip: bool,
        status: &Arc<Status>,
    ) -> io::Result<Self> {
        let series = Series::new(path)?;
        let mut numbers = VecDeque::from(series.numbers()?);
        let highest = numbers.back().copied().unwrap_or(0);
        if let Err(error) = LockedFile::existing(&series.member(highest, ""))
            && error.kind() == ErrorKind::ResourceBusy
        {
            return Err(error);
        }
        let (newest, locked) = series.create_after(highest, series.access())?;
        numbers.push_back(newest);
        let numbers = Arc::new(Mutex::new(numbers));
        Ok(Self {
            compressor: gzip.then(|| Compressor::new(&series, &numbers, status)),
            series,
            format: Format::of(path),
            max_bytes,
            keep,
            status: Arc::clone(status),
            numbers,
            newest,
            first_file: Some(locked),
            current: None,
        })
    }

    pub(super) fn awaits_first_write(&self) -> bool {
        self.first_file.is_some()
            || (self.current.as_ref()).is_some_and(Appender::awaits_first_write)
    }

    pub(super) fn current(&mut self) -> Option<&mut Appender> {
        self.current.as_mut()
    }

    pub(super) fn len(&self) -> u64 {
        self.current.as_ref().map_or(0, Appender::len)
    }

    pub(super) fn room(&self) -> usize {
        usize::try_from(self.max_bytes.saturating_sub(self.len())).unwrap_or(usize::MAX)
    }

    pub(super) fn write(&mut self, bytes: &[u8], body: usize) -> io::Result<()> {
        if let Some(current) = &mut self.current {
            return current.write(bytes, body);
        }
        let mut next = Appender::new(self.next_file()?, self.format, &self.status);
        if let Err(error) = next.write(bytes, body) {
            // An empty file is no trace, and would push a good segment out.
            let path = next.absolute_path().to_owned();
            drop(next);
            let _ = fs::remove_file(path);
            lock(&self.numbers).pop_back();
            self.newest -= 1;
            return Err(error);
        }
        self.current = Some(next);
        self.prune(self.keep);
        Ok(())
    }

    fn next_file(&mut self) -> io::Result<LockedFile> {
        if let Some(locked) = self.first_file.take() {
            return Ok(locked);
        }
        // Room first, but the only segment never goes before its successor is there.
        self.prune((self.keep - 1).max(1));
        let (number, locked) = self
            .series
            .create_after(self.newest, self.status.access())?;
        self.newest = number;
        lock(&self.numbers).push_back(number);
        Ok(locked)
    }

    fn prune(&self, keep: usize) {
        let mut numbers = lock(&self.numbers);
        let surplus = numbers.len().saturating_sub(keep);
        // Freeing a large file takes longer than a ring takes to fill. On Unix that happens when its
        // last handle is closed, which another thread can do.
        let mut handles = Vec::new();
        for number in Vec::from_iter(numbers.drain(..surplus)).into_iter().rev() {
            for path in ENDINGS.map(|ending| self.series.member(number, ending)) {
                if cfg!(unix) && handles.len() < HANDLES && path.is_file() {
                    handles.extend(fs::File::open(&path).and_then(GuardedFile::new));
                }
                match fs::remove_file(&path) {
                    Err(error) if error.kind() != ErrorKind::NotFound => {
                        self.status.fail(&path_error("delete", &path, &error));
                        // It is tried again next time. On Windows a reader can keep a file from being deleted.
                        if numbers.front() != Some(&number) {
                            numbers.push_front(number);
                        }
                    }
                    _ => {}
                }
            }
        }
        if !handles.is_empty() {
            let _ = self
                .status
                .spawn(c"ringtrace-delete", move || drop(handles));
        }
    }

    pub(super) fn rotate_if_full(&mut self) {
        if self.len() >= self.max_bytes
            && let Err(error) = self.close_segment()
        {
            self.status.fail(&error);
        }
    }

    fn close_segment(&mut self) -> io::Result<()> {
        let Some(mut current) = self.current.take() else {
            return Ok(());
        };
        current.close()?;
        // Windows would not let the compressor delete it.
        drop(current);
        self.compressor
            .as_mut()
            .map_or(Ok(()), |compressor| compressor.add(self.newest))
    }

    pub(super) fn close(&mut self) -> io::Result<()> {
        let closed = self.close_segment();
        closed.and(self.finish_compression())
    }

    pub(super) fn finish_compression(&mut self) -> io::Result<()> {
        self.compressor.as_mut().map_or(Ok(()), Compressor::finish)
    }
}
