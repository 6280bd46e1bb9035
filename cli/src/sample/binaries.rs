//! The executable files that processes have mapped, and where.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use framehop::x86_64::UnwinderX86_64;
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSegment, ReadCache};

pub type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<&'a File>>;

/// The name of the code that the kernel maps into every process.
pub const VDSO: &str = "[vdso]";

pub struct Binary {
    pub path: PathBuf,
    /// Kept open, since a program may delete what it ran. It is read and not mapped, so that a file that
    /// shrinks is an error and no `SIGBUS`.
    pub file: File,
    /// For the addresses that the file itself uses.
    pub unwinder: UnwinderX86_64<Vec<u8>>,
    segments: Vec<Segment>,
}

struct Segment {
    offset: u64,
    address: u64,
    size: u64,
}

impl Binary {
    fn read(path: &Path, file: File) -> Option<Self> {
        let cache = ReadCache::new(&file);
        let elf = Elf::parse(&cache).ok()?;
        let range = |name| {
            let section = elf.section_by_name(name)?;
            Some(section.address()..section.address().checked_add(section.size())?)
        };
        let data = |name| Some(elf.section_by_name(name)?.data().ok()?.to_vec());
        let sections = ExplicitModuleSectionInfo {
            text_svma: range(".text"),
            got_svma: range(".got"),
            eh_frame_svma: range(".eh_frame"),
            eh_frame: data(".eh_frame"),
            eh_frame_hdr_svma: range(".eh_frame_hdr"),
            eh_frame_hdr: data(".eh_frame_hdr"),
            ..Default::default()
        };
        let mut unwinder = UnwinderX86_64::new();
        unwinder.add_module(Module::new(String::new(), 0..u64::MAX, 0, sections));
        let segments = elf.segments().map(|segment| {
            let ((offset, size), address) = (segment.file_range(), segment.address());
            Segment {
                offset,
                address,
                size,
            }
        });
        Some(Self {
            path: path.to_owned(),
            segments: segments.collect(),
            unwinder,
            file,
        })
    }

    /// The address that the file's tables give to the byte at `offset`.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let inside = offset.checked_sub(segment.offset)?;
            (inside < segment.size).then(|| segment.address.wrapping_add(inside))
        })
    }

    pub fn is_loader(&self) -> bool {
        self.name().starts_with("ld-")
    }

    pub fn name(&self) -> String {
        let name = self.path.file_name().unwrap_or_default();
        name.to_string_lossy().into()
    }
}

/// Each binary once, however many processes map it.
#[derive(Default)]
pub struct Binaries {
    pub all: Vec<Binary>,
    /// By device and inode. `None` for a file that is not a binary.
    known: HashMap<(u64, u64), Option<u32>>,
    pub vdso: Option<u32>,
}

impl Binaries {
    /// The index of the binary at `path`, which is read at first sight.
    pub fn find(&mut self, path: &Path) -> Option<u32> {
        if path == VDSO {
            return self.vdso;
        }
        let about = fs::metadata(path).ok().filter(|about| about.is_file())?;
        let identity = (about.dev(), about.ino());
        if let Some(&index) = self.known.get(&identity) {
            return index;
        }
        let index = self.add(path, File::open(path).ok()?);
        self.known.insert(identity, index);
        index
    }

    pub fn add(&mut self, path: &Path, file: File) -> Option<u32> {
        self.all.push(Binary::read(path, file)?);
        Some(self.all.len() as u32 - 1)
    }
}

/// The executable mappings of one process.
#[derive(Clone, Default)]
pub struct AddressSpace {
    /// The binary that the process runs.
    pub program: Option<u32>,
    /// By start address.
    mappings: BTreeMap<u64, Mapping>,
}

#[derive(Clone)]
pub struct Mapping {
    pub end: u64,
    pub offset: u64,
    /// `None` for generated code.
    pub binary: Option<u32>,
}

impl AddressSpace {
    /// Adds a mapping, in place of those that start within it.
    pub fn map(&mut self, start: u64, mapping: Mapping) {
        self.mappings
            .retain(|old, _| !(start..mapping.end).contains(old));
        self.mappings.insert(start, mapping);
    }

    /// The binary that is mapped at `address`, and the offset in its file.
    pub fn find(&self, address: u64) -> Option<(u32, u64)> {
        let (start, mapping) = self.mappings.range(..=address).next_back()?;
        let binary = mapping.binary.filter(|_| address < mapping.end)?;
        Some((binary, address - start + mapping.offset))
    }
}
