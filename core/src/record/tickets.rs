//! Tickets for work that ends on another thread: async spans and arrows (rule 9).
//!
//! A begin cannot reserve its end's record in a ring that it does not know. It takes a ticket instead,
//! which has room for an end that no ring would take. The reader returns the ticket once it has both
//! the begin and the end, so the tickets also bound its memory for pairing them.

use crate::sync::{AtomicU64, AtomicUsize, Ordering, TICKETS, zeroed_words};

/// In the low bits an index into the table, and in the high bits a number that no other ticket has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

impl Ticket {
    fn index(self) -> usize {
        self.0 as usize % TICKETS
    }

    /// An id for the file: small, and never 0.
    pub fn serial(self) -> u64 {
        self.0 / TICKETS as u64
    }
}

/// An end that went into its ticket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoredEnd {
    Ended {
        ticks: u64,
        lost_args: bool,
    },
    /// An arrow that will have no end.
    Cancelled,
}

pub struct Tickets {
    /// A bit for each index.
    taken: Box<[AtomicU64]>,
    /// A word for each index: 0, or a `StoredEnd`.
    ends: Box<[AtomicU64]>,
    /// The word of `taken` where the last search ended.
    hint: AtomicUsize,
    issued: AtomicU64,
    /// Ends in `ends`.
    stored: AtomicUsize,
}

impl Tickets {
    pub(crate) fn new() -> Self {
        Self {
            taken: zeroed_words(TICKETS.div_ceil(64)),
            ends: zeroed_words(TICKETS),
            hint: AtomicUsize::new(0),
            issued: AtomicU64::new(0),
            stored: AtomicUsize::new(0),
        }
    }

    /// `None` if all are out.
    pub fn take(&self) -> Option<Ticket> {
        let start = self.hint.load(Ordering::Relaxed);
        for index in (start..self.taken.len()).chain(0..start) {
            let mut bits = self.taken[index].load(Ordering::Relaxed);
            while (bits.trailing_ones() as usize) < TICKETS.min(64) {
                let bit = bits.trailing_ones();
                // Acquire: after the reader cleared this index's end.
                bits = self.taken[index].fetch_or(1 << bit, Ordering::Acquire);
                if bits & 1 << bit == 0 {
                    self.hint.store(index, Ordering::Relaxed);
                    let serial = self.issued.fetch_add(1, Ordering::Relaxed) + 1;
                    return Some(Ticket(
                        serial.wrapping_mul(TICKETS as u64) + (index * 64) as u64 + u64::from(bit),
                    ));
                }
            }
        }
        None
    }

    pub fn store_end(&self, ticket: Ticket, end: StoredEnd) {
        let word = match end {
            StoredEnd::Cancelled => 1,
            StoredEnd::Ended { ticks, lost_args } => ticks << 2 | 2 | u64::from(lost_args),
        };
        // Counted first, so that the count is never below the truth. Release: so is it for the reader.
        self.stored.fetch_add(1, Ordering::Relaxed);
        self.ends[ticket.index()].store(word, Ordering::Release);
    }

    pub fn any_stored_end(&self) -> bool {
        self.stored.load(Ordering::Relaxed) > 0
    }

    pub fn stored_end(&self, ticket: Ticket) -> Option<StoredEnd> {
        match self.ends[ticket.index()].load(Ordering::Acquire) {
            0 => None,
            1 => Some(StoredEnd::Cancelled),
            word => Some(StoredEnd::Ended {
                ticks: word >> 2,
                lost_args: word & 1 != 0,
            }),
        }
    }

    pub fn give_back(&self, ticket: Ticket) {
        let index = ticket.index();
        if self.stored_end(ticket).is_some() {
            self.ends[index].store(0, Ordering::Relaxed);
            self.stored.fetch_sub(1, Ordering::Relaxed);
        }
        // Release: the next holder finds the end cleared.
        self.taken[index / 64].fetch_and(!(1 << (index % 64)), Ordering::Release);
    }
}
