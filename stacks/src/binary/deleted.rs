//! Gets at a binary that was deleted while a process has it mapped, as a plugin that is reloaded is.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use libc::pid_t;

use crate::procfs::{Memory, Region, word_in};

/// A larger image is taken for damage.
const MAX_BYTES: u64 = 1 << 30;
const PAGE: u64 = 4096;

/// A path from `/proc`, without the mark of a deleted file.
pub fn original_path(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).as_ref()
}

/// A link in `/proc` that still leads to the region's file. That of the mapping itself takes root to follow.
pub fn link(pid: pid_t, region: &Region) -> Option<PathBuf> {
    let mapping = format!("map_files/{:x}-{:x}", region.start, region.end);
    let known = [&*mapping, "exe"].map(|name| PathBuf::from(format!("/proc/{pid}/{name}")));
    let open = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten();
    let mut links = known.into_iter().chain(open.flatten().map(|it| it.path()));
    links.find(|link| fs::metadata(link).is_ok_and(|it| it.is_file() && it.ino() == region.inode))
}

/// An ELF file made of what is loaded: its build id, unwind tables and exported names.
pub fn image(memory: &Memory, region: &Region) -> Option<Vec<u8>> {
    // A linker may leave a few pages between the header and the code that the file does not have.
    let highest = region.start.checked_sub(region.offset)?;
    let mut starts = (0..16).filter_map(|pages| highest.checked_sub(pages * PAGE));
    let base = starts.find(|&start| memory.bytes(start, 5) == b"\x7fELF\x02")?;
    let header = memory.bytes(base, PAGE as usize);
    let field = |at| word_in(&header, 0, at);
    let segment = |index: u64| {
        let at = field(32)?.checked_add(index * 56)?;
        Some((
            field(at)? as u32,
            field(at + 8)?,
            field(at + 16)?,
            field(at + 32)?,
        ))
    };
    // The kind, file offset, address and size of each.
    let segments: Vec<_> = (0..field(56)? & 0xffff)
        .map(segment)
        .collect::<Option<_>>()?;
    let of_kind = |kind| segments.iter().filter(move |it| it.0 == kind);

    let mut image = Vec::new();
    for &(_, offset, address, size) in of_kind(libc::PT_LOAD) {
        let end = offset.checked_add(size).filter(|&end| end < MAX_BYTES)? as usize;
        let bytes = memory.bytes(base.checked_add(address)?, size as usize);
        image.resize(image.len().max(end), 0);
        image[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
    }
    // The offset of an address, and the bytes from there to the end of its segment.
    let place = |at: u64| {
        of_kind(libc::PT_LOAD).find_map(|&(_, offset, address, size)| {
            let inside = at.checked_sub(address).filter(|&it| it < size)?;
            Some((offset + inside, size - inside))
        })
    };
    let &(_, dynamic, _, dynamic_size) = of_kind(libc::PT_DYNAMIC).next()?;
    let tag = |wanted| {
        let mut entries = (dynamic..dynamic.saturating_add(dynamic_size.min(PAGE))).step_by(16);
        let entry = entries.find(|&at| word_in(&image, 0, at) == Some(wanted))?;
        // glibc adds the base to the addresses, and musl does not.
        word_in(&image, 0, entry + 8).map(|it| it.checked_sub(base).unwrap_or(it))
    };
    // `DT_STRTAB` and `DT_SYMTAB`. Nothing states the number of symbols, but one of the other tables comes next.
    let (strings, symbols) = (tag(5)?, tag(6)?);
    let others = [5, 4, 7, 0x6fff_fef5, 0x6fff_fff0, 0x6fff_fffe]
        .into_iter()
        .filter_map(tag);
    let symbols_size = others.filter_map(|it| it.checked_sub(symbols)).min()? / 24 * 24;
    let &(_, index_offset, index, index_size) = of_kind(libc::PT_GNU_EH_FRAME).next()?;
    let distance = word_in(&image, 0, index_offset.checked_add(4)?)? as i32;
    let tables = index.wrapping_add(4).wrapping_add_signed(distance.into());

    // Section headers are not loaded, so these are made up: the name, kind, address and size of each.
    let sections = [
        (".dynstr", 3_u32, strings, tag(10)?),
        (".dynsym", 11, symbols, symbols_size),
        (".eh_frame_hdr", 1, index, index_size),
        (".eh_frame", 1, tables, place(tables)?.1),
    ];
    let (mut names, mut headers) = (vec![0], vec![0; 64]);
    let mut add = |name: usize, kind: u32, place: [u64; 3]| {
        headers.extend(
            [name as u32, kind, 0, 0]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        headers.extend(place.map(u64::to_le_bytes).as_flattened());
        // The link from the symbols to their names, the alignment and the size of an entry.
        headers.extend([1_u64, 1, 24].map(u64::to_le_bytes).as_flattened());
    };
    for (name, kind, address, size) in sections {
        add(names.len(), kind, [address, place(address)?.0, size]);
        names.extend(name.bytes().chain([0]));
    }
    add(0, 3, [0, image.len() as u64, names.len() as u64]);
    image.extend(names);
    let headers_at = image.len().next_multiple_of(8);
    image.resize(headers_at, 0);
    image.extend(headers);
    image[40..48].copy_from_slice(&headers_at.to_le_bytes());
    image[58..64].copy_from_slice([64_u16, 6, 5].map(u16::to_le_bytes).as_flattened());
    Some(image)
}
