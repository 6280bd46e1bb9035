//! From addresses to the functions there, inlined ones too, by a binary's DWARF or else its symbols.

mod dwarf;
pub mod names;

use std::collections::HashMap;
use std::path::PathBuf;

use addr2line::gimli::{self, DwarfSections, EndianSlice, LittleEndian};
use object::{Object, ObjectSection, ReadCache};

use super::binaries::{Binary, Elf};
use dwarf::DebugInfo;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Symbol {
    /// As [`names::plain`] gives it.
    pub path: String,
    /// Where it is declared. Empty without debug information.
    pub file: PathBuf,
    pub line: u32,
    /// It is the body of an `async fn`, whose path looks like a closure's.
    pub is_async_body: bool,
}

/// The functions at each of `addresses`, innermost first. There is always one.
pub fn resolve(binary: &Binary, addresses: &[u64]) -> HashMap<u64, Vec<Symbol>> {
    let cache = ReadCache::new(&binary.file);
    let elf = Elf::parse(&cache).ok();
    let sections = DwarfSections::load(|id| {
        let section = elf.as_ref().and_then(|elf| elf.section_by_name(id.name()));
        let data = section.and_then(|section| section.uncompressed_data().ok());
        Ok::<_, gimli::Error>(data.unwrap_or_default())
    });
    let sections = sections
        .iter()
        .map(|all| all.borrow(|data| EndianSlice::new(data, LittleEndian)));
    let debug_info = sections.filter_map(DebugInfo::new).next();
    let table = elf.as_ref().map(Elf::symbol_map);

    let symbols_at = |&address: &u64| {
        let frames = debug_info
            .as_ref()
            .and_then(|info| info.functions_at(address));
        let frames = frames
            .filter(|frames| !frames.is_empty())
            .unwrap_or_else(|| {
                let symbol = table.as_ref().and_then(|table| table.containing(address));
                let path = symbol.map(|symbol| names::demangle(symbol.name()));
                vec![Symbol {
                    path: path.unwrap_or_else(|| format!("[in {}]", binary.name())),
                    file: PathBuf::new(),
                    line: 0,
                    is_async_body: false,
                }]
            });
        (address, frames)
    };
    addresses.iter().map(symbols_at).collect()
}
