//! A binary's functions by its symbol table.

use std::ops::Range;

use gimli::{BaseAddresses, EhFrame, LittleEndian, UnwindSection};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::names;
use crate::binary::{Binary, Elf};
use crate::procfs;

pub struct SymbolTable {
    /// By start. Of several there, the one to show is first.
    functions: Vec<(Range<u64>, Box<str>)>,
}

impl SymbolTable {
    pub fn new<'a>(binary: &Binary, own: Option<&Elf<'a>>, source: Option<&Elf<'a>>) -> Self {
        let symbols = source.into_iter().flat_map(|it| it.symbols());
        let symbols = symbols.chain(own.into_iter().flat_map(|it| it.dynamic_symbols()));
        let symbols = symbols.filter(|it| it.kind() == SymbolKind::Text && it.size() > 0);
        let range = |start: u64, size| start..start.saturating_add(size);
        let mut functions = Vec::from_iter(
            symbols.filter_map(|it| Some((range(it.address(), it.size()), it.name().ok()?))),
        );
        if let Some(libc) = own.filter(|_| binary.is_runtime) {
            functions.extend(chosen_for_this_cpu(binary, libc));
        }
        // `free` and not `__libc_free` or `cfree`.
        functions
            .sort_by_key(|(range, name)| (range.start, name.starts_with("__"), name.len(), *name));
        functions.dedup();
        Self {
            functions: functions
                .into_iter()
                .map(|(range, name)| (range, name.into()))
                .collect(),
        }
    }

    /// The symbols of the function around `address`.
    fn around(&self, address: u64) -> impl Iterator<Item = &str> {
        let before = &self.functions[..self.functions.partition_point(|it| it.0.start <= address)];
        let start = before.last().map_or(0, |it| it.0.start);
        let nearest = &before[before.partition_point(|it| it.0.start < start)..];
        nearest
            .iter()
            .filter(move |it| it.0.contains(&address))
            .map(|it| &*it.1)
    }

    /// The paths of Rust or C++, of which there are several if the linker has merged functions with the same code. Or else
    /// one name, since those of C are other spellings of one function.
    pub fn names_at(&self, address: u64) -> Vec<String> {
        let mut names = Vec::from_iter(self.around(address).map(names::demangle));
        if names.iter().any(|name| name.contains("::")) {
            names.retain(|name| name.contains("::"));
            names.sort();
            names.dedup();
        } else {
            names.truncate(1);
        }
        names
    }

    pub fn starts_at(&self, address: u64) -> bool {
        self.functions
            .binary_search_by_key(&address, |it| it.0.start)
            .is_ok()
    }
}

/// glibc picks one of several versions of `memcpy` and its like, and exports none of them. If we run on the same library,
/// it has picked the same for us.
fn chosen_for_this_cpu(binary: &Binary, elf: &Elf<'_>) -> Vec<(Range<u64>, &'static str)> {
    let mut own = procfs::code_regions(std::process::id().cast_signed());
    own.retain(|region| region.inode == binary.inode() && region.path == binary.path);
    let extent = |pointer: *const ()| {
        let pointer = pointer.addr() as u64;
        let region = own
            .iter()
            .find(|it| (it.start..it.end).contains(&pointer))?;
        let address = binary.address_of(pointer - region.start + region.offset)?;
        let section = elf.section_by_name(".eh_frame")?;
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let tables = EhFrame::new(section.data().ok()?, LittleEndian);
        let entry = tables
            .fde_for_address(&bases, address, EhFrame::cie_from_offset)
            .ok()?;
        Some(entry.initial_address()..entry.end_address())
    };
    let functions = [
        ("memcpy", libc::memcpy as *const ()),
        ("memmove", libc::memmove as *const ()),
        ("memset", libc::memset as *const ()),
        ("memcmp", libc::memcmp as *const ()),
        ("memchr", libc::memchr as *const ()),
        ("strlen", libc::strlen as *const ()),
    ];
    functions
        .into_iter()
        .filter_map(|(name, pointer)| Some((extent(pointer)?, name)))
        .collect()
}
