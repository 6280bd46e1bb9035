//! The list of counted functions, which the linker gathers, and the macros that rewritten code is made of.

use std::cell::Cell;
use std::fmt::{self, Write};
use std::slice;

/// One crate's counters.
pub struct Block {
    /// Where the calling thread has them.
    pub address: fn() -> *const Cell<u64>,
    pub bytes: usize,
    /// How many words a site has.
    pub stride: usize,
    /// The words before this one are for the sites in macros' definitions. Each expansion gets its own as
    /// the program loads, and those for which none is left share the first, which is never read.
    pub first_fixed_word: usize,
    pub state: BlockState,
}

pub struct BlockState {
    /// Where in a slot the block is.
    offset: Cell<Option<usize>>,
    expansions: Cell<usize>,
    next: Cell<Option<&'static Block>>,
}

impl BlockState {
    #[allow(
        clippy::declare_interior_mutable_const,
        reason = "each block gets a copy"
    )]
    pub const NEW: Self = Self {
        offset: Cell::new(None),
        expansions: Cell::new(0),
        next: Cell::new(None),
    };
}

/// One function or closure.
pub struct Site {
    pub block: &'static Block,
    /// Its first counter in the block.
    pub word: Cell<usize>,
    pub is_closure: bool,
    pub lines: [u32; 2],
    pub file: &'static str,
    /// The name of a type that is declared in the site's `static`, and so begins with the function's path.
    pub type_name: fn() -> &'static str,
}

// SAFETY: only `lay_out` writes to the cells, while the process has one thread.
unsafe impl Sync for Block {}
// SAFETY: the same.
unsafe impl Sync for Site {}

fn sites() -> &'static [Site] {
    unsafe extern "C" {
        static __start_ringtrace_sites: [u64; 0];
        static __stop_ringtrace_sites: [u64; 0];
    }
    let (start, stop) = (
        &raw const __start_ringtrace_sites,
        &raw const __stop_ringtrace_sites,
    );
    // SAFETY: the linker puts these symbols around the section, which holds nothing but sites.
    unsafe {
        slice::from_raw_parts(
            start.cast(),
            (stop.addr() - start.addr()) / size_of::<Site>(),
        )
    }
}

/// All blocks, as they follow one another in a slot.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    last: Option<&'static Block>,
    pub bytes: usize,
}

impl Blocks {
    /// Each with its offset.
    pub fn iter(self) -> impl Iterator<Item = (&'static Block, usize)> {
        let blocks = std::iter::successors(self.last, |block| block.state.next.get());
        blocks.filter_map(|block| Some((block, block.state.offset.get()?)))
    }
}

/// Gives each block its place, and each expansion of a macro its counters.
///
/// # Safety
///
/// It is called once, while the process has one thread.
pub(crate) unsafe fn lay_out() -> Blocks {
    let mut blocks = Blocks {
        last: None,
        bytes: 0,
    };
    for site in sites() {
        let Block { state, stride, .. } = site.block;
        if state.offset.get().is_none() {
            state.offset.set(Some(blocks.bytes));
            state.next.set(blocks.last.replace(site.block));
            blocks.bytes += site.block.bytes;
        }
        let word = (state.expansions.get() + 1) * stride;
        if site.word.get() < site.block.first_fixed_word
            && word + stride <= site.block.first_fixed_word
        {
            site.word.set(word);
            state.expansions.set(state.expansions.get() + 1);
        }
    }
    blocks
}

/// Writes the table that `layout` describes.
pub(crate) fn write_table(out: &mut dyn Write) -> fmt::Result {
    for site in sites()
        .iter()
        .filter(|site| site.word.get() >= site.block.first_fixed_word.min(1))
    {
        let word = site.block.state.offset.get().unwrap_or(0) / 8 + site.word.get();
        let path = (site.type_name)().trim_end_matches("::__RINGTRACE_SITE::Here");
        let (is_closure, [line, body_line], file) = (site.is_closure, site.lines, site.file);
        write!(
            out,
            "{word}\0{is_closure}\0{line}\0{body_line}\0{file}\0{path}\0"
        )?;
    }
    Ok(())
}

/// Goes in the root of a crate, and declares its counters.
#[macro_export]
macro_rules! counters {
    ($words:literal, $stride:literal, $first_fixed_word:literal) => {
        $crate::sites::thread_local! {
            static __RINGTRACE_COUNTERS: $crate::counters::Counters<$words> =
                const { $crate::counters::Counters::ZERO };
        }
        static __RINGTRACE_BLOCK: $crate::sites::Block = $crate::sites::Block {
            address: || $crate::counters::address(&__RINGTRACE_COUNTERS, 0),
            bytes: $crate::sites::size_of::<$crate::counters::Counters<$words>>(),
            stride: $stride,
            first_fixed_word: $first_fixed_word,
            state: $crate::sites::BlockState::NEW,
        };
    };
}

/// Declares a site and counts a call. The counter's place is a constant, unless the site `is_expansion`
/// of a macro.
#[macro_export]
#[allow(
    clippy::crate_in_macro_def,
    reason = "the counters are the calling crate's"
)]
macro_rules! count {
    ($word:literal, $is_expansion:tt, $is_closure:literal, $lines:expr, $file:literal) => {{
        #[used]
        #[unsafe(link_section = "ringtrace_sites")]
        static __RINGTRACE_SITE: $crate::sites::Site = {
            struct Here;
            $crate::sites::Site {
                block: &crate::__RINGTRACE_BLOCK,
                word: $crate::sites::Word::new($word),
                is_closure: $is_closure,
                lines: $lines,
                file: $file,
                type_name: $crate::sites::type_name::<Here>,
            }
        };
        let __ringtrace_word = $crate::word!($is_expansion, $word, __RINGTRACE_SITE);
        // SAFETY: the command and `lay_out` give out only words that the block has.
        unsafe { $crate::counters::count(&crate::__RINGTRACE_COUNTERS, __ringtrace_word) }
    }};
}

#[macro_export]
macro_rules! word {
    (false, $word:literal, $site:ident) => {
        $word
    };
    (true, $word:literal, $site:ident) => {
        $site.word.get()
    };
}

// For the macros, which also expand in crates that have no `std` in scope.
pub use std::{any::type_name, cell::Cell as Word, mem::size_of, thread_local};
