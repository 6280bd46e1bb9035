//! All that names the code of one binary.

use std::convert::Infallible;
use std::fs::File;
use std::path::{Path, PathBuf};

use gimli::{Dwarf, SectionId};
use object::{Object, ObjectSection, ReadCache};

use super::callee::Callees;
use super::dwarf::DebugInfo;
use super::split::SplitFiles;
use super::symbol::{Code, Place, Symbol};
use super::table::SymbolTable;
use super::{names, section};
use crate::binary::{Binary, Elf};

/// How much a binary tells.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Stripped,
    Functions,
    Lines,
}

pub struct BinaryNames {
    pub detail: Detail,
    /// All its functions count as the system's.
    pub is_system: bool,
    debug_info: Option<DebugInfo>,
    table: SymbolTable,
    callees: Callees,
}

impl BinaryNames {
    /// The symbols are in the binary, or else in `debug_file`. Split debug information may be among the `given` files. With more
    /// than `max_bytes` of debug information, only the symbol table is read.
    pub fn new(
        binary: &Binary,
        debug_file: Option<&Path>,
        given: &[PathBuf],
        max_bytes: u64,
    ) -> Self {
        let debug_file = debug_file.and_then(|it| File::open(it).ok());
        let own = (!binary.has_changed()).then(|| ReadCache::new(&*binary.file));
        let debug = debug_file.as_ref().map(ReadCache::new);
        let [own, debug] = [&own, &debug].map(|it| Elf::parse(it.as_ref()?).ok());
        let source = debug.as_ref().or(own.as_ref());
        let detail = match source {
            Some(elf) if elf.has_debug_symbols() && debug_bytes(elf) <= max_bytes => Detail::Lines,
            Some(elf) if elf.symbol_table().is_some() => Detail::Functions,
            _ => Detail::Stripped,
        };
        let debug_info = source.filter(|_| detail == Detail::Lines).and_then(|elf| {
            // Where variables are is of no use here.
            let is_wanted = |id| !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists);
            let Ok(dwarf) = Dwarf::load(|id| {
                Ok::<_, Infallible>(section::read(is_wanted(id).then_some(elf), id.name()))
            });
            DebugInfo::new(dwarf, SplitFiles::new(&binary.path, given))
        });
        Self {
            detail,
            is_system: binary.is_runtime,
            debug_info,
            table: SymbolTable::new(binary, own.as_ref(), source),
            callees: Callees::new(binary, own.as_ref()),
        }
    }

    pub fn lacks_split_files(&self) -> bool {
        self.debug_info
            .as_ref()
            .is_some_and(|it| it.split.is_incomplete.get())
    }

    pub fn code_at(&self, binary: &Binary, address: u64) -> Code {
        let callee = self
            .callees
            .of_call_ending_at(binary, address)
            .filter(|&it| self.table.starts_at(it));
        let callee = callee.and_then(|it| self.functions_at(binary, it).pop());
        Code {
            functions: self.functions_at(binary, address),
            // Which line made the tail call is not known.
            callee: callee.map(|it| Symbol {
                at: Place::default(),
                ..it
            }),
        }
    }

    fn functions_at(&self, binary: &Binary, address: u64) -> Vec<Symbol> {
        let inlined = self
            .debug_info
            .as_ref()
            .and_then(|info| info.functions_at(address));
        let mut functions = inlined.unwrap_or_default();
        let mut outermost = functions.pop().unwrap_or_default();
        let mut names = self.table.names_at(address);
        // Line tables alone have a function's name without its path. Of an inlined one, only its file says more.
        for inlined in functions
            .iter_mut()
            .filter(|it| it.declared.line == 0 && !it.path.contains("::"))
        {
            inlined.path = names::plain(&format!(
                "{}{}",
                names::module_of(&inlined.declared.file),
                inlined.path
            ));
        }
        if outermost.path.contains("::") || names.is_empty() {
            let is_shared = names.len() > 1;
            names.retain(|name| is_shared && *name != outermost.path);
            names.insert(0, outermost.path);
        }
        outermost.path = match &*names {
            [name] if name.is_empty() => format!("[in {}]", binary.name()),
            [first, second, rest @ ..] if rest.len() > 1 => {
                format!("{first} or {second} or {} more", rest.len())
            }
            _ => names.join(" or "),
        };
        functions.push(outermost);
        functions
            .iter_mut()
            .for_each(|it| it.is_system = self.is_system);
        functions
    }
}

/// The size of the debug information in memory.
fn debug_bytes(elf: &Elf<'_>) -> u64 {
    let sections = elf
        .sections()
        .filter(|it| it.name().is_ok_and(|name| name.starts_with(".debug_")));
    sections
        .filter_map(|it| Some(it.compressed_file_range().ok()?.uncompressed_size))
        .fold(0, u64::saturating_add)
}
