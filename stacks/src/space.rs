//! Which binary is at which address of a process.

use std::collections::BTreeMap;

use libc::pid_t;

use crate::binary::Binaries;
use crate::procfs::{self, Region};

/// The executable mappings of one process.
#[derive(Clone, Default)]
pub struct AddressSpace {
    /// The binary that the process runs.
    pub program: Option<u32>,
    /// By start address.
    mappings: BTreeMap<u64, Mapping>,
}

#[derive(Clone)]
struct Mapping {
    end: u64,
    offset: u64,
    /// `None` for generated code.
    binary: Option<u32>,
}

impl AddressSpace {
    /// That of the thread's process, as it is now.
    pub fn read(tid: pid_t, binaries: &mut Binaries) -> Self {
        let (mut space, program) = (Self::default(), procfs::program(tid));
        for region in procfs::code_regions(tid) {
            let binary = binaries.mapped(tid, &region);
            if program.as_ref() == Some(&region.path) {
                space.program = binary;
            }
            space.map(&region, binary);
        }
        space
    }

    /// Adds a mapping, in place of those that start within it.
    pub fn map(&mut self, region: &Region, binary: Option<u32>) {
        let (start, end, offset) = (region.start, region.end, region.offset);
        self.mappings.retain(|old, _| !(start..end).contains(old));
        self.mappings.insert(
            start,
            Mapping {
                end,
                offset,
                binary,
            },
        );
    }

    /// The binary that is mapped at `address`, and the offset in its file.
    pub fn find(&self, address: u64) -> Option<(u32, u64)> {
        let (start, mapping) = self.mappings.range(..=address).next_back()?;
        let binary = mapping.binary.filter(|_| address < mapping.end)?;
        Some((binary, address - start + mapping.offset))
    }
}
