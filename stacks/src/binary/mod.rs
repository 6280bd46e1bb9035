//! The executable files that processes have mapped. `deleted` gets at those that have no name any more.

mod deleted;

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::BuildHasher;
use std::io::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::quality::FixedState;
use framehop::x86_64::UnwinderX86_64;
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};
use libc::pid_t;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSegment, ReadCache};

use crate::kept_file::KeptFile;
use crate::procfs::{self, Memory, Region};
use crate::system::memory_file;

pub type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<&'a File>>;

/// The name of the code that the kernel maps into every process.
pub const VDSO: &str = "[vdso]";

/// How the names of the C, C++ and Rust runtimes' shared libraries begin.
const RUNTIMES: [&str; 12] = [
    VDSO,
    "ld-",
    "libc.",
    "libc-2",
    "libm.",
    "libm-2",
    "libdl",
    "librt.",
    "libpthread",
    "libgcc_s",
    "libstdc++",
    "libstd-",
];

pub struct Binary {
    pub path: PathBuf,
    /// The same for each reading of one file.
    pub id: u64,
    /// Kept open, since a program may delete what it ran. It is read and not mapped, so that a file that
    /// shrinks is an error and no `SIGBUS`.
    pub file: KeptFile,
    /// The start of its build id in hex, or `?`.
    pub build: String,
    /// For the addresses that the file itself uses.
    pub unwinder: UnwinderX86_64<Vec<u8>>,
    /// It is part of a language's runtime, as libc is.
    pub is_runtime: bool,
    /// The addresses of its global offset table.
    pub offset_table: Range<u64>,
    segments: Vec<Segment>,
    version: Version,
}

/// A file's device, inode and time of modification.
type Version = (u64, u64, i64, i64);

fn version(about: &fs::Metadata) -> Version {
    (about.dev(), about.ino(), about.mtime(), about.mtime_nsec())
}

struct Segment {
    offset: u64,
    address: u64,
    size: u64,
}

impl Binary {
    pub fn read(path: &Path, file: File) -> Option<Self> {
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
        let name = path.file_name().unwrap_or_default().as_bytes();
        let id = elf.build_id().ok().flatten();
        let version = version(&file.metadata().ok()?);
        Some(Self {
            id: FixedState::default().hash_one(version),
            build: id.map_or("?".into(), |id| {
                id.iter()
                    .take(6)
                    .map(|byte| format!("{byte:02x}"))
                    .collect()
            }),
            path: path.to_owned(),
            is_runtime: RUNTIMES.iter().any(|it| name.starts_with(it.as_bytes())),
            version,
            offset_table: range(".got").unwrap_or_default(),
            segments: segments.collect(),
            unwinder,
            file: KeptFile::new(file),
        })
    }

    /// The address that the file's tables give to the byte at `offset`.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let inside = offset.checked_sub(segment.offset)?;
            (inside < segment.size).then(|| segment.address.wrapping_add(inside))
        })
    }

    /// The `N` bytes at an address.
    pub fn bytes_at<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let offset = self.segments.iter().find_map(|segment| {
            let inside = address.checked_sub(segment.address)?;
            (inside < segment.size).then(|| segment.offset.wrapping_add(inside))
        })?;
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }

    /// Whether the file has been written to since it was mapped, so that its tables are of other code; or its
    /// descriptor has been closed.
    pub fn has_changed(&self) -> bool {
        !(self.file.metadata()).is_ok_and(|about| version(&about) == self.version)
    }

    /// The same file anew, if the program has closed our descriptor, as a daemon does.
    pub fn reopened(&self) -> Option<Self> {
        let file = self.has_changed().then(|| File::open(&self.path).ok())??;
        Self::read(&self.path, file).filter(|it| it.id == self.id)
    }

    pub fn inode(&self) -> u64 {
        self.version.1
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
    pub all: Vec<Arc<Binary>>,
    /// Further ones are not read.
    pub limit: Option<usize>,
    /// `None` for a file that is not a binary.
    known: HashMap<Version, Option<u32>>,
    /// By path and inode: those that were not at their path.
    unlinked: HashMap<(PathBuf, u64), Option<u32>>,
}

impl Binaries {
    /// The index of the binary at `path`, which is read at first sight.
    pub fn open(&mut self, path: &Path) -> Option<u32> {
        self.open_as(path, path)
    }

    fn open_as(&mut self, path: &Path, name: &Path) -> Option<u32> {
        let about = fs::metadata(path).ok().filter(|about| about.is_file())?;
        if let Some(&index) = self.known.get(&version(&about)) {
            return index;
        }
        self.has_room()?;
        let index = self.add(name, File::open(path).ok()?);
        self.known.insert(version(&about), index);
        index
    }

    /// The binary that a region of the process `pid` is of.
    pub fn mapped(&mut self, pid: pid_t, region: &Region) -> Option<u32> {
        if region.inode == 0 && region.path != *VDSO {
            return None;
        }
        let name = deleted::original_path(&region.path);
        // The process may have a file system of its own.
        let mut rooted = std::ffi::OsString::from(format!("/proc/{pid}/root"));
        rooted.push(name);
        let paths = [Path::new(&rooted), name];
        let is_mapped = |path: &&Path| fs::metadata(path).is_ok_and(|it| it.ino() == region.inode);
        if let Some(path) = paths.into_iter().find(is_mapped) {
            return self.open_as(path, name);
        }
        // An open file's inode is not used again.
        let is_same = |it: &Arc<Binary>| it.path == name && it.inode() == region.inode;
        if let Some(index) = self.all.iter().rposition(is_same) {
            return Some(index as u32);
        }
        let key = (name.to_owned(), region.inode);
        if let Some(&index) = self.unlinked.get(&key) {
            return index;
        }
        if let Some(index) = deleted::link(pid, region).and_then(|it| self.open_as(&it, name)) {
            return Some(index);
        }
        // Some layered file systems give one file two inodes.
        if name == region.path
            && let Some(index) = paths.iter().find_map(|it| self.open_as(it, name))
        {
            return Some(index);
        }
        self.has_room()?;
        let image = match region.inode {
            0 => own_vdso(),
            _ => deleted::image(&Memory::of(pid), region),
        }?;
        let mut file = memory_file().ok()?;
        file.write_all(&image).ok()?;
        let index = self.add(name, file);
        self.unlinked.insert(key, index);
        index
    }

    fn has_room(&self) -> Option<()> {
        self.limit
            .is_none_or(|limit| self.all.len() < limit)
            .then_some(())
    }

    fn add(&mut self, path: &Path, file: File) -> Option<u32> {
        self.all.push(Binary::read(path, file)?.into());
        Some(self.all.len() as u32 - 1)
    }
}

/// A copy of the vDSO, which is the same in every process.
pub fn own_vdso() -> Option<Vec<u8>> {
    let pid = std::process::id().cast_signed();
    let found = procfs::code_regions(pid)
        .into_iter()
        .find(|it| it.path == *VDSO)?;
    Some(Memory::of(pid).bytes(found.start, (found.end - found.start) as usize))
}
