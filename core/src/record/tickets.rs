//! Tickets for work that ends on another thread: async spans and arrows (rule 9).
//!
//! A begin cannot reserve its end's record in a ring that it does not know. It takes a ticket instead,
//! which has room for an end that no ring would take. The reader returns the ticket once it has both
//! halves, so the tickets also bound its memory for pairing them.

use crate::sync::{AtomicU64, AtomicUsize, Ordering, TICKETS, zeroed_words};

/// A place in the table, and above it a number that no other ticket has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

impl Ticket {
    fn place(self) -> usize {
        self.0 as usize % TICKETS
    }

    /// An id for the file: small, and never 0.
    pub fn serial(self) -> u64 {
        self.0 / TICKETS as u64
    }
}

/// An end that went into its ticket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parked {
    Ended {
        ticks: u64,
        lost_args: bool,
    },
    /// An arrow that will have no end.
    Cancelled,
}

pub struct Tickets {
    /// A bit for each place.
    taken: Box<[AtomicU64]>,
    /// A word for each place: 0, or a `Parked`.
    ends: Box<[AtomicU64]>,
    /// The word of `taken` where the last search ended.
    hint: AtomicUsize,
    issued: AtomicU64,
    /// Ends in `ends`.
    parked: AtomicUsize,
}

impl Tickets {
    pub(crate) fn new() -> Self {
        Self {
            taken: zeroed_words(TICKETS.div_ceil(64)),
            ends: zeroed_words(TICKETS),
            hint: AtomicUsize::new(0),
            issued: AtomicU64::new(0),
            parked: AtomicUsize::new(0),
        }
    }

    /// `None` if all are out.
    pub fn take(&self) -> Option<Ticket> {
        let start = self.hint.load(Ordering::Relaxed);
        for index in (start..self.taken.len()).chain(0..start) {
            let mut bits = self.taken[index].load(Ordering::Relaxed);
            while (bits.trailing_ones() as usize) < TICKETS.min(64) {
                let bit = bits.trailing_ones();
                // Acquire: after the reader cleared this place's end.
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

    pub fn park(&self, ticket: Ticket, end: Parked) {
        let word = match end {
            Parked::Cancelled => 1,
            Parked::Ended { ticks, lost_args } => ticks << 2 | 2 | u64::from(lost_args),
        };
        // Counted first, so that the count is never below the truth. Release: so is it for the reader.
        self.parked.fetch_add(1, Ordering::Relaxed);
        self.ends[ticket.place()].store(word, Ordering::Release);
    }

    pub fn any_parked(&self) -> bool {
        self.parked.load(Ordering::Relaxed) > 0
    }

    pub fn parked(&self, ticket: Ticket) -> Option<Parked> {
        match self.ends[ticket.place()].load(Ordering::Acquire) {
            0 => None,
            1 => Some(Parked::Cancelled),
            word => Some(Parked::Ended {
                ticks: word >> 2,
                lost_args: word & 1 != 0,
            }),
        }
    }

    pub fn give_back(&self, ticket: Ticket) {
        let place = ticket.place();
        if self.parked(ticket).is_some() {
            self.ends[place].store(0, Ordering::Relaxed);
            self.parked.fetch_sub(1, Ordering::Relaxed);
        }
        // Release: the next holder finds the end cleared.
        self.taken[place / 64].fetch_and(!(1 << (place % 64)), Ordering::Release);
    }
}
