//! The static texts that the records of one ring in a black box may point to.
//!
//! The table is in the process's own memory. The producer asks it whether a text is in the file's log
//! yet, and the consumer whether an address that it read from the file is really that of a text.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::record::slot::Address;

/// A region's log fills before the table does: an entry of the log is 6 words or more.
const SIZE: usize = 1 << 14;

/// Neighbouring texts differ in the low bits of their addresses, so those serve as the index.
const RECENT: usize = 1 << 12;

/// Only the producer stores.
pub(super) struct Texts {
    /// The address and length of each text, by open addressing. Length 0 is a free entry. Each is stored once.
    all: [[AtomicU64; 2]; SIZE],
    /// A cache of them, for the producer alone, in a word each.
    recent: [AtomicU64; RECENT],
}

impl Texts {
    #[inline(always)]
    fn first_index(address: Address) -> usize {
        (address.at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize % SIZE
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Address {
        let [at, len] = &self.all[index];
        // Acquire: pairs with `add`, so a length is never seen with the address of the free entry.
        let len = len.load(Ordering::Acquire) as usize;
        let at = at.load(Ordering::Relaxed);
        Address { at, len }
    }

    /// The free entry where `address` belongs, or `None` if the table has it.
    fn vacancy(&self, address: Address) -> Option<usize> {
        let mut index = Self::first_index(address);
        loop {
            match self.get(index) {
                Address { len: 0, .. } => return Some(index),
                known if known == address => return None,
                _ => index = (index + 1) % SIZE,
            }
        }
    }

    /// Whether `address` is empty, or that of a text that was added.
    pub fn contains(&self, address: Address) -> bool {
        address.len == 0 || self.vacancy(address).is_none()
    }

    /// Where the cache has a text, and as what. A process's addresses differ in their low 48 bits.
    #[inline(always)]
    fn in_cache(&self, address: Address) -> Option<(&AtomicU64, u64)> {
        let len = u64::from(u16::try_from(address.len).ok()?);
        Some((
            &self.recent[address.at as usize % RECENT],
            address.at.wrapping_add(len << 48),
        ))
    }

    /// The producer's fast path of [`Texts::contains`], which may miss a text.
    #[inline(always)]
    pub fn is_recent(&self, address: Address) -> bool {
        (self.in_cache(address)).is_some_and(|(place, word)| place.load(Ordering::Relaxed) == word)
    }

    /// Adds `text`, if it is new and `log` takes it. False if the table still lacks it.
    #[cold]
    pub fn add(&self, text: &'static str, log: impl FnOnce() -> bool) -> bool {
        let address = Address::of(text);
        if let Some(index) = self.vacancy(address) {
            if !log() {
                return false;
            }
            let [at, len] = &self.all[index];
            at.store(address.at, Ordering::Relaxed);
            // Release: the address, and the bytes that it points to.
            len.store(address.len as u64, Ordering::Release);
        }
        (self.in_cache(address)).inspect(|(place, word)| place.store(*word, Ordering::Relaxed));
        true
    }
}
