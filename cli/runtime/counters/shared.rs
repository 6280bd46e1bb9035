//! Puts each thread's counters in a slot of the command's memory. The command takes a sample in this module
//! for overhead.
//!
//! All of a program's thread-locals lie at the same distances from one another in every thread, so the
//! address of one, the *anchor*, says where any thread's counters are.

use std::cell::Cell;
use std::ffi::{CStr, c_uint};
use std::fmt::{self, Write};
use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::{process, ptr};

use crate::layout::*;
use crate::libc;
use crate::sites::{self, Blocks};

/// This program's area. It is set before there is a second thread.
#[allow(clippy::disallowed_types, reason = "no thread can wait for it")]
static AREA: std::sync::OnceLock<Area> = std::sync::OnceLock::new();

/// For each slot that a thread of this process has mapped, that thread's anchor.
static ANCHORS: [AtomicUsize; MAX_SLOTS] = [const { AtomicUsize::new(0) }; MAX_SLOTS];

thread_local! {
    /// The slot that this thread has mapped. Its address is the anchor.
    static SLOT: Cell<Option<usize>> = const { Cell::new(None) };
}

struct Area {
    header: &'static [AtomicU64; HEADER_WORDS],
    /// One for each slot that fits.
    owners: &'static [AtomicU32],
    first_slot: usize,
    blocks: Blocks,
    /// Its destructor runs as a thread ends.
    key: c_uint,
}

/// Runs as the program loads. Without the command's variable it does nothing, and the counts stay private.
///
/// # Safety
///
/// It is called once, while the process has one thread.
pub unsafe extern "C" fn start() {
    // SAFETY: the name ends in a NUL, and no other thread changes the environment.
    let path = unsafe { libc::getenv(VARIABLE.as_ptr()) };
    if path.is_null() {
        return;
    }
    // SAFETY: `path` is a C string, and the caller's promise is that of `lay_out`.
    let (path, blocks) = unsafe { (CStr::from_ptr(path), sites::lay_out()) };
    if let Some(area) = open(path, blocks) {
        let area = AREA.get_or_init(|| area);
        libc::pthread_atfork(None, None, Some(in_forked_child));
        area.free_slots_of_the_dead();
        attach();
    }
}

/// Maps the area of this program, which it shares with all that have the same sites.
fn open(path: &CStr, blocks: Blocks) -> Option<Area> {
    let mut table = Table::default();
    sites::write_table(&mut table).ok()?;
    let (identity, table_bytes) = (table.hasher.finish() | 1, table.length);
    let (base, header) = claim_area(path, identity)?;
    let mut key = 0;
    let room = AREA_BYTES.checked_sub(first_slot(table_bytes));
    // SAFETY: the pointer is to a live value.
    let has_key = unsafe { libc::pthread_key_create(&mut key, at_thread_end) } == 0;
    let Some(room) = room.filter(|_| has_key) else {
        header[FLAGS].fetch_or(INCOMPLETE, SeqCst);
        return None;
    };
    if header[TABLE_BYTES].load(SeqCst) == 0 {
        // Another process may be writing the same bytes.
        let destination = Some(base.wrapping_add(TABLE));
        sites::write_table(&mut Table {
            destination,
            ..Table::default()
        })
        .ok()?;
        header[SLOT_BYTES].store(blocks.bytes as u64, SeqCst);
        header[TABLE_BYTES].store(table_bytes as u64, SeqCst);
    }
    if blocks
        .iter()
        .any(|(block, _)| ptr::eq(block, &crate::allocator::BLOCK))
    {
        header[FLAGS].fetch_or(HAS_ALLOCATOR, SeqCst);
    }
    let slots = MAX_SLOTS.min(room / blocks.bytes.max(1));
    Some(Area {
        header,
        // SAFETY: the area has room for `MAX_SLOTS` of them there, and is never unmapped.
        owners: unsafe { std::slice::from_raw_parts(base.add(OWNERS).cast(), slots) },
        first_slot: base.expose_provenance() + first_slot(table_bytes),
        blocks,
        key,
    })
}

fn claim_area(path: &CStr, identity: u64) -> Option<(*mut u8, &'static [AtomicU64; HEADER_WORDS])> {
    // SAFETY: the mappings are new, and the one that is returned is never unmapped. If `open` fails,
    // so does `mmap`.
    unsafe {
        let file = libc::open(path.as_ptr(), libc::O_RDWR_CLOEXEC);
        let mut claimed = None;
        for index in 0..MAX_PROGRAMS {
            let (access, offset) = (libc::PROT_READ_WRITE, (index * AREA_BYTES) as i64);
            let base = libc::mmap(
                ptr::null_mut(),
                AREA_BYTES,
                access,
                libc::MAP_SHARED,
                file,
                offset,
            );
            if base == libc::MAP_FAILED {
                break;
            }
            let header = &*base.cast::<[AtomicU64; HEADER_WORDS]>();
            let owner = header[IDENTITY].compare_exchange(0, identity, SeqCst, SeqCst);
            if owner.is_ok() || owner == Err(identity) {
                libc::madvise(base, AREA_BYTES, libc::MADV_DONTDUMP);
                claimed = Some((base, header));
                break;
            } else if index == MAX_PROGRAMS - 1 {
                header[FLAGS].fetch_or(INCOMPLETE, SeqCst);
            }
            libc::munmap(base, AREA_BYTES);
        }
        libc::close(file);
        claimed
    }
}

