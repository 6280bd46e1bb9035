//! Reads the call counters from the memory that the program kept them in.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{self, Command};

use anyhow::{Context, Result};
use ringtrace_stacks::memory_file;
use ringtrace_stacks::symbols::names;
use serde::{Deserialize, Serialize};

use crate::profile::Allocations;

#[path = "../../runtime/counters/layout.rs"]
#[allow(dead_code, reason = "the runtime uses the rest")]
mod layout;
use layout::*;

/// What a run has counted. Without sites, that is nothing.
#[derive(Default, Serialize, Deserialize)]
pub struct Counts {
    pub sites: Vec<Site>,
    pub has_allocations: bool,
    pub warnings: Vec<String>,
}

/// A function or closure with a counter.
#[derive(Default, Serialize, Deserialize)]
pub struct Site {
    /// Several if the compiler got its text more than once.
    pub paths: Vec<String>,
    pub is_closure: bool,
    pub file: PathBuf,
    pub line: u32,
    /// Where its body begins.
    pub body_line: u32,
    pub calls: u64,
    pub allocations: Allocations,
}

pub struct SharedCounts(File);

impl SharedCounts {
    /// Makes the memory, and tells `program` where it is.
    pub fn create(program: &mut Command) -> Result<Self> {
        let file = memory_file().and_then(|file| {
            file.set_len((MAX_PROGRAMS * AREA_BYTES) as u64)?;
            Ok(file)
        });
        let file =
            file.context("cannot make shared memory for the counters; try without counts")?;
        let path = format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd());
        program.env(VARIABLE.to_str()?, path);
        Ok(Self(file))
    }

    /// The sites of every program that ran, summed over their threads and processes.
    pub fn read(&self, wants_allocations: bool) -> Result<Counts> {
        let (mut sites, mut flags) = (Vec::new(), 0);
        for area in (0..MAX_PROGRAMS).map(|index| index * AREA_BYTES) {
            let header = self.words(area, HEADER_WORDS)?;
            flags |= header[FLAGS];
            let read = self.read_area(area, &header, wants_allocations);
            sites.extend(read.context("the program has damaged its counters")?);
        }
        let mut warnings = Vec::new();
        let mut warn = |text: &str| warnings.push(text.into());
        if sites.is_empty() {
            warn(
                "no calls were counted: the program has no counters, or could not reach their memory",
            );
        } else if wants_allocations && flags & HAS_ALLOCATOR == 0 {
            warn(
                "no allocations were counted: if a dependency sets the global allocator, name it in --count-crate",
            );
        }
        if flags & INCOMPLETE != 0 {
            warn(
                "some counts are too low: not every thread or process got memory for its counters",
            );
        }
        let has_allocations = wants_allocations && flags & HAS_ALLOCATOR != 0;
        Ok(Counts {
            sites,
            has_allocations,
            warnings,
        })
    }

    fn read_area(&self, area: usize, header: &[u64], has_allocations: bool) -> Option<Vec<Site>> {
        let [table_bytes, slot_bytes, slots] =
            [TABLE_BYTES, SLOT_BYTES, SLOTS].map(|at| header[at] as usize);
        let first_slot = first_slot(table_bytes.min(AREA_BYTES));
        let fits = slots <= MAX_SLOTS && slot_bytes <= AREA_BYTES;
        (fits && first_slot + slots * slot_bytes <= AREA_BYTES).then_some(())?;
        let mut sums = vec![0_u64; slot_bytes / 8];
        for slot in (0..slots).map(|slot| area + first_slot + slot * slot_bytes) {
            for (sum, count) in sums.iter_mut().zip(self.words(slot, slot_bytes / 8).ok()?) {
                *sum = sum.wrapping_add(count);
            }
        }

        let mut table = vec![0; table_bytes];
        self.0
            .read_exact_at(&mut table, (area + TABLE) as u64)
            .ok()?;
        let fields: Vec<_> = str::from_utf8(&table)
            .ok()?
            .split_terminator('\0')
            .collect();
        let mut sites = BTreeMap::<usize, Site>::new();
        for [word, is_closure, line, body_line, file, path] in fields.as_chunks().0 {
            let word: usize = word.parse().ok()?;
            let site = sites.entry(word).or_default();
            site.paths.push(names::plain(path));
            (site.is_closure, site.file) = (is_closure.parse().ok()?, file.into());
            (site.line, site.body_line) = (line.parse().ok()?, body_line.parse().ok()?);
            site.calls = *sums.get(word)?;
            if has_allocations {
                let [_, count, bytes] = *sums[word..].first_chunk()?;
                site.allocations = Allocations { count, bytes };
            }
        }
        Some(sites.into_values().collect())
    }

    fn words(&self, offset: usize, count: usize) -> Result<Vec<u64>> {
        let mut words = vec![0; count];
        (self.0).read_exact_at(bytemuck::cast_slice_mut(&mut words), offset as u64)?;
        Ok(words)
    }
}
