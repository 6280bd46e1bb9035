//! Sorts any number of records in a fixed amount of memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result};
use bytemuck::Pod;

/// Records sorted in memory at once.
const RUN: usize = if cfg!(test) { 7 } else { 1 << 16 };

/// The fewest records read back at once. With more than `RUN / MIN_BLOCK` runs, that is 67
/// million records, memory grows by a thousandth of their size.
const MIN_BLOCK: usize = if cfg!(test) { 2 } else { 64 };

/// A plain record with an order.
pub trait Record: Pod {
    type Key: Ord;

    fn key(&self) -> Self::Key;
}

/// A merge sort. Sorted runs of [`RUN`] records wait in a nameless temporary file.
pub struct Sorter<T> {
    records: Vec<T>,
    spill: Option<File>,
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
        self.records.sort_by_key(T::key);
        let file = match &mut self.spill {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all(bytemuck::cast_slice(&self.records))?;
        self.records.clear();
        self.runs += 1;
        Ok(())
    }

    pub fn len(&self) -> u64 {
        (self.runs * RUN + self.records.len()) as u64
    }

    /// Shows `each` the records in order.
    pub fn drain(mut self, mut each: impl FnMut(&T) -> Result<()>) -> Result<()> {
        self.records.sort_by_key(T::key);
        let Some(mut file) = self.spill else {
            return self.records.iter().try_for_each(each);
        };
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
            each(&run.block[run.next])?;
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

/// What to say when a temporary file fails.
pub fn temp_file_failure() -> String {
    let variable = if cfg!(windows) { "TMP" } else { "TMPDIR" };
    let folder = std::env::temp_dir();
    format!(
        "cannot use a temporary file in {} (set {variable} to move it)",
        folder.display()
    )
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
