//! Exact percentiles of each row's calls, in bounded memory.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use super::rows::RowStats;
use crate::spool::{Record, Sorter};

pub const PERCENTILES: [(&str, usize); 4] = [("p50", 50), ("p95", 95), ("p99", 99), ("max", 100)];

/// After this many calls, their durations move to a temporary file.
const IN_MEMORY: usize = if cfg!(test) { 10 } else { 3_000_000 };

/// A row's index, and a duration.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Call(u64, u64);

impl Record for Call {
    type Key = (u64, u64);

    fn key(&self) -> Self::Key {
        (self.0, self.1)
    }
}

/// The durations that are no longer in their rows.
#[derive(Default)]
pub struct Overflow {
    calls: Sorter<Call>,
    /// How many each row has here, and how many may be in the rows.
    counts: Vec<usize>,
    held: usize,
}

/// The index of each percentile among `count` calls, by nearest rank.
fn ranks(count: usize) -> [usize; 4] {
    PERCENTILES.map(|(_, percent)| (count * percent).div_ceil(100).saturating_sub(1))
}

impl Overflow {
    /// Comes after each span.
    #[inline]
    pub fn step(&mut self, rows: &mut [RowStats]) -> Result<()> {
        self.held += 1;
        if self.held > IN_MEMORY {
            self.take(rows)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn take(&mut self, rows: &mut [RowStats]) -> Result<()> {
        self.counts.resize(rows.len(), 0);
        self.held = 0;
        for (at, row) in rows.iter_mut().enumerate() {
            let mut durations = std::mem::take(&mut row.durations);
            durations.sort_unstable();
            self.counts[at] += durations.len();
            (durations.into_iter())
                .try_for_each(|nanos| self.calls.push(Call(at as u64, nanos)))?;
        }
        Ok(())
    }

    /// Replaces each row's durations with their [`PERCENTILES`].
    pub fn finish(mut self, rows: &mut [RowStats]) -> Result<()> {
        if !self.counts.is_empty() {
            self.take(rows)?;
        }
        for row in rows.iter_mut() {
            let (mut all, mut done) = (std::mem::take(&mut row.durations), 0);
            all.resize(all.len().max(1), 0);
            let ranks = ranks(all.len());
            let select = |rank| {
                let from = std::mem::replace(&mut done, rank);
                *all[from..].select_nth_unstable(rank - from).1
            };
            row.durations = ranks.map(select).into();
        }
        let (mut current, mut rank, mut wanted) = (None, 0, [0; 4]);
        self.calls.drain(|&Call(row, nanos)| {
            let row = row as usize;
            if current.replace(row) != Some(row) {
                (rank, wanted) = (0, ranks(self.counts[row]));
            }
            let percentiles = rows[row].durations.iter_mut().zip(wanted);
            (percentiles.filter(|it| it.1 == rank)).for_each(|it| *it.0 = nanos);
            rank += 1;
            Ok(())
        })
    }
}

#[test]
fn percentiles_are_exact_with_and_without_a_file() {
    for count in [1, 4, 200] {
        let (mut rows, mut overflow) = (<[RowStats; 3]>::default(), Overflow::default());
        let mut all = Vec::from_iter(1..=count);
        fastrand::Rng::with_seed(1).shuffle(&mut all);
        for (row, nanos) in all.into_iter().flat_map(|it| [(0, it), (2, 1000 * it)]) {
            rows[row].durations.push(nanos);
            overflow.step(&mut rows).unwrap();
        }
        overflow.finish(&mut rows).unwrap();
        let expected = [50, 95, 99, 100].map(|percent: u64| (count * percent).div_ceil(100));
        assert_eq!(
            rows.map(|it| it.durations),
            [expected, [0; 4], expected.map(|it| 1000 * it)]
        );
    }
}
