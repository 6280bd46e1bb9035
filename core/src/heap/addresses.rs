//! The addresses of the live samples: a set of fixed size that takes no lock, and rules out nearly every other address with one load.
//!
//! All orderings are Relaxed. An address is added before its allocation is handed out and removed before that is freed, so whatever
//! passes the allocation between threads orders those steps too.

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

pub const CELL_BITS: u32 = 17;
/// An address is in one of this many cells in a row.
const WINDOW: usize = 32;
/// So many bytes in a row share a counter, so one line of the cache serves 16 KiB of the heap.
const GRAIN: usize = 256;
const COUNTERS: usize = 1 << 19;

pub struct Addresses {
    /// How many addresses have each pattern of middle bits. A counter that has reached its limit stays there.
    counters: [AtomicU8; COUNTERS],
    /// 0 in a free one.
    cells: [AtomicUsize; 1 << CELL_BITS],
    count: AtomicUsize,
}

fn window(address: usize) -> impl Iterator<Item = usize> {
    let first = (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - CELL_BITS);
    (0..WINDOW).map(move |step| (first as usize + step) % (1 << CELL_BITS))
}

impl Addresses {
    #[allow(clippy::new_without_default, reason = "it is too large for a stack")]
    pub const fn new() -> Self {
        Self {
            counters: [const { AtomicU8::new(0) }; COUNTERS],
            cells: [const { AtomicUsize::new(0) }; 1 << CELL_BITS],
            count: AtomicUsize::new(0),
        }
    }

    #[inline(always)]
    fn counter(&self, address: usize) -> &AtomicU8 {
        &self.counters[address / GRAIN % COUNTERS]
    }

    #[inline(always)]
    pub fn may_contain(&self, address: usize) -> bool {
        self.counter(address).load(Relaxed) != 0
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    /// The cell of an address, which is a number of `CELL_BITS` that no other has at the same time.
    pub fn find(&self, address: usize) -> Option<usize> {
        window(address).find(|&cell| address != 0 && self.cells[cell].load(Relaxed) == address)
    }

    /// Returns its cell. The pace keeps the set far too empty for there to be none.
    pub fn add(&self, address: usize) -> Option<usize> {
        let takes = |&cell: &usize| {
            let cell = &self.cells[cell];
            cell.compare_exchange(0, address, Relaxed, Relaxed).is_ok()
        };
        let cell = window(address).find(takes)?;
        self.count.fetch_add(1, Relaxed);
        let _ = (self.counter(address)).fetch_update(Relaxed, Relaxed, |it| it.checked_add(1));
        Some(cell)
    }

    pub fn is_taken(&self, cell: usize) -> bool {
        self.cells[cell].load(Relaxed) != 0
    }

    /// Takes a cell that `find` or `add` has given.
    pub fn remove(&self, cell: usize) {
        let counter = self.counter(self.cells[cell].swap(0, Relaxed));
        self.count.fetch_sub(1, Relaxed);
        let _ = counter.fetch_update(Relaxed, Relaxed, |it| (it < u8::MAX).then(|| it - 1));
    }
}

#[test]
fn addresses_that_share_a_counter_are_all_found() {
    static SET: Addresses = Addresses::new();
    let all = || (1..=300).map(|at| at * GRAIN * COUNTERS);
    let cells = Vec::from_iter(all().map(|address| SET.add(address)));
    assert_eq!((SET.find(0), SET.may_contain(GRAIN)), (None, false));
    for (address, cell) in all().zip(cells) {
        assert!(SET.may_contain(address) && SET.find(address) == cell);
        SET.remove(cell.unwrap());
        assert_eq!(SET.find(address), None);
    }
    assert_eq!(SET.count(), 0);
}
