//! The bytes of debug information, which outlive the file that they were read from.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gimli::{EndianArcSlice, LittleEndian};
use object::{Object, ObjectSection};

use crate::binary::Elf;

pub type Bytes = EndianArcSlice<LittleEndian>;

/// A section that is missing or damaged is empty.
pub fn read(elf: Option<&Elf<'_>>, name: &str) -> Bytes {
    let section = elf.and_then(|elf| elf.section_by_name(name));
    let data = section.and_then(|section| section.uncompressed_data().ok());
    Bytes::new(data.unwrap_or_default().into(), LittleEndian)
}

/// Joins the parts of a path.
pub fn path<const N: usize>(parts: [Option<Bytes>; N]) -> PathBuf {
    parts
        .iter()
        .flatten()
        .map(|part| OsStr::from_bytes(part))
        .collect()
}
