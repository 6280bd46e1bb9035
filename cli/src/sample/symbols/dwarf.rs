//! The inlined frames at an address, from `addr2line`, and where each function is declared, which it omits.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use addr2line::Context;
use addr2line::gimli::{self, AttributeValue, Dwarf, Unit, UnitHeader, UnitOffset, UnitRef};

use super::{Symbol, names};
use crate::run::without_parent_folders;

type Bytes<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

/// An inlined call refers to its function, and a method to its declaration. A longer chain is damage.
const MAX_REFERENCES: usize = 8;

pub struct DebugInfo<'a> {
    dwarf: Arc<Dwarf<Bytes<'a>>>,
    context: Context<Bytes<'a>>,
    /// In the order of the file. Each is parsed when another first refers to it, as happens with LTO.
    units: Vec<LazyUnit<'a>>,
}

type LazyUnit<'a> = (UnitHeader<Bytes<'a>>, OnceCell<Option<Unit<Bytes<'a>>>>);

impl<'a> DebugInfo<'a> {
    pub fn new(dwarf: Dwarf<Bytes<'a>>) -> Option<Self> {
        let (dwarf, mut units) = (Arc::new(dwarf), Vec::new());
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            units.push((header, OnceCell::new()));
        }
        let context = Context::from_arc_dwarf(Arc::clone(&dwarf)).ok()?;
        Some(Self {
            dwarf,
            context,
            units,
        })
    }

    /// Innermost first.
    pub fn functions_at(&self, address: u64) -> Option<Vec<Symbol>> {
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
        let mut frames = self.context.find_frames(address).skip_all_loads().ok()?;
        let mut symbols = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let mut symbol = Symbol {
                path: names::demangle(&frame.function?.raw_name().ok()?),
                file: PathBuf::new(),
                line: 0,
                is_async_body: false,
            };
            self.describe(&mut symbol, unit, frame.dw_die_offset?);
            symbols.push(symbol);
        }
        Some(symbols)
    }

    /// Fills in what the entry at `offset`, and those that it refers to, say about a function.
    fn describe<'b>(
        &'b self,
        symbol: &mut Symbol,
        mut unit: UnitRef<'b, Bytes<'a>>,
        mut offset: UnitOffset,
    ) -> Option<()> {
        for _ in 0..MAX_REFERENCES {
            let entry = unit.entry(offset).ok()?;
            if let Some(name) = entry.attr_value(gimli::DW_AT_name) {
                symbol.is_async_body = unit.attr_string(name).ok()?.starts_with(b"{async_fn#");
            }
            if let Some(line) = entry
                .attr_value(gimli::DW_AT_decl_line)
                .filter(|_| symbol.line == 0)
            {
                symbol.line = line.udata_value()? as u32;
            }
            if let Some(AttributeValue::FileIndex(index)) = entry.attr_value(gimli::DW_AT_decl_file)
                && symbol.file.as_os_str().is_empty()
            {
                symbol.file = file(unit, index)?;
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            match origin.or(entry.attr_value(gimli::DW_AT_specification))? {
                AttributeValue::UnitRef(next) => offset = next,
                AttributeValue::DebugInfoRef(next) => {
                    let after =
                        (self.units).partition_point(|(header, _)| header.offset().0 <= next.0);
                    let (header, parsed) = self.units[..after].last()?;
                    let parsed = parsed.get_or_init(|| self.dwarf.unit(*header).ok());
                    unit = UnitRef::new(&self.dwarf, parsed.as_ref()?);
                    offset = next.to_unit_offset(header)?;
                }
                _ => break,
            }
        }
        None
    }
}

fn file(unit: UnitRef<'_, Bytes<'_>>, index: u64) -> Option<PathBuf> {
    let header = unit.line_program.as_ref()?.header();
    let entry = header.file(index)?;
    let folder = entry
        .directory(header)
        .filter(|_| entry.directory_index() != 0);
    let folder = folder.and_then(|folder| unit.attr_string(folder).ok());
    let name = unit.attr_string(entry.path_name()).ok();
    let parts = [unit.comp_dir, folder, name].into_iter().flatten();
    let path: PathBuf = parts.map(|part| OsStr::from_bytes(part.slice())).collect();
    Some(without_parent_folders(&path))
}