/// Measures and hashes the table, or copies it to a place that has room for what was measured.
#[derive(Default)]
struct Table {
    destination: Option<*mut u8>,
    length: usize,
    hasher: DefaultHasher,
}

impl Write for Table {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        match self.destination {
            // SAFETY: the table is the same as when it was measured.
            Some(start) => unsafe { start.add(self.length).copy_from(text.as_ptr(), text.len()) },
            None => self.hasher.write(text.as_bytes()),
        }
        self.length += text.len();
        Ok(())
    }
}

fn own_anchor() -> usize {
    SLOT.with(|slot| ptr::from_ref(slot).addr())
}

/// Has the calling thread count in a slot from now on.
#[inline(never)]
pub(crate) extern "C" fn attach() {
    let Some(area) = AREA.get() else { return };
    let pid = process::id();
    let is_free = |owner: &AtomicU32| owner.load(SeqCst) == 0;
    let take = |owner: &AtomicU32| {
        is_free(owner) && owner.compare_exchange(0, pid, SeqCst, SeqCst).is_ok()
    };
    let Some(slot) = area.owners.iter().position(take) else {
        area.header[FLAGS].fetch_or(INCOMPLETE, SeqCst);
        return;
    };
    area.header[SLOTS].fetch_max(slot as u64 + 1, SeqCst);
    // Before the mapping, so that a child that is forked meanwhile knows of it.
    ANCHORS[slot].store(own_anchor(), SeqCst);
    SLOT.set(Some(slot));
    // SAFETY: the key is valid.
    let mut is_whole = unsafe { libc::pthread_setspecific(area.key, 1) } == 0;
    for (block, offset) in area.blocks.iter() {
        let from =
            ptr::with_exposed_provenance_mut(area.first_slot + slot * area.blocks.bytes + offset);
        // SAFETY: the pages hold only this thread's counters, for which any bytes are valid, and no other
        // thread has the slot. With an old size of 0, `mremap` maps shared memory a second time.
        is_whole = is_whole
            && unsafe {
                libc::mremap(
                    from,
                    0,
                    block.bytes,
                    libc::MREMAP_MAYMOVE_FIXED,
                    (block.address)(),
                )
            } != libc::MAP_FAILED;
    }
    if !is_whole {
        area.header[FLAGS].fetch_or(INCOMPLETE, SeqCst);
        area.make_private(own_anchor());
    }
}

/// The C library clears a thread's memory to use it again, so the slot must be out of it by then. This waits
/// for the last round of destructors, since the others may call counted functions.
extern "C" fn at_thread_end(round: usize) {
    let Some(area) = AREA.get() else { return };
    // SAFETY: the key is valid.
    let comes_again = || unsafe { libc::pthread_setspecific(area.key, round + 1) } == 0;
    if round < libc::PTHREAD_DESTRUCTOR_ITERATIONS && comes_again() {
        return;
    }
    if let Some(slot) = SLOT.take() {
        area.make_private(own_anchor());
        ANCHORS[slot].store(0, SeqCst);
        area.owners[slot].store(0, SeqCst);
    }
}

/// The child has its parent's slots mapped, for the threads that it does not have too.
extern "C" fn in_forked_child() {
    let Some(area) = AREA.get() else { return };
    for anchor in &ANCHORS[..area.used_slots()] {
        if let anchor @ 1.. = anchor.swap(0, SeqCst) {
            area.make_private(anchor);
        }
    }
    SLOT.set(None);
    area.free_slots_of_the_dead();
    attach();
}

impl Area {
    fn used_slots(&self) -> usize {
        self.owners
            .len()
            .min(self.header[SLOTS].load(SeqCst) as usize)
    }

    /// Gives a thread new pages of its own for its counters.
    fn make_private(&self, anchor: usize) {
        for (block, _) in self.blocks.iter() {
            let own = (block.address)().cast_mut().cast::<u8>();
            let pages = own.wrapping_add(anchor).wrapping_sub(own_anchor());
            let flags = libc::MAP_PRIVATE_FIXED_ANONYMOUS;
            // SAFETY: the pages hold only the counters of this thread, or of one that a fork left behind.
            unsafe { libc::mmap(pages, block.bytes, libc::PROT_READ_WRITE, flags, -1, 0) };
        }
    }

    /// A process frees no slot as it ends.
    fn free_slots_of_the_dead(&self) {
        for owner in &self.owners[..self.used_slots()] {
            if let pid @ 1.. = owner.load(SeqCst)
                && libc::is_gone(pid.cast_signed())
            {
                let _ = owner.compare_exchange(pid, 0, SeqCst, SeqCst);
            }
        }
    }
}
