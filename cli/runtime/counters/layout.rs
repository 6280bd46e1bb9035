//! The shared memory that holds the counts. The command and the runtime both compile this file.
//!
//! It is one sparse file, with an area for each distinct program. All processes of a program share its area:
//!
//! | From | Content |
//! |---|---|
//! | 0 | The header: 64-bit words |
//! | `OWNERS` | For each slot, the id of the process that uses it, or 0: 32-bit words |
//! | `TABLE` | For each site six texts, each with a NUL after it: its first word in a slot, whether it is a closure, its line, its body's line, its file and its path |
//! | `first_slot` | The slots. A thread counts in one, and a later thread adds to that. |
//!
//! A site has one word, its calls. With `--allocations` it has three: calls, allocations and bytes.

use std::ffi::CStr;

/// Holds the file's path.
pub const VARIABLE: &CStr = c"RINGTRACE_COUNTERS";

pub const PAGE: usize = 4096;
pub const MAX_PROGRAMS: usize = 256;
pub const AREA_BYTES: usize = 256 << 20;
pub const MAX_SLOTS: usize = 32 << 10;

/// A hash of the table, or 0 in a free area.
pub const IDENTITY: usize = 0;
pub const TABLE_BYTES: usize = 1;
pub const SLOT_BYTES: usize = 2;
/// How many slots have ever been used.
pub const SLOTS: usize = 3;
pub const FLAGS: usize = 4;
pub const HEADER_WORDS: usize = 5;

/// A flag: some thread or process counted in memory of its own, and those counts are lost.
pub const INCOMPLETE: u64 = 1;
/// A flag: the program's global allocator counts.
pub const HAS_ALLOCATOR: u64 = 2;

pub const OWNERS: usize = PAGE;
pub const TABLE: usize = OWNERS + 4 * MAX_SLOTS;

pub const fn first_slot(table_bytes: usize) -> usize {
    (TABLE + table_bytes).next_multiple_of(PAGE)
}
