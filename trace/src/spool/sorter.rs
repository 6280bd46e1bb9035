//! Sorts any number of records in a fixed amount of memory.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::mem::replace;
use std::ops::Range;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use bytemuck::Pod;
use crossbeam_channel::Sender;

use super::temp_file_failure;

/// Records sorted in memory at once.
const RUN: usize = if cfg!(test) { 7 } else { 1 << 16 };

/// The fewest records read back at once. With more than `RUN / MIN_BLOCK` runs, that is 67
/// million records, memory grows by a thousandth of their size.
const MIN_BLOCK: usize = if cfg!(test) { 2 } else { 64 };

/// How many merged records are handed over at once.
const BATCH: usize = if cfg!(test) { 3 } else { 4096 };

/// A plain record with an order.
pub trait Record: Pod + Send {
    type Key: Ord;

    fn key(&self) -> Self::Key;
}

/// Gives the file and an empty list, once the latest run is written.
type Spill<T> = JoinHandle<io::Result<(File, Vec<T>)>>;

/// A merge sort. Sorted runs of `RUN` records wait in a nameless temporary file. Another thread
/// sorts and writes each, and merges them at the end.
pub struct Sorter<T> {
    records: Vec<T>,
    spill: Option<Spill<T>>,
    runs: usize,
}

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        Self {
            records: Vec::new(),
            spill: None,
            runs: 0,
        }
    }
}

impl<T: Record> Sorter<T> {
    #[inline]
    pub fn push(&mut self, record: T) -> Result<()> {
        if self.records.len() == RUN {
            self.spill().with_context(temp_file_failure)?;
        }
        self.records.push(record);
        Ok(())
    }

    #[cold]
    fn spill(&mut self) -> io::Result<()> {
        let (mut file, empty) = match self.spill.take() {
            Some(thread) => crate::unwind(thread.join())?,
            None => (tempfile::tempfile()?, Vec::new()),
        };
        let mut run = replace(&mut self.records, empty);
        self.spill = Some(thread::Builder::new().spawn(move || {
            run.sort_by_key(T::key);
            file.write_all(bytemuck::cast_slice(&run))?;
            run.clear();
            Ok((file, run))
        })?);
        self.runs += 1;
        Ok(())
    }

    pub fn count(&self) -> u64 {
        (self.runs * RUN + self.records.len()) as u64
    }

    /// Shows `each` the records in order.
    pub fn drain(mut self, mut each: impl FnMut(&T) -> Result<()>) -> Result<()> {
        self.records.sort_by_key(T::key);
        let Some(spill) = self.spill.take() else {
            return self.records.iter().try_for_each(each);
        };
        let (file, _) = crate::unwind(spill.join()).with_context(temp_file_failure)?;
        let (batches, inbox) = crossbeam_channel::bounded(4);
        let merger = thread::spawn(move || self.merge(file, batches));
        inbox
            .into_iter()
            .try_for_each(|batch| batch.iter().try_for_each(&mut each))?;
        crate::unwind(merger.join()).with_context(temp_file_failure)
    }

    /// Stops early if nobody takes the batches.
    fn merge(self, mut file: File, batches: Sender<Vec<T>>) -> io::Result<()> {
        let block = (RUN / self.runs).max(MIN_BLOCK);
        // For each run: the part that is in memory, and the indices of the rest in the file.
        let on_disk = (0..self.runs).map(|run| (VecDeque::new(), run * RUN..(run + 1) * RUN));
        let mut runs = Vec::from_iter(on_disk.chain([(self.records.into(), 0..0)]));
        // A run with no key has yet to be read, and comes first.
        let mut heads = BinaryHeap::from_iter((0..runs.len()).map(|at| Reverse((None, at))));
        let mut batch = Vec::new();
        while let Some(Reverse((key, at))) = heads.pop() {
            let ((records, unread), next) = (&mut runs[at], heads.peek().map(|it| &it.0.0));
            while key.is_some()
                && batch.len() < BATCH
                && let Some(record) =
                    records.pop_front_if(|it| next.is_none_or(|next| Some(it.key()) <= *next))
            {
                batch.push(record);
            }
            if batch.len() == BATCH
                && batches
                    .send(replace(&mut batch, Vec::with_capacity(BATCH)))
                    .is_err()
            {
                break;
            }
            if records.is_empty() && !Range::is_empty(unread) {
                let mut more = vec![T::zeroed(); block.min(unread.len())];
                file.seek(SeekFrom::Start(unread.start as u64 * size_of::<T>() as u64))?;
                file.read_exact(bytemuck::cast_slice_mut(&mut more))?;
                (unread.start, *records) = (unread.start + more.len(), more.into());
            }
            heads.extend(records.front().map(|it| Reverse((Some(it.key()), at))));
        }
        let _ = batches.send(batch);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Record, Sorter};

    impl Record for u32 {
        type Key = u32;

        fn key(&self) -> u32 {
            *self
        }
    }

    #[test]
    fn any_count_comes_back_sorted() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in 0..100 {
            let mut numbers: Vec<u32> = (0..count).map(|_| rng.u32(..50)).collect();
            let (mut sorter, mut sorted) = (Sorter::default(), Vec::new());
            numbers
                .iter()
                .for_each(|number| sorter.push(*number).unwrap());
            let keep = |number: &u32| {
                sorted.push(*number);
                Ok(())
            };
            sorter.drain(keep).unwrap();
            numbers.sort();
            assert_eq!(sorted, numbers);
        }
    }
}
