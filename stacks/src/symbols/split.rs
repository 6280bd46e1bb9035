//! Finds the debug information that `split-debuginfo` keeps outside a binary: one package, or a `.dwo` file for each unit.

use std::cell::Cell;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, SectionId};
use object::ReadCache;

use super::section::{self, Bytes};
use crate::binary::Elf;

pub struct SplitFiles {
    packages: Vec<DwarfPackage<Bytes>>,
    /// Whether a unit was asked for that no file has.
    pub is_incomplete: Cell<bool>,
}

impl SplitFiles {
    /// A package is beside the `binary`, or among the `given` files.
    pub fn new(binary: &Path, given: &[PathBuf]) -> Self {
        let own = binary.with_added_extension("dwp");
        let package = |path: &PathBuf| {
            load(path, |sections| {
                DwarfPackage::load(sections, section::read(None, ""))
            })
        };
        let paths = given.iter().chain([&own]).filter(|it| is_package(it));
        Self {
            packages: paths.filter_map(package).collect(),
            is_incomplete: Cell::new(false),
        }
    }

    /// Gives a lookup the units that it asks for.
    pub fn complete<L: LookupContinuation<Buf = Bytes>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    let mut packed = self
                        .packages
                        .iter()
                        .filter_map(|it| it.find_cu(load.dwo_id, &load.parent).ok()?);
                    let unit = packed.next().or_else(|| unpacked(&load));
                    self.is_incomplete.update(|it| it || unit.is_none());
                    lookup = continuation.resume(unit.map(Arc::new));
                }
            }
        }
    }
}

pub fn is_package(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "dwp")
}

fn unpacked(wanted: &SplitDwarfLoad<Bytes>) -> Option<Dwarf<Bytes>> {
    let path = section::path([wanted.comp_dir.clone(), wanted.path.clone()]);
    let mut dwarf = load(&path, |sections| Dwarf::load(sections))?;
    let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
    dwarf.make_dwo(&wanted.parent);
    (unit.dwo_id == Some(wanted.dwo_id)).then_some(dwarf)
}

/// Gives `make` the sections of the file at `path`.
fn load<T>(
    path: &Path,
    make: impl FnOnce(&dyn Fn(SectionId) -> gimli::Result<Bytes>) -> gimli::Result<T>,
) -> Option<T> {
    let file = File::open(path.is_file().then_some(path)?).ok()?;
    let cache = ReadCache::new(&file);
    let elf = Elf::parse(&cache).ok()?;
    make(&|id| Ok(section::read(Some(&elf), id.dwo_name().unwrap_or_default()))).ok()
}
