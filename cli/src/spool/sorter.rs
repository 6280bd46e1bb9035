//! Sorts any number of records in a fixed amount of memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::mpsc::sync_channel;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use bytemuck::Pod;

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

/// A merge sort. Sorted runs of [`RUN`] records wait in a nameless temporary file. Another thread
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

/// The part of a run that is in memory, and the indices of the rest in the file.
struct Run<T> {
    block: Vec<T>,
    next: usize,
    unread: std::ops::Range<usize>,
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
        let mut run = std::mem::replace(&mut self.records, empty);
        self.spill = Some(thread::Builder::new().spawn(move || {
            run.sort_by_key(T::key);
            file.write_all(bytemuck::cast_slice(&run))?;
            run.clear();
            Ok((file, run))
        })?);
        self.runs += 1;
        Ok(())
    }

    pub fn len(&self) -> u64 {
        (self.runs * RUN + self.records.len()) as u64
    }

    /// Shows `each` the records in order.
    pub fn drain(mut self, mut each: impl FnMut(&T) -> Result<()>) -> Result<()> {
        self.records.sort_by_key(T::key);
        let Some(spill) = self.spill.take() else {
            return self.records.iter().try_for_each(each);
        };
        let (file, _) = crate::unwind(spill.join()).with_context(temp_file_failure)?;
        let (batches, inbox) = sync_channel(4);
        let merger = thread::spawn(move || {
            let mut batch = Vec::new();
            self.merge(file, |record| {
                batch.push(*record);
                if batch.len() == BATCH {
                    batches
                        .send(std::mem::replace(&mut batch, Vec::with_capacity(BATCH)))
                        .ok()?;
                }
                Some(())
            })?;
            anyhow::Ok(batch)
        });
        inbox
            .into_iter()
            .try_for_each(|batch| batch.iter().try_for_each(&mut each))?;
        crate::unwind(merger.join())?.iter().try_for_each(each)
    }

    /// Stops early if `each` gives `None`.
    fn merge(self, mut file: File, mut each: impl FnMut(&T) -> Option<()>) -> Result<()> {
        let block = (RUN / self.runs).max(MIN_BLOCK);
        let run = |block, unread| Run {
            block,
            next: 0,
            unread,
        };
        let mut runs = vec![run(self.records, 0..0)];
        for start in (0..self.runs).map(|run| run * RUN) {
            let mut run = run(Vec::new(), start..start + RUN);
            run.refill(&mut file, block)
                .with_context(temp_file_failure)?;
            runs.push(run);
        }
        let mut heads: BinaryHeap<_> = runs
            .iter()
            .enumerate()
            .map(|(at, run)| Reverse((run.block[0].key(), at)))
            .collect();
        while let Some(mut head) = heads.peek_mut() {
            let run = &mut runs[head.0.1];
            if each(&run.block[run.next]).is_none() {
                break;
            }
            run.next += 1;
            if run.next == run.block.len() {
                if run.unread.is_empty() {
                    PeekMut::pop(head);
                    continue;
                }
                run.refill(&mut file, block)
                    .with_context(temp_file_failure)?;
            }
            head.0.0 = run.block[run.next].key();
        }
        Ok(())
    }
}

impl<T: Pod> Run<T> {
    fn refill(&mut self, file: &mut File, block: usize) -> io::Result<()> {
        self.block.resize(block.min(self.unread.len()), T::zeroed());
        file.seek(SeekFrom::Start(
            self.unread.start as u64 * size_of::<T>() as u64,
        ))?;
        file.read_exact(bytemuck::cast_slice_mut(&mut self.block))?;
        self.unread.start += self.block.len();
        self.next = 0;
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
