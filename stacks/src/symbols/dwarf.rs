//! The inlined frames at an address, from `addr2line`, and where each function is declared, which it omits.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;

use addr2line::Context;
use gimli::{AttributeValue, Dwarf, Unit, UnitHeader, UnitOffset, UnitRef};

use super::names;
use super::section::{self, Bytes};
use super::split::SplitFiles;
use super::symbol::{Place, Symbol};

/// An inlined call refers to its function, and a method to its declaration. A longer chain is damage.
const MAX_REFERENCES: usize = 8;

pub struct DebugInfo {
    dwarf: Arc<Dwarf<Bytes>>,
    context: Context<Bytes>,
    /// In the order of the file. Each is parsed when another first refers to it, as happens with LTO.
    units: Vec<LazyUnit>,
    pub split: SplitFiles,
}

type LazyUnit = (UnitHeader<Bytes>, OnceCell<Option<Unit<Bytes>>>);

impl DebugInfo {
    pub fn new(dwarf: Dwarf<Bytes>, split: SplitFiles) -> Option<Self> {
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
            split,
        })
    }

    /// Innermost first.
    pub fn functions_at(&self, address: u64) -> Option<Vec<Symbol>> {
        let unit = self
            .split
            .complete(self.context.find_dwarf_and_unit(address))?;
        let mut frames = self
            .split
            .complete(self.context.find_frames(address))
            .ok()?;
        let mut symbols = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let at = frame.location.map(|it| Place {
                file: it.file.unwrap_or("").into(),
                line: it.line.unwrap_or(0),
            });
            let mut symbol = Symbol {
                at: at.unwrap_or_default(),
                folder: section::path([unit.comp_dir.clone()]),
                ..Symbol::default()
            };
            if let (Some(function), Some(entry)) = (frame.function, frame.dw_die_offset) {
                symbol.path = names::demangle(&function.raw_name().ok()?);
                self.describe(&mut symbol, unit, entry);
            } else if unit.dwo_id.is_some() {
                // The unit's own file is missing, and the line may be of any inlined function.
                return None;
            }
            // Line tables alone do not say where a function is declared.
            if symbol.declared.line == 0 {
                symbol.declared.file = symbol.at.file.clone();
            }
            symbols.push(symbol);
        }
        Some(symbols)
    }

    /// Fills in what the entry at `offset`, and those that it refers to, say about a function.
    fn describe<'b>(
        &'b self,
        symbol: &mut Symbol,
        mut unit: UnitRef<'b, Bytes>,
        mut offset: UnitOffset,
    ) -> Option<()> {
        for _ in 0..MAX_REFERENCES {
            let entry = unit.entry(offset).ok()?;
            if let Some(name) = entry.attr_value(gimli::DW_AT_name) {
                symbol.is_async_body = unit.attr_string(name).ok()?.starts_with(b"{async_fn#");
            }
            if let Some(line) = entry
                .attr_value(gimli::DW_AT_decl_line)
                .filter(|_| symbol.declared.line == 0)
            {
                symbol.declared.line = line.udata_value()? as u32;
            }
            if let Some(AttributeValue::FileIndex(index)) = entry.attr_value(gimli::DW_AT_decl_file)
                && symbol.declared.file.as_os_str().is_empty()
            {
                symbol.declared.file = file(self.skeleton(unit).unwrap_or(unit), index)?;
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            match origin.or(entry.attr_value(gimli::DW_AT_specification))? {
                AttributeValue::UnitRef(next) => offset = next,
                AttributeValue::DebugInfoRef(next) => {
                    let after =
                        (self.units).partition_point(|(header, _)| header.offset().0 <= next.0);
                    unit = self.parse(
                        self.units[..after]
                            .last()
                            .filter(|_| unit.dwo_id.is_none())?,
                    )?;
                    offset = next.to_unit_offset(&unit.header)?;
                }
                _ => break,
            }
        }
        None
    }

    fn parse<'b>(&'b self, (header, parsed): &'b LazyUnit) -> Option<UnitRef<'b, Bytes>> {
        let unit = parsed.get_or_init(|| self.dwarf.unit(header.clone()).ok());
        Some(UnitRef::new(&self.dwarf, unit.as_ref()?))
    }

    /// The part of a split unit that stays in the binary, which has its list of files.
    fn skeleton<'b>(&'b self, unit: UnitRef<'b, Bytes>) -> Option<UnitRef<'b, Bytes>> {
        let id = unit.dwo_id?;
        self.units
            .iter()
            .filter_map(|it| self.parse(it))
            .find(|it| it.dwo_id == Some(id))
    }
}

fn file(unit: UnitRef<'_, Bytes>, index: u64) -> Option<PathBuf> {
    let header = unit.line_program.as_ref()?.header();
    let entry = header.file(index)?;
    let folder = entry
        .directory(header)
        .filter(|_| entry.directory_index() != 0);
    let folder = folder.and_then(|folder| unit.attr_string(folder).ok());
    let name = unit.attr_string(entry.path_name()).ok();
    Some(section::path([unit.comp_dir.clone(), folder, name]))
}
